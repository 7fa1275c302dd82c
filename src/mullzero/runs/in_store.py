"""The parameter server's part of a run in an object store: its record, weights and scalars."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from zlib import crc32

from mullzero.base.files import write_atomically
from mullzero.config import Config
from mullzero.errors import UsageError
from mullzero.runs.folder import RunFolder
from mullzero.runs.record import RunRecord
from mullzero.spec import EnvSpec
from mullzero.store import heartbeat
from mullzero.store.background import BackgroundTask
from mullzero.store.backup import Backup
from mullzero.store.bucket import Bucket, patiently
from mullzero.store.snapshots import Shelf
from mullzero.store.writer import Capture, Writer

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 10.0
"""How long a command tries to reach a store that it cannot do without."""

_ROLE = "param_server"
_RECORD = "run.json"
_SLOTS = ("best", "latest")
_SEALED_BYTES = 256
_UNSEEN_STARTS = 1000
"""More starts of one role than a lost disk can have seen since its last upload."""


def find_record(folder: RunFolder, url: str | None) -> RunRecord | None:
    """The folder's, or else the store's. Nothing is written."""
    if folder.record.exists():
        return RunRecord.load(folder.record)
    if not url:
        return None
    bucket = Bucket(url)
    found = patiently(partial(Shelf(bucket, _ROLE).read, _RECORD), PATIENCE_SECONDS)
    return found and _record(found[1], bucket)


def check_store(config: Config, spec: EnvSpec, folder: RunFolder) -> RunRecord | None:
    """Refuse a store that this run cannot use. Returns the record that it would resume."""
    if not (record := find_record(folder, url := config.store.url)) or not url:
        return record
    if folder.record.exists():
        writer = _writer(url, folder, record)
        if not writer.has_met_the_store:
            patiently(writer.newest, PATIENCE_SECONDS)
    else:
        record.check_fit(config, spec, url, "give another store.url")
    return record


def restore_run(config: Config, spec: EnvSpec, folder: RunFolder) -> None:
    """If the folder holds no run and the store does, bring that here and take over its place."""
    if folder.record.exists() or not (url := config.store.url):
        return
    if stored := check_store(config, spec, folder):
        writer = _writer(url, folder, stored)
        patiently(partial(heartbeat.await_silence, writer.shelf.bucket), PATIENCE_SECONDS)
        patiently(partial(_restore, writer, folder), PATIENCE_SECONDS)
        log.warning("%s held no run, so it goes on with the one in %s.", folder.path, url)


@contextmanager
def borrowed(url: str) -> Iterator[RunFolder]:
    """A passing folder with the stored run's record and weights. A live run is not disturbed."""
    shelf = Shelf(Bucket(url), _ROLE)
    if not (found := patiently(shelf.read, PATIENCE_SECONDS)):
        raise UsageError(f"{shelf.bucket.url} holds no run. Give the store.url of one.")
    if found[1].keys() == {_RECORD}:
        raise UsageError(f"{shelf.bucket.url} holds no weights yet. Let the run train for longer.")
    with TemporaryDirectory() as scratch:
        (folder := RunFolder(Path(scratch))).of(_ROLE).mkdir()
        for name, data in found[1].items():
            (folder.of(_ROLE) / name).write_bytes(data)
        yield folder


class RunBackup(Backup):
    """It also writes the heartbeat, and uploads at once when the phase or the epoch changes."""

    def __init__(self, folder: RunFolder, record: RunRecord) -> None:
        """`record` is the live one."""
        config, source = record.config, partial(_capture, folder)
        super().__init__(config, _ROLE, folder.of(_ROLE), record.run_id, source)
        self._folder, self._record, self._is_live = folder, record, True
        self._heartbeat = BackgroundTask(self._beat, heartbeat.period(config.store.seconds))
        self._stage = (record.phase, record.epoch)

    def open(self) -> None:
        """Claim a new store before any work is done. One that is known may as well be down."""
        self._record.save(self._folder.record)
        if self.writer.has_met_the_store:
            self.task.flush(1.0)
        else:
            upload = partial(self.writer.upload, partial(_capture, self._folder))
            patiently(upload, PATIENCE_SECONDS)
        self.tick()

    def tick(self) -> dict[str, float]:
        if (stage := (self._record.phase, self._record.epoch)) != self._stage:
            self._stage = stage
            self.task.hurry()
        metrics = super().tick()
        if not self._record.outcome:
            self._heartbeat.tick()
        return metrics

    def fall_silent(self) -> None:
        """So that a restore need not wait. A run that was fenced off leaves the heartbeat alone."""
        self._is_live = False
        if not self.task.error:
            self._heartbeat.flush(0.5)

    def _beat(self) -> None:
        record, seconds = self._record, self._record.config.store.seconds
        expires = time.time() + heartbeat.lifetime(seconds) if self._is_live else 0
        beat = heartbeat.Heartbeat(
            run_id=record.run_id, env_steps=record.env_steps, expires=expires
        )
        beat.write(self.shelf.bucket)


def _writer(url: str, folder: RunFolder, record: RunRecord) -> Writer:
    return Writer(Shelf(Bucket(url), _ROLE), folder.of(_ROLE), record.run_id)


def _record(files: dict[str, bytes], bucket: Bucket) -> RunRecord:
    return RunRecord.parse(files.get(_RECORD, b""), f"{bucket.url}/{_ROLE}")


def _restore(writer: Writer, folder: RunFolder) -> None:
    writer.take_over()
    shelf = writer.shelf
    found, newest = shelf.read(), next(shelf.snapshots())
    assert found
    snapshot, files = found
    record = _record(files, shelf.bucket)
    # Epochs and workers' numbers that were given out since the last upload must not be again.
    unseen = _UNSEEN_STARTS * max(newest.takeovers, snapshot.takeovers + 1)
    record.spent_epochs = max(record.epoch, record.spent_epochs) + unseen
    record.spent_attendances = (
        max([*record.attendances.values(), record.spent_attendances]) + unseen
    )
    beat = heartbeat.Heartbeat.read(shelf.bucket)
    if beat and beat.run_id == record.run_id and not record.outcome:
        record.env_steps = min(max(record.env_steps, beat.env_steps), record.most_counts[0])
    folder.write_config(record.config)
    write_atomically(folder.scalars, b"".join(shelf.pieces(snapshot)))
    for path in map(folder.weights, _SLOTS):
        if path.name in files:
            write_atomically(path, files[path.name])
    record.save(folder.record)  # last, since it makes the folder a run's


def _capture(folder: RunFolder, end: int, seal: int) -> Capture:
    # Weights are written before the record tells of them, so they are read after it.
    files = {folder.record.name: folder.record.read_bytes()}
    files |= {path.name: path.read_bytes() for path in map(folder.weights, _SLOTS) if path.exists()}
    with suppress(FileNotFoundError), folder.scalars.open("rb") as scalars:
        scalars.seek(max(0, end - _SEALED_BYTES))
        if crc32(tail := scalars.read(min(end, _SEALED_BYTES))) != seal:
            end, tail = scalars.seek(0), b""
        piece = scalars.read()
        seal = crc32((tail + piece)[-_SEALED_BYTES:])
        return Capture(files=files, start=end, end=end + len(piece), piece=piece, seal=seal)
    return Capture(files=files)
