"""Keeps a service's state in the store, without ever making the service wait."""

import asyncio
import logging
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

from mullzero.config import Config
from mullzero.errors import StoreError, UsageError
from mullzero.store.background import BackgroundTask
from mullzero.store.bucket import Bucket, patiently
from mullzero.store.snapshots import Shelf
from mullzero.store.writer import Source, Writer
from mullzero.telemetry import Meter

log = logging.getLogger(__name__)

T = TypeVar("T")

LAST_UPLOAD_SECONDS = 3.0
"""What a service that stops will wait for the store."""

_TICK_SECONDS = 0.05
_LATE_SECONDS = 20.0


class Backup:
    """Uploads every `store.seconds`, for as long as `tick` is called."""

    def __init__(
        self, config: Config, role: str, folder: Path, run_id: str, source: Source
    ) -> None:
        assert config.store.url
        self.writer = Writer(Shelf(Bucket(config.store.url), role), folder, run_id)
        self.shelf, self._config, self._run_id = self.writer.shelf, config, run_id
        self.task = BackgroundTask(partial(self.writer.upload, source), config.store.seconds)
        self.closing_seconds = LAST_UPLOAD_SECONDS
        self._was_behind, self._counted_bytes = False, 0

    def restore(self, read: Callable[[Shelf], T]) -> T:
        """For a worker whose folder is empty. It waits, since the store may hold its state."""

        def attempt() -> T:
            # Without this, a folder that only the parameter server can see would look empty.
            run = next(Shelf(self.shelf.bucket, "param_server").snapshots(), None)
            if run is None or run.run_id != self._run_id:
                raise StoreError(f"The store {self.shelf.bucket.url} does not show this run.")
            self.writer.take_over()
            return read(self.shelf)

        restored = patiently(attempt, self._config.watchdog.stall_seconds / 2)
        self.task.done_at = time.monotonic()
        return restored

    def tick(self) -> dict[str, float]:
        """Start an upload if one is due, and give the metrics. Raises if it has been fenced off."""
        if isinstance(error := self.task.error, UsageError):
            raise error
        self.task.tick()
        lag = max(0.0, time.monotonic() - self.task.done_at - self._config.store.seconds)
        if (is_behind := bool(error) or lag > _LATE_SECONDS) and not self._was_behind:
            log.warning("%s Training goes on, and the store will catch up.", self._trouble())
        elif self._was_behind and not is_behind:
            log.warning("%s has caught up.", self.shelf)
        counted, self._counted_bytes = self._counted_bytes, self.writer.sent_bytes
        self._was_behind = is_behind
        return {"store_lag_seconds": lag, "store_sent_bytes_total": self._counted_bytes - counted}

    def close(self, give_up: Callable[[], bool] = lambda: False) -> None:
        """Send the last state, if the store takes it within `closing_seconds`."""
        is_fenced = isinstance(self.task.error, UsageError)
        if not (is_fenced or self.task.flush(self.closing_seconds, give_up)):
            log.warning("%s The latest state is not in %s.", self._trouble(), self.shelf)
        self.writer.retire()

    def _trouble(self) -> str:
        if (error := self.task.error) is None:
            return f"The store {self.shelf.bucket.url} is slow to answer."
        is_plain = isinstance(error, StoreError | UsageError)
        return str(error) if is_plain else f"An upload has failed: {error!r}."


async def keep_ticking(backup: Backup | None, meter: Meter) -> None:
    """Runs until it is cancelled, or the service is fenced off."""
    while backup:
        meter.record(backup.tick())
        await asyncio.sleep(_TICK_SECONDS)
    await asyncio.Future()
