"""A minute of a preset through the services, as `mullzero train` runs it."""

import tempfile
import time
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import torch

import mullzero
from gpu.cases import CASES, CPU, SMALL, stand_in
from gpu.report import Finding, at_least, equal
from gpu.services import fallbacks, on_device

GOALS = {"atari": 40, "dmc": 150}
"""Updates a second."""

_TASKS = {"atari": ("ale_py", "Pong"), "dmc": ("dm_control", "walker-walk")}
_SMALL_RUN = ("budget.warmup_steps=40", "evaluator.episodes=1", "env.eval_max_episode_steps=10")


def train_for_a_minute(case: str, device: torch.device) -> Iterator[Finding]:
    """The clock starts once all is compiled and recorded."""
    package, task = _TASKS[case]
    is_installed = find_spec(package) is not None
    words = [f"env.id={task}"] if is_installed else stand_in(case)
    yield Finding("environment", task if is_installed else f"a stand-in with the sizes of {task}")
    if device != torch.device("cuda", 0):  # There, `auto` is part of what is measured.
        words += on_device(device)
    words += [*SMALL, *_SMALL_RUN] if device == CPU else []
    first_updates, seconds = (1, 1) if device == CPU else (400, 60)
    timed: list[tuple[float, mullzero.Event]] = []

    def goes_on(event: mullzero.Event) -> bool:
        if event.kind == "progress" and event.updates >= first_updates:
            timed.append((time.monotonic(), event))
        return not timed or timed[-1][0] - timed[0][0] < seconds

    with tempfile.TemporaryDirectory() as folder:
        mullzero.train(CASES[case].preset, words, run_dir=folder, callbacks=[goes_on])
        yield equal("fallbacks in the logs", fallbacks(Path(folder)), 0)
        yield Finding("reanalyzers", str(len(list(Path(folder).glob("logs/reanalyzer*")))))
    (start, first), (end, last) = timed[0], timed[-1]
    rate = (last.updates - first.updates) / (end - start)
    yield at_least("updates a second", rate, 0.01 if device == CPU else GOALS[case])
    yield Finding("loss", f"{first.scalars['loss']:.3g}, and then {last.scalars['loss']:.3g}")
    for state, name in (
        ("reanalyzers", "starved_seconds_total"),
        ("actors", "paced_seconds_total"),
    ):
        share = (last.scalars[name] - first.scalars[name]) / (end - start)
        yield Finding(f"the learner waits for {state}", f"{share:.0%}")
    if busy := [e.scalars[n] for _, e in timed if (n := "learner_gpu_busy_ratio") in e.scalars]:
        yield Finding("its GPU is busy", f"{sum(busy) / len(busy):.0%}")
