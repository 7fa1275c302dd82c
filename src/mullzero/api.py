"""Training from a script or a notebook."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from mullzero.errors import UsageError
from mullzero.runs.command import Command
from mullzero.services.launcher.callbacks import Callbacks
from mullzero.services.launcher.callbacks import Event as Event
from mullzero.services.launcher.launch import launch_command
from mullzero.services.launcher.processes.fork_server import ForkServer

Source = str | Path | Callable[..., object]


@dataclass(frozen=True, kw_only=True)
class Result:
    """How a run ended."""

    status: str
    """`completed`, `target_reached`, or `interrupted` if a callback stopped the run."""
    env_steps: int
    updates: int
    eval_return: float | None
    """The mean return of the best weights, on episodes that had no part in choosing them."""
    wall_seconds: float
    run_dir: Path
    """For `load_agent`, and for every command that takes a run."""


def train(
    source: str | Path | Callable[..., object],
    overrides: Mapping[str, Any] | Iterable[str] = (),
    *,
    run_dir: str | Path | None = None,
    single_process: bool = False,
    quiet: bool = False,
    callbacks: Iterable[Callable[[Event], object]] = (),
) -> Result:
    """Start or resume a run, as `mullzero train` does, and see it to its end.

    source: what the command takes, or a class or function that makes an environment.
    overrides: values by dotted key, or `key=value` strings.
    run_dir: by default, the folder of the run with these settings, or else a new one under `runs`.
    callbacks: each is called with every `Event`, on this thread. One that returns False stops the
        run in order. So does one that raises, and its error is then raised here.

    A failure raises a MullZeroError. Ctrl-C saves the run, then raises KeyboardInterrupt.
    """
    name = _import_path(source) if callable(source) else source
    command = Command(name, [overrides] if isinstance(overrides, str) else overrides)
    place = None if run_dir is None else Path(run_dir)
    with (
        Callbacks(callbacks) as told,
        nullcontext() if single_process else ForkServer() as fork_server,
    ):
        summary, folder = launch_command(command, place, fork_server, quiet=quiet, callbacks=told)
    if summary.status == "interrupted" and not told.stopped_the_run:
        raise KeyboardInterrupt
    ending = summary.model_dump(include={field.name for field in fields(Result)})
    return Result(run_dir=folder.path, **ending)


def sweep(
    sources: Source | Iterable[Source],
    overrides: Mapping[str, Any] | Iterable[str] = (),
    *,
    out: str | Path,
    grid: Mapping[str, Iterable[Any]] | Iterable[str] = (),
    ranges: Mapping[str, Iterable[Any]] | Iterable[str] = (),
    trials: int | None = None,
    seeds: int = 1,
    jobs: int | None = None,
    episodes: int = 10,
    single_process: bool = False,
    quiet: bool = False,
) -> list[dict[str, Any]]:
    """Start or resume many runs, as `mullzero sweep` does, and score each on fresh episodes.

    sources: what `train` takes, or suites such as `suite:dmc`.
    grid: lists of values by dotted key, or `key=a,b,c` strings.
    ranges: `(low, high)` or `(low, high, "log")` by dotted key, for a search with Optuna.
    trials: the settings that a search tries. It takes the grid's values as choices.
    jobs: the runs at a time. By default they fill the cores.

    Returns the runs as `mullzero report --json` lists them. One that failed has that `status` and
    no `score`. Ctrl-C saves every run, then raises KeyboardInterrupt.
    """
    # Only here, since SciPy takes a second to load.
    from mullzero.experiments.plan import Plan, parse_grid
    from mullzero.experiments.ranges import parse_ranges
    from mullzero.experiments.run_queue import RunQueue
    from mullzero.services.launcher.sweep.sweeping import run_sweep

    optional = {name: n for name, n in (("jobs", jobs), ("trials", trials)) if n is not None}
    for name, count in ({"seeds": seeds, "episodes": episodes} | optional).items():
        if not (isinstance(count, int) and count > 0):
            raise UsageError(f"{name}={count!r} is no whole number of 1 or more.")
    given = [sources] if isinstance(sources, str | Path) or callable(sources) else sources
    names = [_import_path(source) if callable(source) else source for source in given]
    plan = Plan(names, [overrides] if isinstance(overrides, str) else overrides, seeds)
    choices, spans, place = parse_grid(grid), parse_ranges(ranges), Path(out).expanduser()
    if trials:
        from mullzero.experiments.search import Search  # an extra

        run_queue: RunQueue = Search(plan, spans, choices, trials, place, episodes)
    elif spans:
        raise UsageError("A range is for a search. Say how many settings to try, as --trials 20.")
    else:
        run_queue = RunQueue(plan.over(choices), place, episodes)
    return run_sweep(run_queue, jobs=jobs, single_process=single_process, quiet=quiet)


def _import_path(factory: Callable[..., object]) -> str:
    name = getattr(factory, "__qualname__", "<unnamed>")
    if "<" in name:
        raise UsageError(
            f"{factory!r} has no name to import it by. Give a class or function from the top level "
            "of a module, a script or a notebook, and its arguments as env.kwargs."
        )
    return f"{factory.__module__}:{name}"
