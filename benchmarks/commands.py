"""Every command and public call, on a small and a large input. It takes under two minutes.

    python benchmarks/commands.py [--keep FOLDER]

It needs the extras `minari`, `onnx` and `openspiel`. The small run has 1,000 steps and the default
network. The large one has 500,000 steps, a network eight times as wide, and the scalars of five
hours. Results are those of 1 and of 1,000 runs.
"""

import argparse
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from subprocess import PIPE, STDOUT
from typing import NamedTuple

import numpy as np
from rig import MULLZERO, ROOT, filled_run, row

import mullzero
from mullzero.runs.completing import training_config
from mullzero.runs.scalars import append_scalars

BRIEF = ["evaluator.episodes=2", "evaluator.confirm_episodes=2"]
PENDULUM = ["pendulum", "budget.target_return=null", *BRIEF]
_ABSURD = "model.hidden_size=10_000_000"
_STEPS_LEFT = 100
_ROWS_AN_EVALUATION, _SCALARS_A_ROW = 10, 60


class Size(NamedTuple):
    steps: int
    width: int
    rows: int  # of scalars
    runs: int  # in a results file
    jobs: int  # of a sweep
    episodes: int
    observations: int
    simulations: int


SMALL = Size(1000, 64, 10, 1, 1, 10, 1, 16)
LARGE = Size(500_000, 512, 9000, 1000, 3, 100, 256, 5000)

Job = Callable[[], object]


def prepare(size: Size) -> None:
    """An unfinished run and a results file, in the working folder."""
    settings = [
        f"budget.env_steps={size.steps}",
        f"budget.warmup_steps={size.steps - _STEPS_LEFT}",
        f"replay.capacity={size.steps}",
        f"model.hidden_size={size.width}",
    ]
    config = training_config(PENDULUM[0], [*PENDULUM[1:], *settings])
    with filled_run(config, size.steps - _STEPS_LEFT) as (folder, replay):
        replay.close()
        rng = np.random.default_rng(0)
        for n in range(size.rows):
            scalars = {"seconds": 2 * n, "env_steps": n, "updates": n}
            scalars |= {f"metric_{i}": x for i, x in enumerate(rng.random(_SCALARS_A_ROW).tolist())}
            if n % _ROWS_AN_EVALUATION == 1:
                scalars |= {"eval_update": n - 1, "eval_return": rng.normal() - 1000}
            append_scalars(folder.scalars, scalars)
        shutil.copytree(folder.path, "run")
    published = (ROOT / "benchmarks/results/dmc.jsonl").read_text().splitlines()
    with Path("dmc.jsonl").open("w") as results:
        for n in range(size.runs):
            entry = json.loads(published[n % len(published)])
            entry["config"]["seed"] = n
            entry["scores"] = {slot: score + n for slot, score in entry["scores"].items()}
            print(json.dumps(entry | {"name": str(n), "run_id": str(n), "seed": n}), file=results)


def command(*words: object, status: int = 0) -> Job:
    def run() -> None:
        line = [*MULLZERO, *map(str, words)]
        ended = subprocess.run(line, input="", capture_output=True, text=True)
        assert ended.returncode == status, ended.stderr

    return run


def server(*words: str, ready: str) -> Job:
    """Started, and stopped once it says that it is `ready`."""

    def run() -> None:
        line = [*MULLZERO, *words, "--listen=127.0.0.1:0"]
        with subprocess.Popen(line, stdout=PIPE, stderr=STDOUT, text=True) as process:
            assert any(ready in said for said in process.stdout), f"{words[0]} did not start."
            process.terminate()

    return run


def commands(size: Size) -> Iterator[tuple[str, Job]]:
    """In an order in which each finds what it needs."""
    short = ["budget.env_steps=500", f"model.hidden_size={size.width}"]
    if size is SMALL:
        yield "`--help`", command("--help")
        yield "`train`, refusing a size", command("train", *PENDULUM, _ABSURD, status=2)
    yield "`config`", command("config", "pendulum" if size is SMALL else "run/config.yaml")
    yield "`train`, 500 steps", command("train", *PENDULUM, *short, "--run-dir=new")
    yield "`train`, resuming for 100 steps", command("train", "run/config.yaml", "--run-dir=run")
    yield "`status`", command("status", "run")
    yield "`eval`, 10 or 100 episodes", command("eval", "run", "--episodes", size.episodes)
    program = [sys.executable, "-c", "import mullzero; mullzero.load_agent('run')"]
    yield "`load_agent`, in a new process", partial(subprocess.run, program, check=True)
    yield "`export`", command("export", "run")
    yield "`export -o FILE.onnx`", command("export", "run", "-o", "agent.onnx")
    yield "`export --data`", command("export", "run", "--data", "data")
    yield "`report` of a run", command("report", "run")
    yield "`report` of results", command("report", "dmc.jsonl")
    yield "`plot` of a run", command("plot", "run")
    yield "`plot` of results", command("plot", "dmc.jsonl", "--overwrite")
    yield "`watch`, starting", server("watch", "run", ready="TensorBoard is at")
    yield "`serve agent`, starting", server("serve", "agent", "run", ready="Serving")
    sweep = [*PENDULUM, short[0], "--seeds", size.jobs, "--episodes=2", "--out=sweep"]
    yield "`sweep`, 1 or 3 runs of 500 steps", command("sweep", *sweep)
    moving = ["--side=second", "--simulations", size.simulations]
    yield (
        "`play`, a move of 16 or 5,000 simulations",
        command("play", "connect-four", *moving),
    )


def calls(size: Size) -> Iterator[tuple[str, Job]]:
    """Each is timed after a first call, so without imports."""
    agent = mullzero.load_agent("run")
    observations = np.random.default_rng(0).uniform(-1, 1, (size.observations, 3))
    yield "`load_agent`", partial(mullzero.load_agent, "run")
    yield "`act`, 1 or 256 observations", partial(agent.act, observations)
    yield "`evaluate`, 1 episode", partial(mullzero.evaluate, "run", episodes=1)
    yield "`explain`", partial(agent.explain, observations[0])


def timed(job: Job, repeats: int = 1) -> tuple[float, float]:
    """Wall seconds and CPU seconds, with those of children but not of a sweep's services."""

    def clocks() -> np.ndarray:
        children = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        return np.array([time.perf_counter(), time.process_time() + children])

    start = clocks()
    for _ in range(repeats):
        job()
    wall, cpu = (clocks() - start) / repeats
    return wall, cpu


def profile(folder: Path) -> dict[str, list[tuple[float, float]]]:
    os.chdir(folder)
    # These fill the caches of compiled code.
    command("train", *PENDULUM, "budget.env_steps=420", "--run-dir=first")()
    command("play", "connect-four", "--side=second", "--simulations=100")()
    times: dict[str, list[tuple[float, float]]] = {}
    for name, size in (("small", SMALL), ("large", LARGE)):
        (folder / name).mkdir()
        os.chdir(folder / name)
        prepare(size)
        for label, job in commands(size):
            times.setdefault(label, []).append(timed(job))
        for label, job in calls(size):
            job()
            times.setdefault(label, []).append(timed(job, repeats=3))
    return times


def measure() -> list[dict]:
    with tempfile.TemporaryDirectory() as scratch:
        times = profile(Path(scratch))
    return [
        row(f"{label.replace('`', '')}: {size}", 1000 * wall, "ms")
        for label, both in times.items()
        for size, (wall, _) in zip(("small", "large"), both, strict=False)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="a new one, for the inputs")
    with tempfile.TemporaryDirectory() as scratch:
        (folder := parser.parse_args().keep or Path(scratch)).mkdir(exist_ok=True)
        times = profile(folder.resolve())
    print("| Seconds | Small: wall | CPU | Large: wall | CPU |\n|---|---:|---:|---:|---:|")
    for label, both in times.items():
        cells = [f"{seconds:.2g}" for pair in both for seconds in pair]
        print(f"| {label} |", " | ".join([*cells, "", ""][:4]), "|")


if __name__ == "__main__":
    main()
