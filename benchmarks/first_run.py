"""`mullzero train cartpole` for the seeds 0 to 4, with the kernels already compiled."""

import statistics
import tempfile
from pathlib import Path

from learning import TASKS, train_and_score
from rig import row


def measure() -> list[dict]:
    with tempfile.TemporaryDirectory() as scratch:
        runs = [
            train_and_score(TASKS["cartpole"], seed, Path(scratch, str(seed))) for seed in range(5)
        ]
    return [
        row(
            "CartPole: median time", statistics.median(r["seconds"] for r in runs), "s at most", 45
        ),
        row("CartPole: peak memory", max(r["gigabytes"] for r in runs), "GB at most", 2.5),
    ]
