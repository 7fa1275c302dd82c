"""Turns Ctrl-C, SIGTERM and SIGHUP into a request to stop, so that none lands in mid-write."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Self

_STOP_SECONDS = 10.0

STOP_SIGNALS = [signal.SIGINT, signal.SIGTERM]
if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
    STOP_SIGNALS.append(signal.SIGHUP)


class Interrupts(ExitStack):
    """A second signal changes nothing, unless this very process hangs and will not stop."""

    def __init__(self) -> None:
        super().__init__()
        self.happened = False
        self._first_at: float | None = None
        self._listener: Callable[[], object] | None = None

    @property
    def signalled(self) -> bool:
        return self._first_at is not None

    def request(self) -> None:
        """Stop as a signal would."""
        self.happened = True
        if listener := self._listener:
            with suppress(RuntimeError):  # its loop has just closed, on another thread
                listener()

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in STOP_SIGNALS:
                self.callback(signal.signal, number, signal.signal(number, self._note))
        return self

    @contextmanager
    def calling(self, listener: Callable[[], object]) -> Iterator[None]:
        self._listener = listener
        try:
            if self.happened:
                listener()
            yield
        finally:
            self._listener = None

    def _note(self, *_: object) -> None:
        self._first_at = self._first_at or time.monotonic()
        self.request()
        if not self._listener and time.monotonic() - self._first_at > _STOP_SECONDS:
            raise KeyboardInterrupt
