"""A run's strength against its simulations, which `scripts/publish` draws for the README.

    python benchmarks/strength.py RUN NAME [--simulations 0 16 100 600] [--label TEXT]

It writes benchmarks/results/NAME.strength.json. A game's strength is its share of the points
against OpenSpiel's MCTS bot, and a task's is its return and `is_success`. Every count plays the
same fresh episodes. Runs of one environment share a panel, under their labels.
"""

import argparse
import json
import subprocess
from pathlib import Path
from typing import Any

from rig import MULLZERO

from mullzero.runs.stored_agent import StoredAgent

RESULTS = Path(__file__).parent / "results"


def strength(simulations: str, report: dict[str, Any]) -> dict[str, Any]:
    return {
        "simulations": int(simulations),
        "mean_return": report["mean_return"],
        "confidence_interval": report["confidence_interval"],
        "differences": report["differences"],
        "points": report.get("match", {}).get("points"),
        "is_success": report["info"].get("is_success"),
        "seconds": round(report["seconds"], 1),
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
    if len(set(arguments.simulations)) < 2:
        parser.error("--simulations needs two counts or more")
    stored = StoredAgent.find(arguments.run)
    config, opponent = stored.config, arguments.opponent if stored.spec.is_game else None
    counts = ",".join(map(str, arguments.simulations))
    words = ["eval", arguments.run, f"--simulations={counts}", f"--episodes={arguments.episodes}"]
    words += [f"--opponent={opponent}"] if opponent else []
    report = json.loads(subprocess.check_output([*MULLZERO, *words, "--json"]))
    measured = [strength(*each) for each in report["by_simulations"].items()]
    print(*measured, sep="\n")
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
