"""Work that recurs in the background, and that nobody has to wait for."""

import math
import threading
import time
from collections.abc import Callable

_RETRY_SECONDS = 2.0
_GLANCE_SECONDS = 0.1


class BackgroundTask:
    """One round at a time, each on a thread that holds up no exit. Its owner keeps it ticking."""

    def __init__(self, work: Callable[[], object], seconds: float) -> None:
        self._work, self._seconds = work, seconds
        self._thread: threading.Thread | None = None
        self._due_at = -math.inf
        self.error: Exception | None = None
        """What the last round raised."""
        self.done_at = time.monotonic()
        """When the last good round began."""

    @property
    def is_due(self) -> bool:
        return not self._is_busy and time.monotonic() >= self._due_at

    def tick(self) -> None:
        if self.is_due:
            self._due_at = (now := time.monotonic()) + self._seconds
            self._thread = threading.Thread(target=self._round, args=[now], daemon=True)
            self._thread.start()

    def hurry(self) -> None:
        self._due_at = -math.inf

    def flush(self, seconds: float, give_up: Callable[[], bool] = lambda: False) -> bool:
        """Whether a round that begins after this call has succeeded in time."""
        deadline = (asked_at := time.monotonic()) + seconds
        for _ in ("the round under way", "a new one"):
            self.hurry()
            self.tick()
            while self._thread and self._is_busy:
                if time.monotonic() >= deadline or give_up():
                    return False
                self._thread.join(_GLANCE_SECONDS)
            if self.done_at >= asked_at:
                return True
        return False

    @property
    def _is_busy(self) -> bool:
        return bool(self._thread and self._thread.is_alive())

    def _round(self, began_at: float) -> None:
        try:
            self._work()
            self.error, self.done_at = None, began_at
        except Exception as error:
            self.error = error
            self._due_at = min(self._due_at, time.monotonic() + _RETRY_SECONDS)
