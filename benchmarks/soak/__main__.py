"""Puts runs through random kills, pauses, partitions and lost disks, and checks what they stored.

    PYTHONPATH=benchmarks python -m soak [SEED ...] [--faults N] [--jobs N] [--out FILE]

For Linux, with iproute2 and util-linux. Each run has namespaces of its own, so the machine's
network and processes are not touched. The folder of a run that fails is kept.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any

from mullzero.base.machine import thread_limits
from soak.plan import SETTINGS

_ISOLATED = ("unshare", "--map-root-user", "--net", "--pid", "--kill-child", "--mount-proc")
# The command sets the last two itself, but here gRPC is loaded before it.
_VARIABLES = thread_limits(1) | {"GRPC_VERBOSITY": "NONE", "GRPC_ENABLE_FORK_SUPPORT": "0"}


def run_trial(seed: int, faults: int) -> dict[str, Any]:
    folder = tempfile.mkdtemp(prefix=f"mullzero-soak-{seed}-")
    command = [*_ISOLATED, sys.executable, "-m", "soak.trial", str(seed), str(faults), folder]
    with Path(folder, "faults.log").open("w") as log:
        done = subprocess.run(
            command, env=os.environ | _VARIABLES, stdout=subprocess.PIPE, stderr=log
        )
    broken = {"seed": seed, "faults": {}, "problems": ["The soak itself has failed."]}
    result: dict[str, Any] = broken if done.returncode else json.loads(done.stdout)
    if result["problems"]:
        print(f"Seed {seed} has failed. Its logs and disks are in {folder}", file=sys.stderr)
    else:
        shutil.rmtree(folder)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(
        "soak", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    every = f"default: 0 to {SETTINGS - 1}, one for each scheme and choice of options"
    parser.add_argument("seeds", nargs="*", type=int, default=range(SETTINGS), help=every)
    parser.add_argument("--faults", type=int, default=50, help="for each run; default: 50")
    parser.add_argument("--jobs", type=int, default=4, help="runs at a time; default: 4")
    parser.add_argument("--out", type=Path, default=os.devnull, help="gets a line for each run")
    arguments = parser.parse_args()
    results = []
    with ThreadPoolExecutor(arguments.jobs) as jobs, arguments.out.open("a", buffering=1) as out:
        trials = [jobs.submit(run_trial, seed, arguments.faults) for seed in arguments.seeds]
        for trial in as_completed(trials):
            results.append(result := trial.result())
            for file in (sys.stdout, out):
                print(json.dumps(result), file=file, flush=True)
    faults = sum(sum(result["faults"].values()) for result in results)
    failed = sorted(result["seed"] for result in results if result["problems"])
    print(f"{len(results)} runs met {faults:,} faults. Seeds that failed: {failed or 'none'}.")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
