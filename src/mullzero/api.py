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
from mullzero.services.launcher.nursery import Nursery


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
    with Callbacks(callbacks) as told, nullcontext() if single_process else Nursery() as nursery:
        summary, folder = launch_command(command, place, nursery, quiet=quiet, callbacks=told)
    if summary.status == "interrupted" and not told.stopped_the_run:
        raise KeyboardInterrupt
    ending = summary.model_dump(include={field.name for field in fields(Result)})
    return Result(run_dir=folder.path, **ending)


def _import_path(factory: Callable[..., object]) -> str:
    name = getattr(factory, "__qualname__", "<unnamed>")
    if "<" in name:
        raise UsageError(
            f"{factory!r} has no name to import it by. Give a class or function from the top level "
            "of a module, a script or a notebook, and its arguments as env.kwargs."
        )
    return f"{factory.__module__}:{name}"
