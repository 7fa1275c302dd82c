"""Checks this host's GPU against its CPU, and then times it. With --device cpu, at small sizes."""

import argparse
import sys
from functools import partial
from pathlib import Path

from gpu import host, networks, search, services, throughput, timings, updates
from gpu.cases import CASES
from gpu.report import Part, Report
from gpu.runner import run_parts

FOR_EACH_CASE = {
    "networks": networks.compare_networks,
    "updates": updates.compare_updates,
    "bfloat16": updates.train_in_bfloat16,
    "search": search.replay_searches,
}
PARTS: dict[str, Part] = {
    "host": host.describe_host,
    "search-kernels": search.compare_kernels,
    **{
        f"{name}-{case}": partial(part, case)
        for name, part in FOR_EACH_CASE.items()
        for case in CASES
    },
    "graphs-eviction": search.evict_graphs,
    "graphs-fallback": search.fall_back,
    "services": services.solve_cartpole,
    **{f"train-{case}": partial(throughput.train_for_a_minute, case) for case in throughput.GOALS},
    **{
        f"timings-{case}": partial(timings.time_services, case)
        for case in ("dmc", "atari", "cartpole")
    },
    "timings-mctx": search.time_beside_mctx,
}


def main() -> None:
    parser = argparse.ArgumentParser("check-gpu", description=__doc__)
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help="only the parts whose names start like this"
    )
    parser.add_argument("--out", type=Path, required=True, help="a folder for the report and logs")
    parser.add_argument("--device", default="cuda", help="cuda, cuda:N or cpu; default: cuda")
    arguments = parser.parse_args()
    starts = tuple(arguments.parts or [""])
    for start in starts:
        if not any(name.startswith(start) for name in PARTS):
            parser.error(f"No part starts with {start}. Choose from {', '.join(PARTS)}.")
    try:
        report = Report(arguments.out)
    except OSError as error:
        parser.error(f"--out needs a folder that can be written to: {error}")
    chosen = {name: part for name, part in PARTS.items() if name.startswith(starts)}
    if arguments.device == "cpu" and not arguments.parts:
        chosen.pop("train-dmc", None)  # It would run the same code as train-atari.
    run_parts(chosen, arguments.device, report)
    sys.exit(0 if report.conclude() else 1)


if __name__ == "__main__":
    main()
