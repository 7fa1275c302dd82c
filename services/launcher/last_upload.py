"""Sends what a finished run's services had no time to, or could not while the store was down."""

import time
from collections.abc import Callable

from mullzero.runs.folder import RunFolder
from mullzero.runs.in_store import RunBackup
from mullzero.runs.record import RunRecord
from mullzero.store.backup import Backup

from ..learner.checkpoints import learner_backup, newest_first
from ..replay.storage.increments import replay_backup
from ..replay.storage.journal import JOURNAL_NAME


def upload_the_rest(
    folder: RunFolder, record: RunRecord, seconds: float, give_up: Callable[[], bool]
) -> None:
    """For a folder whose services have all stopped."""
    config, run_id = record.config, record.run_id
    if not (config.store.url and record.outcome):
        return
    (run := RunBackup(folder, record)).open()
    backups: list[Backup] = [run]
    if (folder.of("replay") / JOURNAL_NAME).exists():
        backups.append(replay_backup(config, record.spec, folder.of("replay"), run_id))
    if newest_first(folder.of("learner")):
        backups.append(learner_backup(config, folder.of("learner"), run_id))
    deadline = time.monotonic() + seconds
    for backup in backups:
        backup.tick()
    for backup in backups:
        backup.closing_seconds = deadline - time.monotonic()
        backup.close(give_up)
