"""One service as a child process, restarted when it crashes."""

import asyncio
import json
import os
import signal
import socket
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from mullzero.base.waiting import standstill
from mullzero.config.services import WatchdogConfig
from mullzero.errors import FatalError, MullZeroError, UsageError
from mullzero.runs.crashes import Crashes

from .fork_server import ForkServer

_FIRST_BACKOFF_SECONDS = 0.1
_LONGEST_BACKOFF_SECONDS = 5.0
_STARTUP_SECONDS = 60
_LAST_LINES = 15
_BLAMELESS = {
    0: "It stopped before the run was over.",
    -signal.SIGKILL: "It was killed by signal 9.",
    -signal.SIGTERM: "It was killed by signal 15.",
}


class Child:
    """Its output goes to a log file, and its warnings to `tell` as well."""

    def __init__(
        self,
        fork_server: ForkServer,
        order: dict[str, Any],
        log: Path,
        tell: Callable[[str], None],
        idle: socket.socket | None = None,
    ) -> None:
        """`idle` is the line to a child that is there already, and is to be its first process."""
        self._idle = idle
        self._fork_server, self._order, self._log, self._tell = fork_server, order, log, tell
        self.name, self.finished = log.stem, asyncio.Event()
        self.pid: int | None = None
        self.heartbeats = 0
        """Those of its present process. Whoever hears them counts them."""
        self._stopping = asyncio.Event()
        self._line: asyncio.StreamWriter | None = None
        self._started, self._error, self._was_silent = 0.0, "", False

    async def keep_running(self, watchdog: WatchdogConfig, progress: Callable[[], int]) -> None:
        """Returns when the child is stopped. Raises its error when restarting is of no use.

        `progress` gives the furthest that the run has ever come.
        """
        crashes = Crashes(reached=progress())
        try:
            while not self._stopping.is_set():
                code = await self._run_once()
                if self._stopping.is_set():
                    return
                for kind in (UsageError, FatalError):
                    if code == kind.exit_code:
                        raise kind(f"{self.name}: {self._cause(code)}")
                blameless = code in _BLAMELESS and not self._was_silent
                crashes.add(progress(), blameless=blameless)
                await self._back_off(code, crashes.in_a_row, watchdog.max_restarts)
        finally:
            self.finished.set()

    def retire(self) -> None:
        """Let it end by itself, and start it no more."""
        self._stopping.set()
        if self._line and not self.pid:  # The fork server may be a long time getting to it.
            self._line.close()

    def send(self, number: signal.Signals) -> None:
        if self.pid:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    async def keep_guard(self, seconds: float, can_be_heard: Callable[[], bool]) -> None:
        """Kill it whenever it is silent for too long."""

        def heard() -> tuple[int, int] | None:
            is_due = self.heartbeats or time.monotonic() - self._started > _STARTUP_SECONDS
            return (self.pid, self.heartbeats) if self.pid and is_due and can_be_heard() else None

        while True:
            await standstill(heard, seconds)
            self._error = f"It was silent for {seconds:g} s, so the watchdog killed it."
            self._was_silent = True
            self.send(signal.SIGKILL)

    async def _back_off(self, code: int, crashes: int, max_restarts: int) -> None:
        cause = self._cause(code)
        if crashes > max_restarts:
            raise MullZeroError(f"{self.name} keeps crashing; its log is {self._log}. {cause}")
        self._tell(f"Restarting {self.name}. {cause.splitlines()[0]}")
        delay = min(_FIRST_BACKOFF_SECONDS * 2 ** (crashes - 1), _LONGEST_BACKOFF_SECONDS)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._stopping.wait(), delay)

    async def _run_once(self) -> int:
        self._started, self._error, self._was_silent = time.monotonic(), "", False
        line, self._idle = self._fork_server.fork(self._order, self._log, self._idle), None
        messages, self._line = await asyncio.open_unix_connection(sock=line, limit=2**20)
        if self._stopping.is_set():  # while there was no line to close
            self.retire()
        try:
            with closing(self._line), suppress(ConnectionError):
                async for message in messages:
                    with suppress(ValueError):
                        if (code := self._hear(*json.loads(message))) is not None:
                            return code
            self._error = self._error or f"Its parent has died.\n{self._fork_server.last_words()}"
            return -signal.SIGKILL
        finally:
            self.pid, self.heartbeats = None, 0

    def _hear(self, kind: str, value: Any) -> int | None:
        if kind == "pid":
            self.pid, self._started = value, time.monotonic()
        elif kind == "warning":
            self._tell(f"{self.name}: {value}")
        elif kind == "error":
            self._error = value
        return value if kind == "exit_code" else None

    def _cause(self, code: int) -> str:
        if self._error:
            return self._error
        if code in _BLAMELESS:
            return _BLAMELESS[code]
        how = f"exited with status {code}" if code > 0 else f"died of {signal.strsignal(-code)}"
        with suppress(OSError), self._log.open(errors="replace") as log:
            return f"It {how}. Its log ends:\n{''.join(deque(log, _LAST_LINES))}".strip()
        return f"It {how}."
