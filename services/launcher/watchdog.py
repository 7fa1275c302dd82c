"""The watchdog of work that is done in the launcher's own process."""

import logging
import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Self, TypeVar

from mullzero.base.logs import print_error
from mullzero.errors import MullZeroError
from mullzero.runs.crashes import describe_stall

log = logging.getLogger(__name__)

T = TypeVar("T")

_TICK_SECONDS = 1.0
_LEAST_TICKS = 10
_GRACE_SECONDS = 10.0
_SIGNAL = signal.SIGUSR2


class _Stalled(BaseException):
    """No `Exception`, which a simulator's loop of retries would swallow."""


class Watchdog(ExitStack):
    """Breaks off work that hangs, with a signal, so that the work can stay on the main thread.

    It counts ticks, so however long the process is suspended, that uses up only one.
    """

    def __init__(
        self,
        seconds: float,
        on_tick: Callable[[str, float], None] = lambda *_: None,
        *,
        may_exit: bool,
        before_exit: Callable[[str], None] = lambda _: None,
    ) -> None:
        """`on_tick` is given the present work and how long it has stood still, on another thread.

        Native code may ignore the signal. Then the process ends, if it `may_exit`.
        """
        super().__init__()
        self._seconds, self._on_tick = seconds, on_tick
        self._may_exit, self._before_exit = may_exit, before_exit
        self._thread_id, self._closed = threading.get_ident(), threading.Event()
        self._can_signal = threading.current_thread() is threading.main_thread()
        self._work, self._beats = "", 0
        self._stall = (-1, "")  # the beat at which it was, and what is said of it

    def __enter__(self) -> Self:
        if self._can_signal:
            self.callback(signal.signal, _SIGNAL, signal.signal(_SIGNAL, self._break_off))
        (thread := threading.Thread(target=self._keep_watch, daemon=True)).start()
        self.callback(thread.join)
        self.callback(self._closed.set)
        return self

    def watch(self, name: str, work: Callable[[], T]) -> T:
        try:
            try:
                self._work, self._beats = name, self._beats + 1
                return work()
            finally:
                self._work = ""
        except _Stalled:
            self._work = ""
            raise MullZeroError(self._stall[1]) from None

    def beat(self) -> None:
        """The work has moved on."""
        self._beats += 1

    def _break_off(self, *_: object) -> None:
        if self._work and self._beats == self._stall[0]:
            raise _Stalled

    def _keep_watch(self) -> None:
        tick = min(_TICK_SECONDS, self._seconds / _LEAST_TICKS)
        seen, still, told_at = -1, 0.0, time.monotonic()
        while not self._closed.wait(tick):
            work, beats = self._work, self._beats
            seen, still = beats, still + tick if work and beats == seen else 0.0
            if time.monotonic() - told_at >= _TICK_SECONDS:
                told_at = time.monotonic()
                self._on_tick(work, still)
            if still >= self._seconds and self._stall[0] != beats:
                self._stall = beats, describe_stall(work, self._seconds, self._thread_id)
                if self._can_signal:
                    signal.pthread_kill(self._thread_id, _SIGNAL)
            elif 0 <= still - self._seconds - _GRACE_SECONDS < tick:
                self._give_up(f"{self._stall[1]}\nIt cannot be broken off within one process.")

    def _give_up(self, cause: str) -> None:
        if not self._may_exit:
            log.warning(cause)
            return
        try:
            self._before_exit(cause)
            print_error(cause)
        finally:
            os._exit(MullZeroError.exit_code)
