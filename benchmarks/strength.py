"""A run's strength against its simulations, which `scripts/publish` draws for the README.

    python benchmarks/strength.py RUN NAME [--simulations 0 16 100 600] [--label TEXT]

It writes benchmarks/results/NAME.strength.json. A game's strength is its share of the points
against OpenSpiel's MCTS bot, and a task's is its return and `is_success`. Every count plays the
same fresh episodes. Runs of one environment share a panel, under their labels.
"""

import argparse
import json
import subprocess
import time
from pathlib import Path
from typing import Any

from rig import MULLZERO

from mullzero.runs.stored_agent import StoredAgent

RESULTS = Path(__file__).parent / "results"


def strength(run: str, simulations: int, episodes: int, opponent: str | None) -> dict[str, Any]:
    words = ["eval", run, f"--simulations={simulations}", f"--episodes={episodes}", "--json"]
    words += [f"--opponent={opponent}"] if opponent else []
    start = time.monotonic()
    report = json.loads(subprocess.check_output([*MULLZERO, *words]))
    return {
        "simulations": simulations,
        "mean_return": report["mean_return"],
        "confidence_interval": report["confidence_interval"],
        "points": report.get("match", {}).get("points"),
        "is_success": report["info"].get("is_success"),
        "seconds": round(time.monotonic() - start, 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("name")
    parser.add_argument("--simulations", type=int, nargs="+", default=[0, 16, 100, 600])
    parser.add_argument("--episodes", type=int, default=200)
    parser.add_argument("--opponent", default="mcts:1000", help="in a game")
    parser.add_argument("--label", help="of its line; default: its search.model and its steps")
    arguments = parser.parse_args()
    stored = StoredAgent.find(arguments.run)
    config, opponent = stored.config, arguments.opponent if stored.spec.is_game else None
    measured = []
    for simulations in sorted(arguments.simulations):
        measured.append(strength(arguments.run, simulations, arguments.episodes, opponent))
        print(measured[-1], flush=True)
    result = {
        "env": config.env.id,
        "kwargs": config.env.kwargs,
        "label": arguments.label or f"{config.search.model}, {config.budget.env_steps:,} steps",
        "episodes": arguments.episodes,
        "opponent": opponent,
        "measured": measured,
    }
    (RESULTS / f"{arguments.name}.strength.json").write_text(json.dumps(result, indent=2) + "\n")


if __name__ == "__main__":
    main()
