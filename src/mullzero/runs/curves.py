"""Learning curves as numbers: read from run folders, and pooled over seeds."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from mullzero.config.loading import flatten
from mullzero.config.text import read_yaml
from mullzero.data.records import Array
from mullzero.errors import UsageError
from mullzero.runs.folder import RunFolder
from mullzero.runs.record import as_text, is_operational
from mullzero.runs.scalars import read_scalars

_MOST_KEYS_IN_A_LABEL = 3
_RESAMPLES = 1_000


@dataclass(frozen=True, kw_only=True)
class Logged:
    """What one run has recorded."""

    path: Path
    settings: dict[str, Any]  # by dotted key
    rows: list[dict[str, float]]

    @classmethod
    def read(cls, path: Path) -> Self:
        folder = RunFolder(path)
        settings = flatten(read_yaml(folder.config))
        return cls(path=path, settings=settings, rows=read_scalars(folder.scalars))

    def has(self, scalar: str) -> bool:
        return any(scalar in row for row in self.rows)

    def lacks(self, scalar: str) -> UsageError:
        names = ", ".join(sorted({name for row in self.rows for name in row})) or "nothing"
        return UsageError(f"{self.path} has recorded no {scalar} so far. It has: {names}.")

    def curve(self, x: str, y: str) -> tuple[Array, Array]:
        """Rising x, and the last y that was recorded at each."""
        points = {self.when(row, x): row[y] for row in self.rows if y in row}
        if not points:
            raise self.lacks(y)
        xs, ys = np.array(sorted(points.items())).T
        return xs, ys

    def when(self, row: dict[str, float], x: str) -> float:
        """An evaluation belongs where its weights were made, however long it took."""
        if "eval_update" not in row or row["eval_update"] >= row["updates"]:
            return row[x]
        return float(np.interp(row["eval_update"], *self._by_update(x)))

    @cached_property
    def _by_update(self) -> Callable[[str], tuple[Array, Array]]:
        """The most updates up to each row, and a scalar that every row has."""
        rows = self.rows
        updates = np.maximum.accumulate([row["updates"] for row in rows], dtype=float)
        return cache(lambda x: (updates, np.array([row[x] for row in rows], float)))


@dataclass(frozen=True, kw_only=True)
class Band:
    """Some curves' mean at N common points, and its 95% interval by the percentile bootstrap.

    A curve that has ended keeps its last value.
    """

    x: Array  # [N]
    mean: Array
    low: Array
    high: Array

    @classmethod
    def over(cls, curves: Sequence[tuple[Array, Array]]) -> Self:
        x = np.unique(np.concatenate([xs for xs, _ in curves]))
        x = x[x >= max(xs[0] for xs, _ in curves)]
        ys = np.stack([np.interp(x, *curve) for curve in curves])
        low = high = mean = ys.mean(0)
        if len(curves) > 1:
            resamples = np.random.default_rng(0).integers(len(ys), size=(_RESAMPLES, len(ys)))
            low, high = np.percentile([ys[each].mean(0) for each in resamples], [2.5, 97.5], axis=0)
        return cls(x=x, mean=mean, low=low, high=high)


def find_runs(paths: Iterable[Path]) -> list[Logged]:
    """Each path is a run's folder, or a folder of those."""
    runs: dict[Path, Logged] = {}
    for path in paths:
        found = [*path.glob("scalars.jsonl")] or sorted(path.glob("*/scalars.jsonl"))
        if not found:
            raise UsageError(
                f"{path} holds no run that has recorded anything. "
                "Give a folder that `mullzero train` made, or a folder of those."
            )
        runs |= {file.resolve(): Logged.read(file.parent) for file in found}
    return list(runs.values())


def by_environment(runs: Iterable[Logged]) -> dict[str, list[Logged]]:
    found = defaultdict(list)
    for run in runs:
        found[run.settings["env.id"]].append(run)
    return found


def by_settings(runs: Sequence[Logged]) -> dict[str, list[Logged]]:
    """Runs that differ only in their seeds, under a label that says what sets them apart.

    A seed that ran for longer, or elsewhere, stays with the others, unless it ran both ways.
    """
    keys = dict.fromkeys(key for run in runs for key in run.settings)
    twins = _by(runs, [key for key in keys if not is_operational(key)]).values()
    varied = [
        key
        for key in keys
        if key != "seed"
        and any(len(_by(some, [key])) > 1 for some in (twins if is_operational(key) else [runs]))
    ]
    groups = _by(runs, varied)
    if len(varied) > _MOST_KEYS_IN_A_LABEL:
        return {str(group[0].path): group for group in groups.values()}
    return groups


def _by(runs: Iterable[Logged], keys: Sequence[str]) -> dict[str, list[Logged]]:
    groups = defaultdict(list)
    for run in runs:
        groups[", ".join(f"{key}={as_text(run.settings.get(key))}" for key in keys)].append(run)
    return groups
