"""Runs the speed benchmarks one after another, each in a process of its own.

    python benchmarks/run.py [NAME ...] [--device cuda] [--json]

All of them take about 20 minutes. Let nothing else use the machine meanwhile.
"""

import argparse
import importlib
import json
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

from mullzero.base.machine import keep_freed_memory

ON_ONE_CORE = ("tree", "networks", "update", "reanalysis", "pairs", "rules")
ON_ALL_CORES = (
    "precision",
    "replay",
    "scaling",
    "weights",
    "first_run",
    "stages",
    "commands",
    "full_size",
    "compose_scaling",
)
ON_ANY_DEVICE = ("networks", "reanalysis", "precision")


def measure(name: str, device: str) -> list[dict]:
    """Each row has a name, a value, a unit, and the project's mark for it or None."""
    if name in ON_ONE_CORE and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    keep_freed_memory()  # as every service does
    from mullzero.base.devices import resolve_device  # torch sizes its threads as it loads

    where = [resolve_device(device)] if name in ON_ANY_DEVICE else []
    return importlib.import_module(name).measure(*where)


def main() -> None:
    names = [*ON_ONE_CORE, *ON_ALL_CORES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=names, help=", ".join(names))
    parser.add_argument("--device", default="cpu", help=f"for {', '.join(ON_ANY_DEVICE)}")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(names):
        parser.error(f"There is no benchmark {min(unknown)}. Choose from {', '.join(names)}.")
    rows = []
    for name in arguments.names:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            rows += (measured := process.submit(measure, name, arguments.device).result())
        for row in () if arguments.json else measured:
            mark = f"  (mark: {row['mark']})" if row["mark"] else ""
            print(f"{row['name']:<56}{row['value']:9.2f} {row['unit']}{mark}", flush=True)
    if arguments.json:
        print(json.dumps(rows, indent=2, default=float))


if __name__ == "__main__":
    main()
