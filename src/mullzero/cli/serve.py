"""`mullzero serve`"""

import gc
import os
from argparse import Namespace
from dataclasses import fields
from functools import partial
from typing import NoReturn

from mullzero.base.advice import deployment
from mullzero.base.logs import start_logging
from mullzero.base.machine import available_cores, limit_threads
from mullzero.errors import UsageError
from mullzero.services.launcher.interrupts import STOP_SIGNALS
from mullzero.services.launcher.serving import serve


def run(arguments: Namespace) -> NoReturn:
    start_logging()
    limit_threads(arguments.threads or available_cores())
    # Imported here, since NumPy and torch size their thread pools as they load.
    from mullzero.rpc.worker import ServeOptions
    from mullzero.services.launcher.roles import runner_of

    role, is_server = arguments.service, arguments.service == "param_server"
    if is_server and (arguments.join or not arguments.source):
        raise UsageError("param_server takes a SOURCE, such as cartpole, and no --join.")
    if not is_server and (arguments.source or not arguments.join):
        raise UsageError(f"{role} takes --join HOST:PORT and no SOURCE: the run gives its config.")
    options = ServeOptions(**{f.name: getattr(arguments, f.name) for f in fields(ServeOptions)})
    if not is_server:
        gc.disable()  # Importing torch leaves no garbage, and looking for it takes 0.4 s.
        runner = runner_of(role)
        gc.freeze()
        gc.enable()
        serve(partial(runner, options), STOP_SIGNALS)
    from mullzero.runs.command import Command
    from mullzero.runs.in_store import find_record
    from mullzero.services.launcher.keeper import Keeper
    from mullzero.services.launcher.launch import check_run
    from mullzero.services.param_server.service import run_param_server

    store = [f"store.url={url}"] if (url := os.environ.get("MULLZERO_STORE_URL")) else []
    command = Command(arguments.source, [*store, *arguments.overrides])
    with Keeper(None) as keeper:
        config, folder = keeper.find_run(command, arguments.run_dir)
        if config.env.instances and (record := find_record(folder, config.store.url)):
            spec = record.spec  # the workers may hold every instance
        else:
            spec = keeper.describe(config.env)
    if deployment() == "compose":  # where the workers have this host and these files too
        check_run(config, spec, folder)
    server = partial(run_param_server, config, folder, options, origin=command.origin, spec=spec)
    serve(server, STOP_SIGNALS)
