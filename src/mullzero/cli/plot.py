"""`mullzero plot`"""

import os
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path

from mullzero.base.files import write_atomically
from mullzero.base.output import check_free, file_kind
from mullzero.cli.arguments import X_SCALARS
from mullzero.errors import UsageError
from mullzero.experiments.drawing import curves_by_setting, is_sweep, logged
from mullzero.experiments.gathering import Found, gather
from mullzero.runs.curves import Logged, find_runs
from mullzero.runs.plot import plot

_OF_GAMES = ["rating", "eval_wins", "eval_draws", "eval_losses"]


def run(arguments: Namespace) -> int:
    kind = file_kind(arguments.output, "png", "svg")
    check_free(arguments.output, overwrite=arguments.overwrite)
    runs, sweeps = _find(arguments.paths)
    groups = curves_by_setting(sweeps) if sweeps else {}
    for label, members in _groups(arguments.group):
        groups.setdefault(label, []).extend(members)
    everyone = runs + [run for group in groups.values() for run in group]
    if not everyone:
        raise UsageError("There is nothing to draw. Give the folders of some runs.")
    are_games = not arguments.y and all(run.has("rating") for run in everyone)
    scalars = _OF_GAMES if are_games else list(dict.fromkeys(arguments.y or ["eval_return"]))
    if are_games and any(run.has("policy_return") for run in everyone):
        scalars = [*scalars, "eval_return"]  # beside the policy's own, and any baseline's
    for scalar in scalars:
        lacking = [run for run in everyone if not run.has(scalar)]
        if len(lacking) == len(everyone):
            raise everyone[0].lacks(scalar)
        for path in dict.fromkeys(run.path for run in lacking):
            print(f"Leaving out {path}, which has recorded no {scalar}.")
    for some in (runs, *groups.values()):
        some[:] = [run for run in some if any(map(run.has, scalars))]
    played = any(row["env_steps"] for run in everyone for row in run.rows)
    x = X_SCALARS[arguments.x or ("steps" if played else "updates")]
    picture = plot(runs, groups, x=x, ys=scalars, title=arguments.title, kind=kind)
    write_atomically(arguments.output, picture)
    print(f"Wrote {arguments.output}")
    return 0


def _groups(given: list[list[str]]) -> Iterator[tuple[str, list[Logged]]]:
    for label, *paths in given:
        if not paths:
            raise UsageError(f"--group {label} names no run. Write --group LABEL DIR [DIR ...].")
        runs, sweeps = _find([Path(os.path.expanduser(path)) for path in paths])  # noqa: PTH111
        yield label, [*runs, *map(logged, sweeps)]


def _find(paths: Sequence[Path]) -> tuple[list[Logged], list[Found]]:
    """The runs that stand alone, and those of sweeps. `SWEEP/*` names each both ways."""
    sweeps = gather(filter(is_sweep, paths))
    swept = {run.run_dir.resolve() for run in sweeps if run.run_dir}
    others = (path for path in paths if not is_sweep(path) and path.resolve() not in swept)
    return find_runs(others), sweeps
