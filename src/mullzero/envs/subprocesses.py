"""An environment in a process of its own, through Gymnasium's `AsyncVectorEnv`.

Each has a vector of one. The members of a larger one must all step together, and one that dies
takes the others' episodes with it.
"""

import multiprocessing
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from types import ModuleType
from typing import Any, cast

import gymnasium
from gymnasium.vector import AsyncVectorEnv

from mullzero.config.env import EnvConfig
from mullzero.envs.environment import Environment, Transition
from mullzero.envs.info import InfoMeans
from mullzero.errors import CrashError, MullZeroError, UsageError
from mullzero.spec import EnvSpec

_CLOSE_SECONDS = 3
_LOOK_SECONDS = 0.5


class Subprocess:
    """Stands for an `Environment`, whose methods it calls by name."""

    def __init__(self, config: EnvConfig, *, seed: int, training: bool, render: bool) -> None:
        if config.id.startswith("__main__:"):
            raise UsageError(
                "With env.subprocesses=true, other processes must import the environment. "
                "Move it from the script or notebook to a module."
            )
        self._id = config.id
        # Not a fork, which could hang beside live gRPC channels.
        with _script_hidden():
            self._vector: Any = AsyncVectorEnv([_Host], shared_memory=False, context="spawn")
        (self._pipe,), (self._process,) = self._vector.parent_pipes, self._vector.processes
        try:
            self._vector.call_async("build", config, seed=seed, training=training, render=render)
            self.spec: EnvSpec = self._answer()
        except BaseException:
            self.close()
            raise

    def recast(self, config: EnvConfig, *, seed: int, training: bool) -> None:
        self.spec = self.begin("recast", config, seed=seed, training=training)()

    def begin(self, method: str, *arguments: Any, **keywords: Any) -> Callable[[], Any]:
        """Start a call. The function that is returned waits for its result."""
        with suppress(OSError):  # if the process has died, the answer says so
            self._vector.call_async("perform", method, *arguments, **keywords)
        return self._answer

    def close(self) -> None:
        """By closing the pipe, as this process's death would. What will not end is killed."""
        self._pipe.close()
        self._process.join(_CLOSE_SECONDS)
        if pid := self._process.pid:
            with suppress(OSError):
                os.killpg(pid, signal.SIGKILL)
        with suppress(multiprocessing.TimeoutError, gymnasium.error.NoAsyncCallError):
            self._vector.call_wait(timeout=0)  # forgets a call that was never answered
        self._vector.close(terminate=True)

    def _answer(self) -> Any:
        # Not by the pipe's end alone: whatever the simulator has started may hold it open.
        while not self._pipe.poll(_LOOK_SECONDS):
            if not self._process.is_alive():
                raise self._death()
        try:
            (answer,) = self._vector.call_wait()
        except (EOFError, OSError, gymnasium.error.NoAsyncCallError):
            raise self._death() from None
        if isinstance(answer, MullZeroError):
            raise answer
        return answer

    def _death(self) -> CrashError:
        self._process.join(_CLOSE_SECONDS)
        code = self._process.exitcode or 0
        how = f"died: {signal.strsignal(-code)}" if code < 0 else f"exited with status {code}"
        return CrashError(f"The process of environment {self._id} {how}.")


class _Host(gymnasium.Env[Any, Any]):
    """What the vector holds. It is empty at first, since Gymnasium builds a spare one."""

    observation_space = action_space = gymnasium.spaces.Discrete(1)

    def __init__(self) -> None:
        self._guard: subprocess.Popen[bytes] | None = None
        self._environment: Environment | None = None
        self._info = InfoMeans(episodes=1)

    def build(self, config: EnvConfig, **options: Any) -> EnvSpec | MullZeroError:
        os.setsid()  # Ctrl-C is for the run, and the group will hold all that the simulator starts.
        os.dup2(2, 1)  # The parent's output may be a command's answer.
        cast(Any, sys.stdout).reconfigure(line_buffering=True)
        multiprocessing.current_process().daemon = False  # or it could have no workers of its own
        # A thread could not end a simulator that hangs with the interpreter's lock in hand.
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", f"read _; sleep {_CLOSE_SECONDS}; kill -s KILL 0"],
            stdin=cast(Any, multiprocessing.parent_process()).sentinel,
        )
        try:
            self._environment = Environment(config, **options)
        except MullZeroError as error:
            return error
        return self._environment.spec

    def perform(self, method: str, *arguments: Any, **keywords: Any) -> Any:
        """An error is returned, since raising it would end the process."""
        assert self._environment
        try:
            result = getattr(self._environment, method)(*arguments, **keywords)
        except MullZeroError as error:
            return error
        if isinstance(result, Transition):  # An info may hold what cannot be pickled.
            self._info.add(result.info if result.game_over else {})
            return replace(result, info=self._info.means())
        return self._environment.spec if method == "recast" else result

    def close(self) -> None:
        try:
            if self._environment:
                self._environment.close()
        finally:
            if self._guard:  # only in its own process
                os.killpg(0, signal.SIGKILL)


@contextmanager
def _script_hidden() -> Iterator[None]:
    """A spawned process would run the user's script again, and with it their call of `train`."""
    script, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = script
