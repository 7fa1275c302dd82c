"""A machine with a disk and one service, which is restarted as the guide to scaling asks."""

import asyncio
import multiprocessing
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mullzero.base.waiting import Changes
from soak.ledger import Ledger

_FORKING = multiprocessing.get_context("forkserver")
_FORKING.set_forkserver_preload(["soak.inside"])
_RESTART_SECONDS = 0.5  # after an exit of its own


class Host:
    def __init__(
        self, disk: Path, words: list[str], proxy: tuple[str, int], ledger: Ledger, changes: Changes
    ) -> None:
        self.disk, self._log = disk, disk.with_suffix(".log")
        self._words = [*words, "--run-dir", str(disk)]
        self._proxy, self._ledger, self._changes = proxy, ledger, changes
        self._holds_replay = disk.name in ("replay", "train")
        self.pid: int | None = None
        self.has_left = False
        """Whether its service has ended well."""
        self.exits: list[tuple[int, str]] = []
        """The status and last words of each end that was neither good nor a kill."""
        self._pauses = self._disks_lost = 0
        self._is_disk_lost = False

    async def serve(self) -> None:
        while True:
            await self._changes.until(lambda: not self.has_left)
            if self._is_disk_lost:
                self._replace_disk()
            start = self._log.stat().st_size if self._log.exists() else 0
            code = await self._live()
            self.has_left = not (code or self._is_disk_lost)
            self._changes.notify()
            if code not in (0, -signal.SIGKILL):
                self._note_interruption()
                self.exits.append((code, _last_words(self._log.read_bytes()[start:].decode())))
                self._changes.notify()
                await asyncio.sleep(_RESTART_SECONDS)

    def kill(self) -> None:
        self._send(signal.SIGKILL)
        self.pid = None

    def lose_disk(self) -> None:
        self._is_disk_lost = True
        self.kill()

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._pauses += 1
        self._send(signal.SIGSTOP)
        try:
            yield
        finally:
            self._pauses -= 1
            if self.pid and not self._pauses:
                with suppress(ProcessLookupError):
                    os.kill(self.pid, signal.SIGCONT)

    async def _live(self) -> int:
        arguments = (self._words, self._proxy, self._log, self._ledger)
        process = _FORKING.Process(target=_run_command, args=arguments)
        process.start()
        self.pid, ended, loop = process.pid, asyncio.Event(), asyncio.get_running_loop()
        self._changes.notify()
        loop.add_reader(process.sentinel, ended.set)
        try:
            await ended.wait()
        finally:
            loop.remove_reader(process.sentinel)
            process.kill()
            process.join()
            self.pid = None
        return process.exitcode or 0

    def _send(self, number: signal.Signals) -> None:
        if self.pid:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)
            self._note_interruption()

    def _note_interruption(self) -> None:
        if self._holds_replay:
            self._ledger.note("interrupted")

    def _replace_disk(self) -> None:
        """The old one is kept aside, for whoever looks into a failure."""
        self._is_disk_lost, self._disks_lost = False, self._disks_lost + 1
        with suppress(FileNotFoundError):
            self.disk.rename(self.disk.with_suffix(f".lost-{self._disks_lost}"))
        if self._holds_replay:
            self._ledger.note("wiped")


def _run_command(words: list[str], proxy: tuple[str, int], log: Path, ledger: Ledger) -> None:
    from soak.inside import run_command  # Only the processes that fork need torch.

    run_command(words, proxy, log, ledger)


def _last_words(output: str) -> str:
    error = output.rpartition("mullzero: error: ")[2].strip().splitlines() or [""]
    line = error[0] if "mullzero: error: " in output else error[-1]
    return f"Traceback: {line}" if "Traceback" in output else line
