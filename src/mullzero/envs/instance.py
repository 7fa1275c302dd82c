"""One instance of a simulator, which may pass from describing to training to evaluation."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from mullzero.config.env import EnvConfig
from mullzero.envs.environment import Environment
from mullzero.envs.families.loading import built_from
from mullzero.envs.subprocesses import Subprocess
from mullzero.spec import EnvSpec


def describe(config: EnvConfig) -> EnvSpec:
    """Build the environment once, to learn its spaces and if it has chance, or to refuse it."""
    instance = Instance()
    try:
        return instance.describe(config)
    finally:
        instance.discard()  # It may have crashed in its trial.


class Instance:
    """Empty until it is opened, and again once it is closed. Use it on one thread."""

    def __init__(self, like: Any = None) -> None:
        """With `like`, it holds a copy of that environment, in this process."""
        self._like = like
        self.user: object = None
        """Whoever opened it last. Anyone else's episode in it is lost."""
        self._environment: Environment | Subprocess | None = None
        self._built_from: object = None

    def open(
        self,
        config: EnvConfig,
        user: object = None,
        *,
        training: bool,
        render: bool = False,
        states: bool = False,
    ) -> EnvSpec:
        """Build the simulator, unless the one that it holds will do.

        With `states`, each observation has its `state`.
        """
        wanted = (built_from(config), render, config.subprocesses)
        if self._environment and wanted == self._built_from:
            self._environment.recast(config, seed=0, training=training)
        else:
            self.close()
            is_apart = config.subprocesses and self._like is None
            kind = Subprocess if is_apart else partial(Environment, like=self._like)
            self._environment = kind(config, seed=0, training=training, render=render)
        self._built_from, self.user = wanted, user
        if states:
            self.begin("keep_states")()
        return self._environment.spec

    def describe(self, config: EnvConfig) -> EnvSpec:
        """It stays open, and needs a reset."""
        spec = self.open(config, training=False)
        self.begin("check", for_training=True)()
        return spec.model_copy(update=self.begin("traits")())

    def begin(self, method: str, *arguments: Any, **keywords: Any) -> Callable[[], Any]:
        """Call a method of `Environment`. The function that is returned gives its result."""
        if isinstance(self._environment, Subprocess):
            return self._environment.begin(method, *arguments, **keywords)
        return partial(getattr(self._environment, method), *arguments, **keywords)

    def discard(self) -> None:
        """After a crash, when closing may fail too."""
        with suppress(Exception):
            self.close()

    def close(self) -> None:
        environment, self._environment, self.user = self._environment, None, None
        if environment:
            environment.close()
