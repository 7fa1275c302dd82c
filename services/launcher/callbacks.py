"""Tells the caller's own functions how a run goes, and lets them stop it."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Literal

import numpy as np

from mullzero.errors import UsageError
from mullzero.runs.folder import RunFolder
from mullzero.runs.scalars import ScalarsTail
from mullzero.runs.summary import Summary

from .interrupts import Interrupts

Kind = Literal["progress", "evaluation", "end"]


@dataclass(frozen=True, kw_only=True)
class Event:
    """What a callback is given."""

    kind: Kind
    """`progress`, `evaluation` or `end`."""
    env_steps: int
    updates: int
    scalars: dict[str, float]
    """By their names in `scalars.jsonl`. At the end, `eval_return` is the run's score."""


Callback = Callable[[Event], object]


class Callbacks(AbstractContextManager["Callbacks"]):
    """One that raises hears no more. Its error is raised when the `with` block ends."""

    def __init__(self, functions: Callback | Iterable[Callback] | None = None) -> None:
        if callable(functions):  # though it may also be iterable, as a list that records events is
            functions = [functions]
        given = functions if isinstance(functions, Iterable) else filter(None, [functions])
        self._functions = list(given)
        for function in self._functions:
            if not callable(function):
                raise UsageError(f"callbacks takes functions of one event, and not {function!r}.")
        self._interrupts = Interrupts()
        self._tail: ScalarsTail | None = None
        self._error: BaseException | None = None

    def __bool__(self) -> bool:
        return bool(self._functions)

    @property
    def stopped_the_run(self) -> bool:
        """As against a signal."""
        return self._interrupts.happened and not self._interrupts.signalled

    def follow(self, folder: RunFolder, interrupts: Interrupts) -> None:
        """What the run has logged until now belongs to its earlier starts."""
        self._tail, self._interrupts = ScalarsTail.from_end(folder.scalars), interrupts

    def __exit__(self, *_: object) -> None:
        if self._error:
            raise self._error

    def tell_evaluations(self) -> tuple[int, int]:
        """Those logged since the last call. Returns the steps and updates of the last one."""
        counts = (0, 0)
        for row in self._tail.read() if self and self._tail else ():
            if "eval_update" in row:
                counts = int(row["env_steps"]), int(row["updates"])
                self._tell("evaluation", *counts, row)
        return counts

    def tell_progress(self, env_steps: int, updates: int, scalars: Mapping[str, float]) -> None:
        counts = max(self.tell_evaluations(), (env_steps, updates))  # which may be the older news
        if not self._interrupts.happened:
            self._tell("progress", *counts, scalars)

    def tell_end(self, summary: Summary) -> None:
        self.tell_evaluations()
        self._tell("end", summary.env_steps, summary.updates, summary.scalars)

    def _tell(self, kind: Kind, env_steps: int, updates: int, scalars: Mapping[str, float]) -> None:
        counts = {"env_steps": env_steps, "updates": updates}
        for function in list(self._functions):
            event = Event(kind=kind, **counts, scalars={**scalars, **counts})
            try:
                answer = function(event)
            except BaseException as error:  # as from sys.exit, which must not cut a write short
                self._functions.remove(function)
                self._error, answer = self._error or error, False
            if answer is False or answer is np.False_:
                self._interrupts.request()
