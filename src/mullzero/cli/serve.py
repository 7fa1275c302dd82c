"""`mullzero serve`"""

import asyncio
import os
from argparse import Namespace
from contextlib import nullcontext
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from mullzero.base.advice import deployment
from mullzero.base.importing import lasting_imports
from mullzero.base.logs import start_logging
from mullzero.base.machine import available_cores, limit_threads
from mullzero.errors import UsageError
from mullzero.services.launcher.interrupts import STOP_SIGNALS
from mullzero.services.launcher.processes.serving import serve

if TYPE_CHECKING:
    from mullzero.rpc.worker import ServeOptions


def run(arguments: Namespace) -> NoReturn:
    start_logging()
    limit_threads(arguments.threads or available_cores())
    # Imported here, since NumPy and torch size their thread pools as they load.
    from mullzero.rpc.worker import ServeOptions

    role, is_server = arguments.service, arguments.service == "param_server"
    options = ServeOptions(**{f.name: getattr(arguments, f.name) for f in fields(ServeOptions)})
    if role == "agent":
        _serve_an_agent(arguments, options)
    if is_server and (arguments.join or not arguments.source):
        raise UsageError("param_server takes a SOURCE, such as cartpole, and no --join.")
    if not is_server and (arguments.source or not arguments.join):
        raise UsageError(f"{role} takes --join HOST:PORT and no SOURCE: the run gives its config.")
    if is_server:
        _serve_the_run(arguments.source, arguments.overrides, options)
    serve(partial(_work, role, options), STOP_SIGNALS)


async def _work(role: str, options: "ServeOptions", stop: asyncio.Event) -> None:
    from mullzero.services.launcher.processes.container import reporting
    from mullzero.services.launcher.processes.roles import runner_of

    async with reporting(role, options) if deployment() else nullcontext():
        with lasting_imports():
            runner = runner_of(role)
        await runner(options, stop)


def _serve_an_agent(arguments: Namespace, options: "ServeOptions") -> NoReturn:
    if bool(arguments.source) == bool(options.join) or arguments.overrides:
        raise UsageError(
            "agent takes a run's folder or an exported file, or else --join HOST:PORT, "
            "and no key=value."
        )
    with lasting_imports():
        from mullzero.services.agent.options import AgentOptions
        from mullzero.services.agent.service import run_agent

    own = AgentOptions(**{f.name: getattr(arguments, f.name) for f in fields(AgentOptions)})
    serve(partial(run_agent, options, own), STOP_SIGNALS)


def _serve_the_run(source: str, overrides: list[str], options: "ServeOptions") -> NoReturn:
    from mullzero.runs.code import user_code
    from mullzero.runs.command import Command
    from mullzero.runs.containers import check_store_is_mounted
    from mullzero.runs.in_store import find_record
    from mullzero.runs.volume import Volume
    from mullzero.services.launcher.describer import EnvDescriber
    from mullzero.services.launcher.launch import check_run
    from mullzero.services.launcher.processes.container import ServerCrashes
    from mullzero.services.launcher.processes.run_choice import choose_run
    from mullzero.services.param_server.service import run_param_server

    store = [f"store.url={url}"] if (url := os.environ.get("MULLZERO_STORE_URL")) else []
    command, run_dir = Command(source, [*store, *overrides]), options.run_dir
    crashes = ServerCrashes(run_dir) if deployment() else None
    is_restart = crashes and crashes.begin(command.watchdog.max_restarts)
    noting_errors = crashes.noting_errors if crashes else nullcontext
    with noting_errors():
        with EnvDescriber(None, may_exit=True) as describer:
            if deployment() == "compose" and run_dir and not is_restart:
                choose_run(describer.describe_for(command), Path(source), Volume(run_dir))
            config, folder = describer.find_run(command, run_dir)
            folder.require_no_strangers(options.token_file)
            if deployment():
                check_store_is_mounted(config.store.url)
            if config.env.instances and (record := find_record(folder, config.store.url)):
                spec = record.spec  # the workers may hold every instance
            else:
                spec = describer.describe_run(config)
        if deployment() == "compose":  # where the workers have this host and these files too
            check_run(config, spec, folder)
        code = user_code(config).digests

    async def server(stop: asyncio.Event) -> None:
        with noting_errors():
            origin = command.origin
            await run_param_server(config, folder, options, stop, origin, spec=spec, code=code)
        if crashes:
            crashes.end()

    serve(server, STOP_SIGNALS)
