"""Turns Ctrl-C and SIGTERM into a request to stop, so that they never land in mid-write."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Self


class Interrupts(ExitStack):
    """A second signal changes nothing: stopping takes a few seconds at most."""

    def __init__(self) -> None:
        super().__init__()
        self.happened = False
        self._listener: Callable[[], object] | None = None

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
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
        self.happened = True
        if listener := self._listener:
            listener()
