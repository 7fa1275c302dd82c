"""A run in one process, with the guards that the services have: a watchdog, and restarts."""

import logging
import os
import socket
import time
from contextlib import ExitStack, closing, suppress

import torch

from mullzero.base.files import write_atomically
from mullzero.config import Config
from mullzero.errors import MullZeroError, UsageError
from mullzero.rpc.status import STRIDE_STEPS
from mullzero.runs.crashes import Crashes, cause_of, is_worth_a_restart
from mullzero.runs.folder import RunFolder
from mullzero.services.param_server.run import Run
from mullzero.spec import EnvSpec
from mullzero.speedups.interpreted import load_kernels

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
        single = _SingleProcess(run, describer, progress, interrupts, callbacks)
        single.show("", 0)
        with single.watchdog:
            load_kernels()  # A first start compiles, and that is no stall.
            single.keep_running()


class _SingleProcess:
    def __init__(
        self,
        run: Run,
        describer: EnvDescriber,
        progress: Progress,
        interrupts: Interrupts,
        callbacks: Callbacks,
    ) -> None:
        self._run, self._instance, self._progress = run, describer.instance, progress
        self._interrupts, self._callbacks = interrupts, callbacks
        self._limits = run.record.config.watchdog
        self._metrics: dict[str, float] = {}
        self.watchdog = Watchdog(
            self._limits.stall_seconds, self.show, may_exit=describer.may_exit, before_exit=run.fail
        )

    def keep_running(self) -> None:
        """After a crash all the workers start again from what is stored, as when a run resumes."""
        record = self._run.record
        crashes = Crashes(reached=record.env_steps + record.updates)
        while not (self._run.outcome or self._interrupts.happened):
            started_at = time.monotonic()
            try:
                self._take_turns()
            except (Exception, SystemExit) as error:
                crashes.add(record.env_steps + record.updates, time.monotonic() - started_at)
                if crashes.in_a_row > self._limits.max_restarts or not is_worth_a_restart(error):
                    if isinstance(error, SystemExit):
                        raise MullZeroError(cause_of(error)) from error
                    raise
                log.warning("Restarting. %s", cause_of(error).splitlines()[0])
                with suppress(MullZeroError):
                    self.watchdog.watch("Closing the environment", self._instance.discard)

    def show(self, work: str, seconds: float) -> None:
        """On the watchdog's thread, so that it goes on through long work."""
        status = self._run.status(self._metrics.get("train_return"))
        status.workers.add(
            role="all", host=socket.gethostname(), pid=os.getpid(), metrics=self._metrics
        )
        status.verdict = "The services take turns in one process."
        if work:
            long = f", and has been at one piece for {seconds:.0f} s" * (seconds >= _LONG_SECONDS)
            status.verdict = f"{work} is at work{long}."
        with suppress(MullZeroError):  # Whoever has state to store tells of a full disk.
            write_atomically(self._run.folder.status, status.SerializeToString())
        if work or status.env_steps:
            self._progress.show(status)

    def _take_turns(self) -> None:
        run, record, callbacks = self._run, self._run.record, self._callbacks
        with Turns(run, self._instance, self.watchdog) as turns:
            reported_at = time.monotonic()
            while not (run.outcome or self._interrupts.happened):
                strides = record.env_steps // STRIDE_STEPS
                turns.take_turn(self._interrupts)
                callbacks.tell_evaluations()
                if is_due := time.monotonic() - reported_at >= _REPORT_SECONDS:
                    reported_at, self._metrics = time.monotonic(), turns.metrics()
                    run.log(self._metrics)
                if callbacks and (is_due or record.env_steps // STRIDE_STEPS > strides):
                    callbacks.tell_progress(record.env_steps, record.updates, turns.metrics())
            turns.finish()
