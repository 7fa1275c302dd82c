"""Where a starting replay gets its journal: from its own disk, or else from the object store."""

import logging
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from mullzero.config import Config
from mullzero.data.layout import Layout
from mullzero.errors import FatalError, StoreError
from mullzero.store.backup import Backup

from .increments import restore_journal, stored_steps
from .journal import Journal
from .repair import repair

log = logging.getLogger(__name__)


def recover(
    path: Path, config: Config, layout: Layout, acknowledged: int, backup: Backup | None
) -> None:
    """Leave a whole journal at `path`, and say what is lost of the `acknowledged` steps."""

    def is_whole(place: object, steps: int) -> bool:
        if loss := repair(path, config, layout.spec, steps, aside=True):
            log.warning(f"{place} is damaged: {loss} Actors will make up for played steps.")
        return not loss

    if backup is None:
        is_whole(path, acknowledged)
        return
    if path.exists() and (is_whole(path, acknowledged) or not _is_ahead(backup, path, layout)):
        return
    steps = backup.restore(partial(restore_journal, path=path, layout=layout))
    if steps or acknowledged:
        log.warning(
            f"Restored {steps:,} steps from {backup.shelf.bucket.url}, and lost "
            f"{max(0, acknowledged - steps):,} of the {max(acknowledged, steps):,} that the run "
            "had last counted. Actors will make up for what is lost."
        )
    is_whole(backup.shelf, steps)


def _is_ahead(backup: Backup, path: Path, layout: Layout) -> bool:
    """Whether the store has more steps than damage has left here."""
    with closing(Journal(path, layout)) as journal, suppress(StoreError, FatalError):
        backup.writer.newest()  # It raises if they are another copy's.
        return bool(stored_steps(backup.shelf) > journal.fact("env_steps", 0))
    return False
