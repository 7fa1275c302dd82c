"""Shows how a run is getting on: a live bar in a terminal, and plain lines anywhere else."""

import math
import time
from contextlib import suppress
from typing import Self

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from mullzero.rpc.status import Pacer
from mullzero.v1.param_server_pb2 import WatchStatusResponse

_LEAST_SECONDS = 0.8
_PLAIN_LINE_SECONDS = 5.0
_LOST_OUTPUT = suppress(OSError, SystemExit)
"""A closed terminal, or a closed pipe, at which Rich exits, is no reason to end a run."""


class Progress:
    def __init__(self, *, quiet: bool = False) -> None:
        self._console = Console(
            quiet=quiet, markup=False, highlight=False, emoji=False, soft_wrap=True
        )
        self._live = Live(console=self._console, auto_refresh=False, transient=True)
        self._pacer = Pacer()
        self._shown_at = self._printed_at = -math.inf

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        with _LOST_OUTPUT:
            self._live.stop()

    def tell(self, message: str) -> None:
        with _LOST_OUTPUT:
            self._console.print(message)

    def show(self, status: WatchStatusResponse) -> None:
        if (now := time.monotonic()) - self._shown_at < _LEAST_SECONDS:
            return
        self._shown_at = now
        line = self._pacer.headline(status)
        if self._live.is_started:
            lines = Text(line), Text(status.verdict, "dim")
            self._draw(*lines, done=status.updates, total=status.updates_budget)
        elif now - self._printed_at >= _PLAIN_LINE_SECONDS:
            self._printed_at = now
            self.tell(f"{line}  {status.verdict}" if self._pacer.is_stuck else line)

    def _draw(self, *lines: Text, done: int, total: int) -> None:
        with _LOST_OUTPUT:
            self._live.update(Group(*lines, ProgressBar(total, done, width=60)), refresh=True)
