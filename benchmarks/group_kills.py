"""Does a run resume after `train` is killed with its whole process group, at a random moment?"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path
from sqlite3 import connect

import psutil

MULLZERO = (sys.executable, "-m", "mullzero")
GROUP_STEPS, GROUP_UPDATES = 1600, 300
GROUP_RUN = (
    *("cartpole", f"budget.env_steps={GROUP_STEPS}", "budget.target_return=null"),
    *("learner.batch_size=16", "evaluator.episodes=2", "learner.checkpoint_seconds=0.5"),
)


def train(folder: Path, kill_at: float = float("inf")) -> tuple[int, float]:
    """The exit status and CPU seconds. The kill goes by those, which other load does not shift."""
    command, used = [*MULLZERO, "train", *GROUP_RUN, "--run-dir", str(folder)], 0.0
    with folder.with_suffix(".log").open("ab") as log:
        process = psutil.Popen(command, stdout=log, stderr=log, start_new_session=True)
    try:
        while process.poll() is None and used < kill_at:
            time.sleep(0.1)
            with suppress(psutil.NoSuchProcess):
                used = sum(sum(each.cpu_times()[:4]) for each in (process, *process.children()))
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    return process.wait(), used


def stored_steps(folder: Path) -> int:
    with suppress(Exception), closing(connect(folder / "replay/steps.sqlite")) as journal:
        return journal.execute("SELECT count(*) FROM steps").fetchone()[0]
    return 0  # killed before replay had made its tables


def survive_group_kills(folder: Path, count: int, seed: int) -> bool:
    rng, (_, whole), finished = random.Random(seed), train(folder / "undisturbed"), 0
    for trial in range(1, count + 1):
        code = 0
        while code != -signal.SIGKILL:  # a run may end before its moment
            run = Path(tempfile.mkdtemp(prefix=f"{trial}-", dir=folder))
            code, used = train(run, rng.uniform(0, whole))
        checkpoints = sorted(run.glob("learner/checkpoint-*"))
        saved = int(checkpoints[-1].stem.rpartition("-")[2]) if checkpoints else 0
        code, _ = train(run)
        summary = json.loads((run / "summary.json").read_text()) if code == 0 else {}
        counts = summary.get("env_steps"), stored_steps(run), summary.get("updates")
        finished += counts == (GROUP_STEPS, GROUP_STEPS, GROUP_UPDATES)
        print(f"{trial:3} killed at {used / whole:4.0%}, update {saved:3}: exit {code}, {counts}")
    print(f"{finished} of {count} runs finished with exact counts.")
    return finished == count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=20, help="default: 20 runs")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    folder = Path(tempfile.mkdtemp(prefix="mullzero-kills-"))
    print(f"Runs and logs are in {folder}")
    sys.exit(not survive_group_kills(folder, arguments.count, arguments.seed))


if __name__ == "__main__":
    main()
