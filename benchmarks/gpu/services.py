"""A whole run, with every network on the device."""

import json
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch
from rig import MULLZERO

from gpu.cases import CPU
from gpu.report import Finding, equal

_SERVICES = ("actor", "reanalyzer", "learner", "evaluator")
# Random play lasts 22 steps.
_SMALL = ("budget.target_return=50", "evaluator.episodes=4", "evaluator.confirm_episodes=10")


def on_device(device: torch.device) -> list[str]:
    return [f"{service}.device={device}" for service in _SERVICES]


def fallbacks(run: Path) -> int:
    """How often a service left a fast path. It copies their logs into the part's."""
    logs = "".join(log.read_text() for log in sorted(run.glob("logs/*.log")))
    print(logs, flush=True)
    return logs.count("RuntimeWarning")


def solve_cartpole(device: torch.device) -> Iterator[Finding]:
    words = [*on_device(device), "budget.env_steps=20_000", *(_SMALL if device == CPU else ())]
    with tempfile.TemporaryDirectory() as folder:
        train = subprocess.run([*MULLZERO, "train", "cartpole", *words, "--run-dir", folder])
        warnings = fallbacks(Path(folder))
        yield equal("exit status", train.returncode, 0)
        summary = json.loads(Path(folder, "summary.json").read_text())
    yield equal("CartPole's ending", summary["status"], "target_reached")
    yield equal("fallbacks in the logs", warnings, 0)
    cost = "{eval_return} after {env_steps} steps, {updates} updates and {wall_seconds:.0f} s"
    yield Finding("its return", cost.format_map(summary))
