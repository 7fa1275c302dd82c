"""Runs' scalars as TensorBoard's charts, which it sorts and groups by their tags."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from mullzero.runs.events import EventFile
from mullzero.runs.folder import RunFolder
from mullzero.runs.scalars import ScalarsTail

SCORE = "1_score"
_GROUPS = {
    SCORE: (
        *("eval_return", "train_return", "search_return", "policy_return"),
        *("eval_info/is_success", "eval_wins", "rating"),
    ),
    "2_learning": ("loss", "model_error_last", "policy_entropy", "value_error"),
}
_TAGS = {name: f"{group}/{name}" for group, names in _GROUPS.items() for name in names}
_COUNTS = ("env_steps", "updates", "seconds")
_MOST_DEPTH = 3


def runs_below(path: Path, depth: int = _MOST_DEPTH) -> Iterator[Path]:
    """The folder itself, if it is a run's."""
    folder = RunFolder(path)
    with suppress(OSError):
        if folder.scalars.exists() or folder.record.exists():
            yield path
        elif depth:
            for each in sorted(path.iterdir()):
                if each.is_dir() and not each.name.startswith("."):
                    yield from runs_below(each, depth - 1)


class Charts:
    """Copies one run's scalars to a folder of events, as they come."""

    def __init__(self, run: Path, destination: Path, x: str) -> None:
        """`x` is the scalar that serves as TensorBoard's step."""
        self.run, self._destination, self._x = RunFolder(run), destination, x
        destination.mkdir(parents=True, exist_ok=True)
        self._events = EventFile(destination)
        self._baseline: EventFile | None = None
        self._head: bytes  # how its file of scalars begins
        self._start_over()

    def update(self) -> None:
        with suppress(OSError), self.run.scalars.open("rb") as file:
            # Another run may have taken the folder. TensorBoard drops the points that it overtakes.
            if not (head := file.readline(1000)).startswith(self._head):
                self._start_over()
            self._head, written_at = head, os.fstat(file.fileno()).st_mtime
            for row in (rows := self._tail.read()):
                self._add(row, written_at - rows[-1]["seconds"] + row["seconds"])

    def add_film(self, gif: bytes, step: int) -> None:
        self._events.add_gif(f"{SCORE}/film", gif, step)

    def _start_over(self) -> None:
        self._tail = ScalarsTail(self.run.scalars)
        self._head = b""
        self._updates: list[float] = []
        self._xs: list[float] = []
        self.evaluated_at: int | None = None
        """The step of the latest evaluation."""

    def _add(self, row: Mapping[str, float], wall_time: float) -> None:
        step = int(row[self._x])
        self._updates.append(max([row["updates"], *self._updates[-1:]]))
        self._xs.append(step)
        if "eval_update" in row:
            # An evaluation belongs where its weights were made, however long it took.
            if row["eval_update"] < row["updates"]:
                step = int(np.interp(row["eval_update"], self._updates, self._xs))
            self.evaluated_at = step
            row = {name: row[name] for name in row if name not in _COUNTS}
        tagged = {_TAGS.get(name, f"3_more/{name}"): number for name, number in row.items()}
        self._events.add(tagged, step, wall_time)
        if "baseline_return" in row:  # Only another run's line can share a chart.
            self._baseline = self._baseline or EventFile(self._destination / "baseline")
            self._baseline.add({_TAGS["eval_return"]: row["baseline_return"]}, step, wall_time)
