"""What `train` does: check, claim the folder, run, and say how it ended."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import uvloop

from mullzero.config import Config
from mullzero.config.text import dump_yaml
from mullzero.envs import describe
from mullzero.errors import FatalError, MullZeroError
from mullzero.files import own_folder, write_atomically
from mullzero.layout import Layout
from mullzero.rpc.tls import check_tls
from mullzero.run_folder import RunFolder
from mullzero.spec import EnvSpec
from mullzero.starting import start_agent, start_data
from mullzero.summary import Summary

from ..param_server.record import RunRecord
from ..replay.sizing import ring_capacity
from .interrupts import Interrupts
from .progress import Progress
from .supervisor import Supervisor, reserved_address


def launch(
    config: Config, folder: RunFolder, *, single_process: bool = False, quiet: bool = False
) -> Summary:
    """Start or resume a run, and see it to its end. A failure is raised."""
    spec = describe(config.env)
    _check(config, spec, single_process=single_process, is_new=not folder.record.exists())
    with own_folder(folder.path), Progress(quiet=quiet) as progress, Interrupts() as interrupts:
        record = RunRecord.open(folder.record, config, spec)
        if record.outcome:
            progress.tell(f"{folder.path} holds a finished run. Raise its budget to go on.")
            return record.summary(record.outcome).save(folder.summary)
        write_atomically(folder.config, dump_yaml(config.model_dump(mode="json")).encode())
        verb = "Resuming" if folder.record.exists() else "Training"
        progress.tell(f"{verb} {config.env.id} in {folder.path}")
        try:
            if single_process:
                from .single_process import run_in_turn  # Only this needs torch in the launcher.

                run_in_turn(config, spec, folder, progress, interrupts)
            else:
                # On a thread of its own, since a notebook already runs a loop on this one.
                with ThreadPoolExecutor(1) as thread:
                    thread.submit(
                        uvloop.run, _supervise(config, folder, progress, interrupts)
                    ).result()
        except MullZeroError as error:
            with suppress(FatalError):
                _stored(record, folder).summary("failed", str(error)).save(folder.summary)
            raise
        # The parameter server has written the same, unless it was down at the end.
        record = _stored(record, folder)
        return record.summary(record.outcome or "interrupted").save(folder.summary)


def _check(config: Config, spec: EnvSpec, *, single_process: bool, is_new: bool) -> None:
    """Refuse now what a service would refuse later, when the folder already holds this config."""
    ring_capacity(config, Layout(config, spec))
    if single_process:
        from .single_process import check_turns

        check_turns(config)
    elif config.tls:
        check_tls(config.tls)
    if is_new:
        start_agent(config, spec)
        start_data(config, spec)


async def _supervise(
    config: Config, folder: RunFolder, progress: Progress, interrupts: Interrupts
) -> None:
    interrupted, loop = asyncio.Event(), asyncio.get_running_loop()
    interrupt = partial(loop.call_soon_threadsafe, interrupted.set)
    with interrupts.calling(interrupt), reserved_address() as address:
        await Supervisor(config, folder, progress, address).run(interrupted)


def _stored(record: RunRecord, folder: RunFolder) -> RunRecord:
    """Under this start's config: the parameter server may not have lived to store that."""
    return RunRecord.open(folder.record, record.config, record.spec)
