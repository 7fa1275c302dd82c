"""Trains each task through the services, and scores it with `mullzero eval` on fresh seeds.

    python benchmarks/learning.py [TASK[:SEED,SEED] ...] [--out DIR]

All of it takes about two hours on two cores. A run that has its result in DIR is not repeated.
"""

import argparse
import json
import resource
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

MULLZERO = [sys.executable, "-P", "-m", "mullzero"]


@dataclass(frozen=True)
class Task:
    arguments: str
    seeds: int
    episodes: int
    mark: float | None = None


TASKS = {
    "cartpole": Task("cartpole", 5, 100, 475),
    "cartpole-replicas": Task("cartpole actor.replicas=2 reanalyzer.replicas=3", 5, 100, 475),
    "pendulum": Task("pendulum", 5, 100, -200),
    "acrobot": Task("Acrobot-v1 budget.env_steps=30000", 3, 100, -100),
    "swingup": Task("dmc-small env.id=cartpole-swingup budget.target_return=830", 3, 30, 805),
    "swingup-no-reuse": Task(
        "dmc-small env.id=cartpole-swingup budget.target_return=830 reanalyzer.reuse=false",
        *(1, 30, 805),
    ),
    "cup-catch": Task("dmc-small env.id=cup-catch budget.target_return=930", 2, 30, 900),
    "breakout": Task("minatar env.id=Breakout budget.target_return=11", 2, 100, 10),
    "pong": Task("atari-small env.id=Pong", 1, 10),
}


def train_and_score(task: Task, seed: int, folder: Path) -> dict:
    stored = folder / "result.json"
    if stored.exists():
        return json.loads(stored.read_text())
    shutil.rmtree(folder, ignore_errors=True)  # a resumed run would spoil the timing
    folder.mkdir(parents=True)
    train = [*MULLZERO, "train", *task.arguments.split(), f"seed={seed}", "--run-dir", folder]
    start, cpu = time.monotonic(), _children_cpu_seconds()
    with (folder / "progress.log").open("w") as log:
        peak = _peak_bytes(psutil.Popen(train, stdout=log))
    result = {"seconds": time.monotonic() - start, "cpu_seconds": _children_cpu_seconds() - cpu}
    result["gigabytes"] = peak / 1e9
    summary = json.loads((folder / "summary.json").read_text())
    score = [*MULLZERO, "eval", folder, "--episodes", str(task.episodes), "--json"]
    result |= {name: summary[name] for name in ("env_steps", "updates_per_step")}
    result["return"] = json.loads(subprocess.check_output(score))["mean_return"]
    stored.write_text(json.dumps(result))
    return result


def _peak_bytes(process: psutil.Popen) -> int:
    """Wait for it, summing the resident memory of all its processes every second."""
    peak = 0
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
            process.wait(timeout=1)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return peak


def _children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS), help=", ".join(TASKS))
    parser.add_argument("--out", type=Path, default=Path("runs/learning"))
    arguments = parser.parse_args()
    print("| Task | Seed | Steps | Updates a step | Seconds | CPU seconds | GB | Return | Mark |")
    print("|---|---|---|---|---|---|---|---|---|")
    for choice in arguments.tasks:
        name, _, seeds = choice.partition(":")
        task = TASKS[name]
        for seed in map(int, seeds.split(",")) if seeds else range(task.seeds):
            run = train_and_score(task, seed, arguments.out / f"{name}-seed{seed}")
            print(
                f"| {name} | {seed} | {run['env_steps']:,} | {run['updates_per_step']:.3f} "
                f"| {run['seconds']:.0f} | {run['cpu_seconds']:.0f} | {run['gigabytes']:.1f} "
                f"| {run['return']:.1f} | {task.mark or ''} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
