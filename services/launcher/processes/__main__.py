"""The fork server of `train`: what it imports, and what each of its children then does."""

import asyncio
import gc
import logging
import os
import signal
import sys
from functools import cache, partial
from typing import Any

from mullzero.base import logs
from mullzero.base.machine import limit_threads

from ..interrupts import STOP_SIGNALS
from .fork_server import Tell, serve_forks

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

    from mullzero import speedups
    from mullzero.config.env import EnvConfig
    from mullzero.config.text import read_yaml
    from mullzero.errors import MullZeroError, UsageError
    from mullzero.rpc.shared_env import SharedEnv
    from mullzero.rpc.worker import ServeOptions
    from mullzero.runs.folder import RunFolder
    from mullzero.runs.in_store import find_record
    from mullzero.runs.record import RunRecord
    from mullzero.services.param_server.members import ROLES
    from mullzero.services.param_server.service import run_param_server

    from .roles import run_actor, runner_of
    from .serving import serve

    shared_env = cache(SharedEnv)  # made only in a child
    services = {role: runner_of(role) for role in ROLES}
    services["actor"] = lambda options, stop: run_actor(options, stop, shared_env())
    read_options = TypeAdapter(ServeOptions).validate_python
    speedups.preload()
    gc.freeze()
    gc.enable()

    async def serve_the_run(options: ServeOptions, stop: asyncio.Event) -> None:
        assert options.run_dir
        folder = RunFolder(options.run_dir)
        # Its own folder may have been lost since the launcher wrote the run's config.
        url = None if folder.record.exists() else read_yaml(folder.config)["store"]["url"]
        record = find_record(folder, url) or RunRecord.load(folder.record)
        await run_param_server(
            record.config, folder, options, stop, spec=record.spec, tracked=False
        )

    def describe(env: str | None, tell: Tell) -> bool:
        """For the `EnvDescriber`. Returns whether this process lives on, to be the first actor."""
        instance, submit = shared_env().instance, shared_env().thread.submit
        if env is None:
            submit(instance.close).result()
            return False
        try:
            spec = submit(instance.describe, EnvConfig.model_validate_json(env)).result()
            tell("spec", spec.model_dump_json())
        except MullZeroError as error:
            tell("refusal" if isinstance(error, UsageError) else "error", str(error))
        return True

    def live(order: dict[str, Any], tell: Tell) -> bool:
        role = order["role"]
        sys.argv[1:] = ["serve", role]
        setproctitle(f"mullzero serve {role}")
        limit_threads(order["threads"])
        torch.set_num_threads(order["threads"])
        np.random.seed()  # or the users' environments would all draw the same numbers
        torch.default_generator.seed()
        logs.log.handlers.clear()  # those of an earlier order
        logs.start_logging()
        logs.log.addHandler(_Relay(tell))
        if "describe" in order:
            return describe(order["describe"], tell)
        options = read_options(order["options"])

        def on_error(cause: str) -> None:
            tell("error", cause[:_LONGEST_MESSAGE])
            logs.print_error(cause)

        return serve(
            partial(services.get(role, serve_the_run), options), [signal.SIGTERM], on_error
        )

    serve_forks(live)


if __name__ == "__main__":
    main()
