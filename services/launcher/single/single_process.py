"""A run in one process, with the guards that the services have: a watchdog, and restarts."""

import logging
import os
import time
from contextlib import ExitStack, closing, suppress
from functools import partial

import torch

from mullzero import speedups
from mullzero.base.files import write_atomically
from mullzero.config import Config
from mullzero.errors import MullZeroError, UsageError
from mullzero.rpc.status import STRIDE_STEPS, this_process
from mullzero.runs.crashes import Crashes, cause_of, is_worth_a_restart
from mullzero.runs.folder import RunFolder
from mullzero.services.param_server.run import Run
from mullzero.spec import EnvSpec

from ..callbacks import Callbacks
from ..describer import EnvDescriber
from ..interrupts import Interrupts
from ..progress import Progress
from ..watchdog import Watchdog
from .turns import Turns

log = logging.getLogger(__name__)

_REPORT_SECONDS = 1.0
_LONG_SECONDS = 3.0


def check_turns(config: Config) -> None:
    """Refuse the settings that are about doing things at the same time."""
    concurrent = {
        "pace.scheme=free": config.pace.scheme == "free",
        "learner.async_gradients": config.learner.async_gradients,
        f"learner.replicas={config.learner.replicas}": config.learner.replicas > 1,
    }
    if names := " or ".join(name for name, is_set in concurrent.items() if is_set):
        raise UsageError(
            f"--single-process does one thing at a time, so it cannot do {names}. Drop either."
        )


def run_in_turn(
    config: Config,
    spec: EnvSpec,
    folder: RunFolder,
    describer: EnvDescriber,
    progress: Progress,
    interrupts: Interrupts,
    callbacks: Callbacks,
) -> None:
    with ExitStack() as opened:
        if "OMP_NUM_THREADS" not in os.environ:  # or the sums would round by the core count
            opened.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        run = opened.enter_context(closing(Run(config, spec, folder)))
        opened.callback(folder.status.unlink, missing_ok=True)
        metrics: dict[str, float] = {}
        (show := partial(_show, run, progress, metrics))("", 0)
        limits, record = config.watchdog, run.record
        watchdog = Watchdog(
            limits.stall_seconds, show, may_exit=describer.may_exit, before_exit=run.fail
        )
        opened.enter_context(watchdog)
        speedups.preload()  # A first start compiles, and that is no stall.
        crashes = Crashes(reached=record.env_steps + record.updates)
        # After a crash all the workers start again from what is stored, as when a run resumes.
        while not (run.outcome or interrupts.happened):
            try:
                with Turns(run, describer.instance, watchdog) as turns:
                    _take_turns(turns, interrupts, callbacks, metrics)
            except (Exception, SystemExit) as error:
                crashes.add(record.env_steps + record.updates)
                if crashes.in_a_row > limits.max_restarts or not is_worth_a_restart(error):
                    if isinstance(error, SystemExit):
                        raise MullZeroError(cause_of(error)) from error
                    raise
                log.warning("Restarting. %s", cause_of(error).splitlines()[0])
                with suppress(MullZeroError):
                    watchdog.watch("Closing the environment", describer.instance.discard)


def _take_turns(
    turns: Turns, interrupts: Interrupts, callbacks: Callbacks, shown: dict[str, float]
) -> None:
    run, record, reported_at = turns.run, turns.run.record, time.monotonic()
    while not (run.outcome or interrupts.happened):
        strides = record.env_steps // STRIDE_STEPS
        turns.take_turn(interrupts)
        callbacks.tell_evaluations()
        if is_due := time.monotonic() - reported_at >= _REPORT_SECONDS:
            reported_at = time.monotonic()
            shown.update(metrics := turns.metrics())
            run.log(metrics)
        if callbacks and (is_due or record.env_steps // STRIDE_STEPS > strides):
            callbacks.tell_progress(record.env_steps, record.updates, turns.metrics())
    turns.finish()


def _show(
    run: Run, progress: Progress, metrics: dict[str, float], work: str, seconds: float
) -> None:
    """On the watchdog's thread, so that it goes on through long work."""
    status = run.status(metrics.get("train_return"))
    status.workers.append(this_process("all"))
    status.workers[0].metrics.update(metrics.copy())
    status.verdict = "The services take turns in one process."
    if work:
        long = f", and has been at one piece for {seconds:.0f} s" * (seconds >= _LONG_SECONDS)
        status.verdict = f"{work} is at work{long}."
    with suppress(MullZeroError):  # Whoever has state to store tells of a full disk.
        write_atomically(run.folder.status, status.SerializeToString())
    if work or status.env_steps:
        progress.show(status)
