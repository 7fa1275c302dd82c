"""Instances of one environment that play side by side, and are rebuilt when they crash."""

import gc
import logging
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from typing import Any

from mullzero.config.env import EnvConfig
from mullzero.data.records import Array
from mullzero.envs.environment import Observation, Transition
from mullzero.envs.instance import Instance
from mullzero.errors import CrashError, EnvError, UsageError
from mullzero.spec import EnvSpec

log = logging.getLogger(__name__)

_SPARE_CRASHES = 10
"""How far crashes may run ahead of `env.crash_rate`, besides one for each instance."""
_PAUSES = (0.1, 0.3, 1.0)
"""Seconds before each further try to build one. A dead simulator's port may take a while."""


class EnvPool(ExitStack):
    """Instances are numbered from 0, and built at their first reset. Close it after use.

    A call gives None for an instance that has crashed. Reset that, with a seed, to rebuild it.
    """

    def __init__(
        self,
        config: EnvConfig,
        *,
        training: bool,
        render: bool = False,
        first: Instance | None = None,
        states: bool = False,
    ) -> None:
        """`first` is lent to it as instance 0, and stays open.

        With `states`, each observation has its `state`.
        """
        super().__init__()
        self._states = states
        self._config, self._training, self._render = config, training, render
        self._instances = {0: first} if first else {}
        self._ever_built: set[int] = set()
        self._excess = 0.0  # crashes that the steps since have not made up for
        self._crashes, self._has_warned = 0, False
        self._replaced, self._has_replaced = 0, False

    def holds(self, index: int) -> bool:
        """Whether its episode can go on: it has not crashed, and nobody else has played it."""
        return index in self._instances and self._instances[index].user is self

    def describe(self) -> EnvSpec:
        spec = self._open(0)
        self._instances[0].begin("check", for_training=False)()
        return spec

    def reset(self, seeds: Mapping[int, int | None]) -> dict[int, Observation | None]:
        for index in seeds:
            if not self.holds(index):
                self._open(index)
        calls = {i: self._instances[i].begin("reset", seed=seed) for i, seed in seeds.items()}
        return {index: self._result(index, call) for index, call in calls.items()}

    def step(self, indices: list[int], actions: Iterable[Any]) -> list[Transition | None]:
        """Those in subprocesses all begin before the first is waited for."""
        pairs = zip(indices, actions, strict=True)
        calls = {index: self._instances[index].begin("step", action) for index, action in pairs}
        return [self._result(index, call) for index, call in calls.items()]

    def suggest(self, seeds: Mapping[int, int], simulations: int) -> list[int]:
        """The moves of OpenSpiel's MCTS bot."""
        calls = [
            self._instances[i].begin("suggest", simulations, seed) for i, seed in seeds.items()
        ]
        return [call() for call in calls]

    def show(self, index: int, names: tuple[str, ...]) -> dict[str, Any]:
        shown: dict[str, Any] = self._instances[index].begin("show", names)()
        return shown

    def render(self, index: int) -> Array:
        picture: Array = self._instances[index].begin("render")()
        return picture

    def new_crashes(self) -> int:
        """Those since the last call."""
        crashes, self._crashes = self._crashes, 0
        return crashes

    def new_replacements(self) -> int:
        """The readings that were not finite, since the last call."""
        replaced, self._replaced = self._replaced, 0
        return replaced

    def _open(self, index: int) -> EnvSpec:
        if index not in self._instances:
            self._instances[index] = Instance()
            self.callback(self._instances[index].close)
        instance, pauses = self._instances[index], [*_PAUSES] if self._config.crash_rate else []
        while True:
            try:
                spec = instance.open(
                    self._config,
                    self,
                    training=self._training,
                    render=self._render,
                    states=self._states,
                )
            except CrashError as error:
                if not pauses:
                    raise self._refusal(index, error) from None
            else:
                self._ever_built.add(index)
                return spec
            instance.discard()
            gc.collect()  # A simulator with no `close` lets go of its lock only then.
            time.sleep(pauses.pop(0))

    def _refusal(self, index: int, error: CrashError) -> EnvError | UsageError:
        if index in self._ever_built:
            return error
        if others := len(self._ever_built):
            return UsageError(
                f"Environment {self._config.id} cannot be built while "
                f"{'another is' if others == 1 else f'{others} others are'} open. If it allows no "
                f"more clients, set env.instances={others}.\n{error}"
            )
        return EnvError(f"{error}\n\n{self._limit_advice()}")

    def _limit_advice(self) -> str:
        if self._config.instances:
            return "If it allows only so many clients, see that no other program has it open."
        return "If it allows only one client at a time, set env.instances=1."

    def _result(self, index: int, call: Callable[[], Any]) -> Any:
        try:
            result = call()
        except CrashError as error:
            self._instances[index].discard()
            self._count(error)
            return None
        self._excess = max(0.0, self._excess - self._config.crash_rate)
        if replaced := (result.observation if isinstance(result, Transition) else result).replaced:
            self._count_replaced(replaced)
        return result

    def _count_replaced(self, readings: int) -> None:
        self._replaced += readings
        if not self._has_replaced:
            self._has_replaced = True
            log.warning(
                f"{self._config.id} gave a reading that is not finite. Such are replaced, by "
                "env.replace_non_finite, and the metric replaced_readings_total counts them."
            )

    def _count(self, error: CrashError) -> None:
        """Raises if that was one too many."""
        rate = self._config.crash_rate
        self._crashes, self._excess = self._crashes + 1, self._excess + 1
        if not rate:
            raise error
        if self._excess > _SPARE_CRASHES + len(self._instances):
            raise EnvError(
                f"{error}\n\nIt crashes more often than env.crash_rate={rate:g} allows. "
                f"{self._limit_advice()}"
            ) from error
        if self._has_warned:
            log.info("%s It will be rebuilt.", str(error).splitlines()[0])
        else:
            self._has_warned = True
            log.warning(
                f"{error}\n\nIt will be rebuilt, as it will after further crashes within "
                f"env.crash_rate={rate:g}. The metric env_crashes_total counts them."
            )
