"""Puts runs through random kills, pauses, partitions and lost disks, and checks what they stored.

    PYTHONPATH=benchmarks python -m soak [SEED ...] [--faults N] [--jobs N] [--out FILE]

For Linux. All is on loopback, and partitions are made by proxies that the soak starts. The folder
of a run that fails is kept.
"""

import argparse
import asyncio
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from mullzero.base.machine import limit_threads
from soak.network import Network
from soak.plan import SETTINGS, Plan
from soak.trial import Trial


async def run_trial(plan: Plan, subnets: asyncio.Queue[str], out: Path) -> dict[str, Any]:
    network = Network(plan.hosts, subnet := await subnets.get())
    folder = Path(tempfile.mkdtemp(prefix=f"mullzero-soak-{plan.seed}-"))
    async with network.serving():
        result = await Trial(plan, folder, network).run()
    subnets.put_nowait(subnet)
    print(line := json.dumps(result), flush=True)
    with out.open("a") as lines:
        print(line, file=lines)
    if result["problems"]:
        print(f"Seed {plan.seed} has failed. Its logs and disks are in {folder}", file=sys.stderr)
    else:
        shutil.rmtree(folder)
    return result


async def run_trials(plans: list[Plan], jobs: int, out: Path) -> list[dict[str, Any]]:
    subnets = asyncio.Queue[str]()
    for job in range(jobs):  # Each has its own, and so has another soak on this machine.
        subnets.put_nowait(f"127.{1 + os.getpid() % 250}.{job}")
    return await asyncio.gather(*(run_trial(plan, subnets, out) for plan in plans))


def main() -> None:
    parser = argparse.ArgumentParser(
        "soak", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    every = f"default: 0 to {SETTINGS - 1}, one for each scheme and choice of options"
    parser.add_argument("seeds", nargs="*", type=int, default=range(SETTINGS), help=every)
    parser.add_argument("--faults", type=int, default=60, help="for each run; default: 60")
    parser.add_argument("--jobs", type=int, default=4, help="runs at a time; default: 4")
    parser.add_argument("--out", type=Path, default=os.devnull, help="gets a line for each run")
    arguments = parser.parse_args()
    if arguments.faults < 0 or not 0 < arguments.jobs <= 256:
        parser.error("Give --faults of 0 or more, and --jobs of 1 to 256.")
    # For the process that forks the services, which loads its libraries before their command runs.
    limit_threads(1)
    os.environ.update(GRPC_VERBOSITY="NONE", GRPC_ENABLE_FORK_SUPPORT="0")
    plans = [Plan(seed, arguments.faults) for seed in arguments.seeds]
    results = asyncio.run(run_trials(plans, arguments.jobs, arguments.out))
    faults = sum(sum(result["faults"].values()) for result in results)
    failed = [result["seed"] for result in results if result["problems"]]
    print(f"{len(results)} runs met {faults:,} faults. Seeds that failed: {failed or 'none'}.")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
