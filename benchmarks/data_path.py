"""Updates a second of `atari` through the real services, with networks that cost nothing.

    python benchmarks/data_path.py YARDSTICK [GAME ...]

It is what an endlessly fast GPU would wait for. YARDSTICK is a commit, or the path of a checkout.
Actors play the real game at the preset's pace, on top of 50,000 stored steps. A last run also has
the cores gather every stack of frames, which is otherwise the device's work.
"""

import argparse
import os
import shutil
import socket
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, build_opener

import numpy as np
import psutil
from prometheus_client.parser import text_string_to_metric_families
from rig import ROOT, checkout, filled_run, running

STORED_STEPS = 50_000
CYCLE = 200
"""Updates between the reanalyzers' weights. Reuse rises within each, so only whole ones count."""
LEAST_SECONDS = 15
WORKERS = ("replay", "learner", "reanalyzer", "actor", "evaluator")

Metrics = dict[str, float]


def measure(source: Path, game: str, *, gathers: bool) -> Metrics:
    """For the code in the checkout at `source`."""
    own = ["env", f"PYTHONPATH={source}/src:{source}/benchmarks", sys.executable, "-P", __file__]
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        folder, ports = Path(scratch, "run"), {role: _free_port() for role in ("", *WORKERS)}
        assert psutil.Popen([*own, "--fill", game, folder]).wait() == 0

        def serve(role: str, *words: object) -> psutil.Popen:
            metrics = f"--metrics-listen=127.0.0.1:{ports[role]}"
            command = ["--serve", int(gathers), role or "param_server", *words, metrics]
            return stack.enter_context(running([*own, *command, "--run-dir", folder]))

        processes = {"": serve("", folder / "config.yaml")}
        _wait(processes, (folder / "address").exists)
        joining = ("--join", (folder / "address").read_text(), "--token-file", folder / "token")
        processes |= {role: serve(role, *joining, "--threads=1") for role in WORKERS}

        def after(updates: float) -> Metrics:
            _wait(processes, lambda: _scrape(ports["learner"]).get("updates", 0) >= updates)
            now, (server, replay, learner) = time.monotonic(), map(_scrape, [*ports.values()][:3])
            return {
                "seconds": now,
                "updates": learner["updates"],
                "frames": learner.get("frames_received_total", 0),
                "MB out of replay": replay["sent_bytes_total"] / 1e6,
                "MB into replay": replay["received_bytes_total"] / 1e6,
                "MB into the learner": learner["received_bytes_total"] / 1e6,
                "MB of weights": (server["sent_bytes_total"] + server["received_bytes_total"])
                / 1e6,
            } | {f"ms in {r}": 1000 * sum(processes[r].cpu_times()[:2]) for r in WORKERS[:4]}

        cold, start = {"frames": 0.0}, after(CYCLE)
        while start["frames"] - cold["frames"] > 5 * CYCLE:
            cold, start = start, after(start["updates"] + CYCLE)
        end = start
        while end["seconds"] - start["seconds"] < LEAST_SECONDS:
            end = after(
                start["updates"] + CYCLE * (1 + (end["updates"] - start["updates"]) // CYCLE)
            )
    updates = end.pop("updates") - start["updates"]
    each = {name: (end[name] - start[name]) / updates for name in end}
    return {"updates a second": 1 / each.pop("seconds")} | each


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as holder:
        return int(holder.getsockname()[1])


def _wait(processes: dict[str, psutil.Popen], condition: Callable[[], bool]) -> None:
    while not condition():
        assert all(each.poll() is None for each in processes.values()), "A service has ended."
        time.sleep(0.25)


def _scrape(port: int) -> Metrics:
    try:
        text = build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}").read().decode()
    except OSError:  # it has yet to start
        return {}
    families = text_string_to_metric_families(text)
    return {s.name.removeprefix("mullzero_"): s.value for each in families for s in each.samples}


def fill(game: str, folder: str) -> None:
    from mullzero.config import load_config

    on_cpu = [f"{role}.device=cpu" for role in WORKERS[1:]]
    config = load_config(
        "atari", [f"env.id={game}", f"budget.warmup_steps={STORED_STEPS}", *on_cpu]
    )
    with filled_run(config, STORED_STEPS) as (filled, replay):
        replay.close()
        shutil.copytree(filled.path, folder)


def remove_networks(*, gathers: bool) -> None:
    import torch

    from mullzero.planner.planner import Plan, Planner
    from mullzero.training import Assessment, Trainer
    from mullzero.training.staging import Staging, batch_arrays

    cpu, errors, stagings = torch.device("cpu"), np.random.default_rng(0), []

    def values(planner: Any, inputs: Any, rng: np.random.Generator) -> Any:
        if gathers and len(inputs) and not isinstance(inputs, np.ndarray):
            inputs.tensors()
        return np.zeros(len(inputs), np.float32)

    def plan(planner: Any, inputs: Any, legal: Any, rng: np.random.Generator, **_: Any) -> Any:
        count, width, value = len(inputs), planner._spec.action_size, values(planner, inputs, rng)
        return Plan(
            action=rng.integers(width, size=count),
            policy=np.full((count, width), 1 / width, np.float32),
            candidates=np.empty((count, width, 0), np.float32),
            **dict.fromkeys(("root_value", "network_value", "improved_value"), value),
        )

    def update(trainer: Any, frames: Any, targets: Any, weight: Any) -> Any:
        if gathers:
            arrays = batch_arrays(frames, targets, weight)
            stagings[:] = stagings or [Staging(arrays, cpu)]
            stagings[0].upload(arrays)
        trainer._schedule.advance()
        return Assessment(priorities=errors.random(len(weight), np.float32), metrics={}), {}

    for kind, stand_in in ((Planner, values), (Planner, plan), (Trainer, update)):
        setattr(kind, stand_in.__name__, stand_in)


def main() -> None:
    match sys.argv[1:]:
        case ["--fill", game, folder]:
            return fill(game, folder)
        case ["--serve", gathers, role, *words]:
            from mullzero import cli

            if role not in ("param_server", "replay"):
                remove_networks(gathers=gathers == "1")
            sys.argv[1:] = ["serve", role, *words]
            return cli.main()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("yardstick")
    parser.add_argument("games", nargs="*", default=["Pong", "MsPacman"])
    arguments = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    with checkout(arguments.yardstick) as old:
        for game in arguments.games:
            runs = {
                arguments.yardstick: measure(old, game, gathers=False),
                "this": measure(ROOT, game, gathers=False),
                "this, gathering": measure(ROOT, game, gathers=True),
            }
            print(f"{game + ', each update':<24}", *(f"{name:>16}" for name in runs))
            for name in runs["this"]:
                print(f"{name:<24}", *(f"{run[name]:16.2f}" for run in runs.values()), flush=True)
    return None


if __name__ == "__main__":
    main()
