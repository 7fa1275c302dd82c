"""A run needs its environment's spaces before it has an actor, and may build no spare instance."""

import json
import logging
import socket
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

from mullzero.config import Config
from mullzero.config.env import EnvConfig
from mullzero.config.services import WatchdogConfig
from mullzero.envs import describe
from mullzero.envs.instance import Instance
from mullzero.errors import EnvError, UsageError
from mullzero.runs.command import Command
from mullzero.runs.folder import RunFolder
from mullzero.runs.starting import run_spec
from mullzero.spec import EnvSpec

from .processes.fork_server import ForkServer
from .watchdog import Watchdog

log = logging.getLogger(__name__)

_CLOSE_SECONDS = 10.0


class EnvDescriber(ExitStack):
    """Describes the environment, as often as a launch asks. Close it after use.

    Under `env.instances` it keeps the instance for the first actor: here, or with a fork server in
    the process that will be that actor.
    """

    def __init__(self, fork_server: ForkServer | None, *, may_exit: bool = False) -> None:
        """`may_exit` if this process is MullZero's own, and a hang may end it."""
        super().__init__()
        self.may_exit, self.stall_seconds = may_exit, WatchdogConfig().stall_seconds
        self.fork_server, self.instance = fork_server, Instance()
        self._line: socket.socket | None = None
        self.callback(self._release)

    def find_run(self, command: Command, run_dir: Path | None) -> tuple[Config, RunFolder]:
        return self.describe_for(command).find_run(run_dir)

    def describe_for(self, command: Command) -> Command:
        self.mind(command.given("model.factory"))
        self.stall_seconds = command.watchdog.stall_seconds
        command.describe = self.describe
        return command

    def describe(self, env: EnvConfig) -> EnvSpec:
        self.mind(env.id)
        with Watchdog(self.stall_seconds, may_exit=self.may_exit) as watchdog:
            work = f"Building the environment {env.id}"
            return watchdog.watch(work, partial(self._describe, env))

    def describe_run(self, config: Config) -> EnvSpec:
        spec = self.describe(config.env)
        with Watchdog(self.stall_seconds, may_exit=self.may_exit) as watchdog:
            work = f"Checking the rules of {config.env.id}"
            return watchdog.watch(work, partial(run_spec, config, spec))

    def _describe(self, env: EnvConfig) -> EnvSpec:
        if not env.instances:
            self._release()
            return describe(env)
        if self.fork_server is None:
            return self.instance.describe(env)
        return EnvSpec.model_validate_json(self._ask(env.model_dump_json()))

    def mind(self, name: object) -> None:
        """No other process can import what a script or a notebook defines, so the run stays."""
        if self.fork_server is not None and str(name).startswith("__main__:"):
            self._release()
            self.fork_server = None

    def hand_over(self) -> socket.socket | None:
        """The line to the process that holds the instance, if there is one."""
        line, self._line = self._line, None
        return line and self.enter_context(line)

    def _ask(self, env: str | None) -> Any:
        """Its spec. With None, the process closes the instance and exits."""
        assert self.fork_server is not None
        line, self._line = self._line, None
        line = self.fork_server.fork({"role": "actor", "threads": 1, "describe": env}, None, line)
        line.settimeout(None if env else _CLOSE_SECONDS)
        with ExitStack() as unanswered, suppress(OSError), line.makefile("rb", 0) as messages:
            unanswered.enter_context(line)
            for kind, value in (json.loads(each) for each in messages if each.strip()):
                if kind == "warning":
                    log.warning(value)
                elif kind in ("spec", "refusal", "error"):
                    self._line = line
                    unanswered.pop_all()
                    if kind == "spec":
                        return value
                    raise (UsageError if kind == "refusal" else EnvError)(value)
                elif kind == "exit_code":
                    break
        if env:
            last_words = self.fork_server.last_words()
            raise EnvError(
                f"The process that was building the environment has died.\n{last_words}".strip()
            )
        return None

    def _release(self) -> None:
        self.instance.close()
        if self._line:
            self._ask(None)
