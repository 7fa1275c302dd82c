"""One tracker's process. It reads an order, and later a summary, each on a line of its input.

Each line of its output is a level and a message for the user.
"""

import logging
import os
import shutil
import signal
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from mullzero.redaction import redact
from mullzero.runs.folder import RunFolder
from mullzero.runs.scalars import ScalarsTail, under
from mullzero.runs.summary import Summary

from .tracker import Order, Tracker

_SEND_SECONDS = 5.0
_RETRY_SECONDS = 20.0
_ROWS_AT_ONCE = 100


class Ending(threading.Event):
    """Set when the run is over. There is no summary if its process was killed."""

    summary: Summary | None = None

    def listen(self, patience: float) -> None:
        with suppress(ValueError):
            self.summary = Summary.model_validate_json(sys.stdin.readline())
        # The kernel then ends this process, wherever it hangs and though nobody may wait for it.
        signal.setitimer(signal.ITIMER_REAL, patience + 0.001)
        self.set()


def main() -> None:
    output = os.dup(1)
    os.dup2(2, 1)  # What the libraries print goes to the log.

    def tell(level: int, message: str) -> None:
        message = " ".join(redact(message).split())
        with suppress(OSError):
            os.write(output, f"{level} {message[:500]}\n".encode(errors="replace"))

    order, ending = Order.model_validate_json(sys.stdin.readline()), Ending()
    patience = order.config.tracking.wait_seconds
    threading.Thread(target=ending.listen, args=[patience], daemon=True).start()
    # That of a run which was just killed may still be sending.
    with FileLock(RunFolder(order.run_dir).logs / f".{order.tracker}.lock"):
        sys.exit(0 if _keep_trying(order, ending, tell) else 1)


def _keep_trying(order: Order, ending: Ending, tell: Callable[[int, str], None]) -> bool:
    """Whether all was sent. Nothing is lost meanwhile, since the folder keeps it."""
    is_down = False
    while True:
        is_last_try = ending.is_set()
        try:
            tracker = _connect(order)
            tell(logging.INFO, f"follows this run: {tracker.place}")
            _follow(tracker, RunFolder(order.run_dir), ending)
        except Exception as error:
            if not is_down:
                print(redact(traceback.format_exc()), file=sys.stderr, flush=True)
                tell(logging.WARNING, f"has failed, and will be tried again: {error}")
            is_down = True
        else:
            return True
        if is_last_try:
            return False
        ending.wait(_RETRY_SECONDS)


def _connect(order: Order) -> Tracker:
    if order.tracker == "wandb":
        from .to_wandb import WandbTracker

        return WandbTracker(order)
    from .to_mlflow import MlflowTracker

    return MlflowTracker(order)


def _follow(tracker: Tracker, folder: RunFolder, ending: Ending) -> None:
    tail, is_over = ScalarsTail(folder.scalars), False
    rows = tail.read()[tracker.rows :]
    while not is_over:
        is_over = ending.wait(_SEND_SECONDS)
        rows += tail.read()
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            tracker.add(rows[start : start + _ROWS_AT_ONCE])
        rows = []
    if not (summary := ending.summary):
        tracker.finish("interrupted", {}, None)
        return
    with tempfile.TemporaryDirectory() as scratch:
        agent = None
        if summary.eval_return is not None:
            agent = Path(scratch, "agent.safetensors")
            shutil.copy(folder.stored_weights("best"), agent)
        tracker.finish(summary.status, under("final", summary.scalars), agent)


if __name__ == "__main__":
    main()
