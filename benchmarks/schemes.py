"""Solves CartPole under each scheme, and prints what that took as a Markdown table.

python benchmarks/schemes.py [SCHEME ...] [--seed N]
"""

import argparse
import json
import re
import resource
import subprocess
import sys
import tempfile
import urllib.request
from contextlib import suppress
from pathlib import Path

from mullzero.runs.folder import RunFolder

_LONGER = "budget.env_steps=20_000"
_SEARCH = "search.simulations=8", "reanalyzer.ratio=1"  # whatever the budget
SCHEMES = {
    "paced": [_LONGER],
    # Actors outrun the learner, and must not be out of steps before it has learned anything.
    "free": ["pace.scheme=free", "budget.env_steps=1_000_400", "budget.updates_per_step=0.0049"],
    "rounds": [_LONGER, "pace.scheme=rounds"],
    "single": [_LONGER, "--single-process"],
    "gradients": [_LONGER, "learner.async_gradients=true", "reanalyzer.replicas=2"],
    "ranks": [_LONGER, "learner.replicas=2", "learner.device=cpu"],  # or they need two GPUs
}

_SCRAPE_SECONDS = 1.0
_BYTES = re.compile(r"^mullzero_(?:sent|received|rank)_bytes_total\{.*\} (\S+)$", re.MULTILINE)
_SERVERS = ("param_server", "replay", "learner")
_WITHOUT_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def bytes_by_server(folder: RunFolder) -> dict[str, float]:
    """Every message has one of the servers at one end, which counts it."""
    counts = {}
    with suppress(OSError):  # the run is starting or ending
        for group in json.loads(folder.discovery.read_text()):
            if (role := group["labels"]["job"]) in _SERVERS:
                with _WITHOUT_PROXY.open(f"http://{group['targets'][0]}", timeout=30) as page:
                    counts[role] = sum(map(float, _BYTES.findall(page.read().decode())))
    return counts


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(scheme: str, seed: int) -> list[str]:
    with tempfile.TemporaryDirectory() as scratch:
        folder, moved, cpu_before = RunFolder(Path(scratch)), {}, cpu_seconds()
        settings = f"seed={seed}", *_SEARCH, *SCHEMES[scheme]
        train = ["train", "cartpole", *settings, "--run-dir", scratch]
        with subprocess.Popen([sys.executable, "-m", "mullzero", *train], stdout=sys.stderr) as run:
            while run.returncode is None:
                moved |= bytes_by_server(folder)
                with suppress(subprocess.TimeoutExpired):
                    run.wait(_SCRAPE_SECONDS)
        summary = json.loads(folder.summary.read_text())
    figures = (
        summary["eval_return"] or 0,
        summary["env_steps"],
        summary["updates"],
        summary["wall_seconds"],
        cpu_seconds() - cpu_before,
        sum(moved.values()) / 1e6,
        moved.get("learner", 0) / 1e6,
    )
    return [scheme, summary["status"], *(f"{figure:,.0f}" for figure in figures)]


def print_row(cells: list[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("schemes", nargs="*", metavar="SCHEME", help=", ".join(SCHEMES))
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if unknown := set(arguments.schemes) - set(SCHEMES):
        parser.error(f"{', '.join(sorted(unknown))}: choose from {', '.join(SCHEMES)}")
    counts = ["Steps", "Updates", "Wall s", "CPU s", "MB moved", "MB at the learner"]
    print_row(titles := ["Scheme", "Ending", "Return", *counts])
    print_row(["---"] * len(titles))
    for scheme in arguments.schemes or SCHEMES:
        print_row(measure(scheme, arguments.seed))


if __name__ == "__main__":
    main()
