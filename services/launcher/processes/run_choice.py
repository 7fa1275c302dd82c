"""Which run a volume is to hold. Compose has one folder, so its command names no run by that."""

import logging
from pathlib import Path

from mullzero.errors import UsageError
from mullzero.runs.code import user_code
from mullzero.runs.command import Command, edited_since
from mullzero.runs.folder import RunFolder
from mullzero.runs.record import RunRecord
from mullzero.runs.volume import Volume

log = logging.getLogger(__name__)


def choose_run(command: Command, source: Path, volume: Volume) -> None:
    """After an edit of the code: the earlier run of this code, or none.

    A source that is a run's own config names that run, whatever its code.
    """
    present, earlier = RunFolder(volume.path), volume.earlier_runs()
    record = RunRecord.load(present.record) if present.record.exists() else None
    if source.is_relative_to(volume.path):
        if not (wanted := next((each for each in earlier if each.config == source), None)):
            return
    elif record and not _edits(command, record, present):
        return
    else:
        records = {each: RunRecord.load(each.record) for each in earlier}
        fitting = (each for each in earlier if _edits(command, records[each], each) == [])
        wanted, url = next(fitting, None), record and record.config.store.url
        if not wanted and url and url == command.fresh.store.url:
            raise UsageError(
                f"The code has changed since the run in {url} began. Give another "
                f"MULLZERO_STORE_URL to train afresh, or MULLZERO_SOURCE={present.config} to go on."
            )
    if record:
        volume.set_aside(record.run_id)
        place = volume.place_of(record.run_id)
        log.warning(
            f"The last run had other code, so it is set aside in {place.path}. To go on with it, "
            f"set MULLZERO_SOURCE={place.config}"
        )
    if wanted:
        volume.bring_back(wanted)


def _edits(command: Command, record: RunRecord, folder: RunFolder) -> list[str] | None:
    """The modules that have been edited since. None if the command does not fit that run anyway."""
    config = command.resumed(record)
    if record.differences(config, record.spec):
        return None
    return edited_since(record, folder, user_code(config))
