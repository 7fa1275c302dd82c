"""What `train` does: check, claim the folder, run, and say how it ended."""

import asyncio
import math
import shlex
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import uvloop

from mullzero.base.files import HANDOVER_SECONDS, own_folder
from mullzero.base.switches import speedups_are_on
from mullzero.config import Config
from mullzero.data.layout import Layout
from mullzero.errors import BusyError, FatalError, MullZeroError, UsageError
from mullzero.redaction import redact
from mullzero.rpc.status import merged_metrics
from mullzero.rpc.tls import check_tls
from mullzero.runs.code import named_parts, user_code
from mullzero.runs.command import Command
from mullzero.runs.folder import RunFolder
from mullzero.runs.in_store import check_store, restore_run
from mullzero.runs.record import Origin, RunRecord
from mullzero.runs.sizing import check_memory
from mullzero.runs.starting import start_data, start_weights
from mullzero.runs.stored_agent import drop_secrets
from mullzero.runs.summary import Summary
from mullzero.runs.tracking.processes import Trackers, check_trackers
from mullzero.spec import EnvSpec
from mullzero.v1.param_server_pb2 import WatchStatusResponse

from ..replay.sizing import ring_capacity
from .callbacks import Callbacks
from .describer import EnvDescriber
from .interrupts import Interrupts
from .last_upload import upload_the_rest
from .processes.fork_server import ForkServer
from .processes.supervisor import Supervisor, reserved_address
from .progress import Progress

_CLAIM_SECONDS = 1.0  # in which whoever came first has stored its record


def launch_command(
    command: Command,
    run_dir: Path | None,
    fork_server: ForkServer | None,
    *,
    quiet: bool = False,
    callbacks: Callbacks | None = None,
    may_exit: bool = False,
) -> tuple[Summary, RunFolder]:
    """Start or resume the run that a command means. Without a fork server, in this process."""
    with EnvDescriber(fork_server, may_exit=may_exit) as describer:
        config, folder = describer.find_run(command, run_dir)
        options: dict[str, Any] = {"describer": describer, "quiet": quiet, "callbacks": callbacks}
        while True:
            try:
                return launch(config, folder, command.origin, **options), folder
            except BusyError:  # A command with other settings may have taken the new folder first.
                taken, (config, folder) = folder, describer.find_run(command, run_dir)
                if folder == taken:
                    raise


def launch(
    config: Config,
    folder: RunFolder,
    origin: Origin | None = None,
    *,
    describer: EnvDescriber | None = None,
    quiet: bool = False,
    callbacks: Callbacks | None = None,
) -> Summary:
    """Start or resume a run, and see it to its end. A failure is raised.

    It runs as services if the `describer` has a fork server, and else in this process.
    """
    callbacks = Callbacks() if callbacks is None else callbacks

    def end(summary: Summary) -> Summary:
        trackers.end(summary)
        callbacks.tell_end(summary)
        return summary

    with ExitStack() as opened:
        describer = describer or opened.enter_context(EnvDescriber(None))
        for name in named_parts(config):
            describer.mind(name)
        describer.stall_seconds = config.watchdog.stall_seconds
        folder.require_no_strangers()
        spec = describer.describe_run(config)
        check_run(config, spec, folder, single_process=describer.fork_server is None)
        opened.callback(own_folder(folder.path, patience=_CLAIM_SECONDS).release)
        # Services that were started by hand hold only their own folders.
        own_folder(folder.of("param_server"), patience=HANDOVER_SECONDS).release()
        progress = opened.enter_context(Progress(quiet=quiet))
        interrupts = opened.enter_context(Interrupts())
        trackers = opened.enter_context(Trackers(lambda: interrupts.signalled))
        callbacks.follow(folder, interrupts)
        restore_run(config, spec, folder)
        record = RunRecord.open(folder.record, config, spec, origin, user_code(config).digests)
        drop_secrets(folder)
        if record.outcome:
            trackers.follow(record, folder)
            upload_the_rest(folder, record, math.inf, lambda: interrupts.signalled)
            progress.tell(
                f"{folder.path} holds a finished run. To go on, raise its budget and give "
                f"--run-dir {shlex.quote(str(folder.path))}"
            )
            return end(record.summary(record.outcome).save(folder.summary))
        verb = "Resuming" if folder.record.exists() else "Training"
        folder.write_config(config)
        record.save(folder.record)
        trackers.follow(record, folder)
        progress.tell(f"{verb} {config.env.id} in {folder.path}")
        progress.tell(f"To watch it: mullzero watch {shlex.quote(str(folder.path))}")
        try:
            if describer.fork_server is None:
                from .single.single_process import run_in_turn  # which loads torch

                run_in_turn(config, spec, folder, describer, progress, interrupts, callbacks)
            else:
                _run_services(config, folder, describer, progress, interrupts, callbacks)
        except Exception as error:
            cause, began_at = redact(str(error)), record.env_steps + record.updates
            with suppress(MullZeroError):
                if (stored := RunRecord.load(folder.record)).run_id == record.run_id:
                    record = stored
                    record.summary("failed", cause).save(folder.summary)
            end(record.summary("failed", cause))
            if isinstance(error, UsageError) and record.env_steps + record.updates > began_at:
                raise FatalError(cause) from error  # The other says that nothing was changed.
            raise
        # The parameter server has written the same, unless it was down at the end.
        record = RunRecord.load(folder.record)
        upload_the_rest(folder, record, math.inf, lambda: interrupts.signalled)
        return end(record.summary(record.outcome or "interrupted").save(folder.summary))


def check_run(
    config: Config, spec: EnvSpec, folder: RunFolder, *, single_process: bool = False
) -> None:
    """Refuse now what a service would refuse later, when the folder already holds this config."""
    speedups_are_on()  # which refuses a setting that means nothing
    is_new = check_store(config, spec, folder) is None
    check_trackers(config)
    check_memory(config, spec)
    ring_capacity(config, Layout(config, spec))
    if single_process:
        from .single.single_process import check_turns

        check_turns(config)
    elif config.tls:
        check_tls(config.tls)
    if config.evaluator.opponent != "random":
        from mullzero.agent.opponents import load_opponent  # which loads torch

        load_opponent(config.evaluator.opponent, config.env, spec)
    if config.evaluator.baseline:
        from mullzero.agent.baselines import load_baseline

        load_baseline(config.evaluator.baseline, config.env, spec)
    if is_new:
        start_data(config, spec)
    if named_parts(config) or (is_new and config.start.weights):
        import torch  # Only here, since it takes seconds to load.

        from mullzero.algorithm import build_algorithm

        (algorithm := build_algorithm(config, spec)).check()
        if is_new:
            start_weights(config, algorithm.network(device=torch.device("cpu"), seed=0))


def _run_services(
    config: Config,
    folder: RunFolder,
    describer: EnvDescriber,
    progress: Progress,
    interrupts: Interrupts,
    callbacks: Callbacks,
) -> None:
    """On a thread of its own: this one is for the callbacks, and in a notebook it has a loop."""
    news = SimpleQueue[WatchStatusResponse | None]()

    async def supervise() -> None:
        interrupted, loop = asyncio.Event(), asyncio.get_running_loop()
        interrupt = partial(loop.call_soon_threadsafe, interrupted.set)
        with interrupts.calling(interrupt), reserved_address() as address:
            supervisor = Supervisor(config, folder, progress, address, describer)
            await supervisor.run(interrupted, news.put if callbacks else None)

    with suppress(OSError):  # a full disk is told by whoever has state to store
        folder.logs.mkdir(exist_ok=True)
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(uvloop.run, supervise())
        running.add_done_callback(lambda _: news.put(None))
        while status := news.get():
            if news.empty():  # or else the callbacks are slow, and this is no longer news
                scalars = merged_metrics(status.workers)
                callbacks.tell_progress(status.env_steps, status.updates, scalars)
        running.result()
