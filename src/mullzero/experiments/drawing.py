"""A sweep's runs as curves to draw, from their folders or else from their lines."""

from collections.abc import Sequence
from pathlib import Path

from mullzero.config.loading import flatten
from mullzero.experiments.gathering import Found
from mullzero.experiments.labels import by_setting
from mullzero.experiments.results import POINT_SCALARS, RESULTS
from mullzero.experiments.tables import printable
from mullzero.runs.curves import Logged
from mullzero.runs.folder import RunFolder
from mullzero.runs.scalars import read_scalars


def is_sweep(path: Path) -> bool:
    """Its folder, or a results file. One in a run's folder is the user's own."""
    return path.is_file() or ((path / RESULTS).exists() and not RunFolder(path).record.exists())


def curves_by_setting(runs: Sequence[Found]) -> dict[str, list[Logged]]:
    """Under the labels that a report gives them."""
    curves: dict[str, list[Logged]] = {}
    for label, some in by_setting(runs).items():
        curves.setdefault(printable(label), []).extend(map(logged, some))
    return curves


def logged(run: Found) -> Logged:
    rows = read_scalars(RunFolder(run.run_dir).scalars) if run.run_dir else []
    return Logged(
        path=run.run_dir or Path(run.entry.name),
        settings=flatten(run.entry.config),
        rows=rows or [dict(zip(POINT_SCALARS, point, strict=True)) for point in run.entry.curve],
    )
