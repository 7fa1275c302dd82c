"""The nursery of `train`: what it imports, and what each of its children then does."""

import asyncio
import gc
import logging
import os
import signal
import sys
from functools import partial
from typing import Any, NoReturn

from mullzero.base import logs
from mullzero.base.machine import limit_threads

from .interrupts import STOP_SIGNALS
from .nursery import Tell, raise_children

_LONGEST_MESSAGE = 20_000


class _Relay(logging.Handler):
    def __init__(self, tell: Tell) -> None:
        super().__init__(logging.WARNING)
        self._tell = tell

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno == logging.WARNING:  # an error ends the run, and is told then
            self._tell("warning", record.getMessage()[:_LONGEST_MESSAGE])


def main() -> None:
    for number in STOP_SIGNALS:  # They reach the whole group, and the launcher stops it in order.
        signal.signal(number, lambda *_: None)  # A user's simulator would inherit SIG_IGN.
    limit_threads(1)  # A pool of threads would not survive a fork.
    os.environ["SPT_NOENV"] = "1"  # A title may not overwrite the environment.
    gc.disable()  # Importing leaves no garbage, and looking for it would touch every shared page.
    import numpy as np
    import torch
    from pydantic import TypeAdapter
    from setproctitle import setproctitle

    from mullzero.models.interpreted import load_kernels
    from mullzero.rpc.worker import ServeOptions, run_worker
    from mullzero.runs.folder import RunFolder
    from mullzero.runs.record import RunRecord

    from ..param_server.roster import ROLES
    from ..param_server.service import run_param_server
    from .roles import service_of
    from .serving import serve

    services = {role: partial(run_worker, service_of(role)) for role in ROLES}
    read_options = TypeAdapter(ServeOptions).validate_python
    load_kernels()
    gc.freeze()
    gc.enable()

    async def serve_the_run(options: ServeOptions, stop: asyncio.Event) -> None:
        assert options.run_dir
        folder = RunFolder(options.run_dir)
        config = RunRecord.load(folder.record).config
        await run_param_server(config, folder, options, stop, tracked=False)

    def live(order: dict[str, Any], tell: Tell) -> NoReturn:
        role, options = order["role"], read_options(order["options"])
        sys.argv[1:] = ["serve", role]
        setproctitle(f"mullzero serve {role}")
        limit_threads(order["threads"])
        torch.set_num_threads(order["threads"])
        np.random.seed()  # or the users' environments would all draw the same numbers
        torch.default_generator.seed()
        logs.start_logging()
        logs.log.addHandler(_Relay(tell))

        def on_error(cause: str) -> None:
            tell("error", cause[:_LONGEST_MESSAGE])
            logs.print_error(cause)

        serve(partial(services.get(role, serve_the_run), options), [signal.SIGTERM], on_error)

    raise_children(live)


if __name__ == "__main__":
    main()
