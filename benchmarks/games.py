"""What the default agent learns of games, through the services.

    python benchmarks/games.py tic_tac_toe [SOURCE] [--seeds 5]
    python benchmarks/games.py connect_four STEPS [key=value ...]
    python benchmarks/games.py reanalyzers

At tic-tac-toe the best weights meet every line of play, as either side. At Connect Four they play
matches of 200 fresh games.
"""

import argparse
import json
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyspiel
from minimax import worth
from rig import MULLZERO

import mullzero

OPPONENTS = ("random", "mcts:100", "mcts:1000")


@contextmanager
def trained(*words: str) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        start = time.monotonic()
        command = [*MULLZERO, "train", *words, "--run-dir", folder]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        print(f"{' '.join(words)}: {time.monotonic() - start:.0f} s", flush=True)
        yield folder


def as_pettingzoo_shows(state: Any) -> dict[str, Any]:
    board = np.array([list(row) for row in str(state).split()])
    marks = "ox" if state.current_player() else "xo"
    planes = np.stack([board == mark for mark in marks], -1).astype(np.int8)
    return {"observation": planes, "action_mask": np.array(state.legal_actions_mask(), np.int8)}


def worst_outcomes(folder: str, source: str) -> list[float]:
    agent, start = mullzero.load_agent(folder), pyspiel.load_game("tic_tac_toe").new_initial_state()
    show = as_pettingzoo_shows if source.startswith("pettingzoo/") else lambda state: state
    return [worth(start, side, lambda state: agent.act(show(state))) for side in (0, 1)]


def tic_tac_toe(arguments: argparse.Namespace) -> None:
    for seed in range(arguments.seeds):
        with trained(arguments.source, f"seed={seed}") as folder:
            print("  its worst outcome as each side:", worst_outcomes(folder, arguments.source))


def connect_four(arguments: argparse.Namespace) -> None:
    budget = f"budget.env_steps={arguments.steps}"
    with trained("openspiel/connect_four", budget, *arguments.overrides) as folder:
        for opponent in OPPONENTS:
            words = "eval", folder, "--opponent", opponent, "--episodes", "200", "--json"
            print(" ", json.loads(subprocess.check_output([*MULLZERO, *words]))["match"])


def reanalyzers(_: argparse.Namespace) -> None:
    """Every position of every batch is searched, so that reanalysis is what limits the run."""
    words = "openspiel/connect_four", "budget.env_steps=3000", "reanalyzer.reuse=false"
    for replicas in (1, 2, 1, 2):
        with trained(*words, f"reanalyzer.replicas={replicas}") as folder:
            rows = map(json.loads, Path(folder, "scalars.jsonl").read_text().splitlines())
            points = [(row["seconds"], row["updates"]) for row in rows if row.get("updates")]
            print(f"  {np.polyfit(*np.transpose(points), 1)[0]:.1f} updates a second")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    games = parser.add_subparsers(required=True)
    small, large = games.add_parser("tic_tac_toe"), games.add_parser("connect_four")
    small.add_argument("source", nargs="?", default="openspiel/tic_tac_toe")
    small.add_argument("--seeds", type=int, default=5)
    small.set_defaults(measure=tic_tac_toe)
    large.add_argument("steps", type=int)
    large.add_argument("overrides", nargs="*")
    large.set_defaults(measure=connect_four)
    games.add_parser("reanalyzers").set_defaults(measure=reanalyzers)
    arguments = parser.parse_args()
    arguments.measure(arguments)


if __name__ == "__main__":
    main()
