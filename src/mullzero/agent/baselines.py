"""What plays in the agent's place, for a score to compare with."""

import inspect
import reprlib
import traceback
from collections.abc import Callable
from typing import Any

import numpy as np

from mullzero.agent.opponents import is_random
from mullzero.config.env import EnvConfig
from mullzero.data.actions import are_legal, random_actions
from mullzero.data.records import Array
from mullzero.envs import Translator
from mullzero.envs.families.loading import load_function
from mullzero.envs.pool import EnvPool
from mullzero.envs.spaces.own_actions import OwnAction, fitted
from mullzero.errors import BaselineError, UsageError
from mullzero.spec import EnvSpec

_OFFERED = ("action_mask", "info", "env")
"""What a function gets beside the observation, if it has parameters of these names."""


class RandomBaseline:
    """Chooses evenly among the legal actions."""

    name, most_at_once = "random", None

    def __init__(self, spec: EnvSpec) -> None:
        self._spec = spec
        self._rngs: dict[int, np.random.Generator] = {}

    def begin(self, index: int, rng: np.random.Generator) -> None:
        self._rngs[index] = rng

    def action(self, pool: EnvPool, index: int, legal: Array) -> Any:
        return random_actions(self._spec, legal[None], self._rngs[index])[0]


class FunctionBaseline:
    """A user's function of the environment's own observation, or a class whose objects are."""

    most_at_once = 1
    """It may remember things between calls, which episodes side by side would mix up."""

    def __init__(self, name: str, given: Callable[..., Any], env: EnvConfig, spec: EnvSpec) -> None:
        self.name, self._given, self._env, self._spec = name, given, env, spec
        self._translator = Translator(spec)
        self._start()

    def begin(self, index: int, rng: np.random.Generator) -> None:
        self._start()

    def action(self, pool: EnvPool, index: int, legal: Array) -> Any:
        shown = pool.show(index, ("observation", "action_space", *self._wanted))
        observation, space = shown.pop("observation"), shown.pop("action_space")
        answer = self._call(self._function, observation, **shown)
        try:
            own = fitted(answer, space)
        except (ValueError, TypeError) as error:
            raise BaselineError(
                f"The baseline {self.name} returned {reprlib.repr(answer)}, which is no action in "
                f"{space}: {error}."
            ) from None
        action = self._translator.agent_action(own)
        if not are_legal(np.array([action]), legal[None])[0]:
            raise BaselineError(
                f"The baseline {self.name} returned {reprlib.repr(answer)}, which the action mask "
                "forbids. With a parameter `action_mask` it gets that mask."
            )
        return OwnAction(np.asarray(action), own) if self._spec.continuous else action

    def _start(self) -> None:
        is_class = isinstance(self._given, type)
        self._function = self._call(self._given) if is_class else self._given
        try:
            signature = inspect.signature(self._function)
            self._wanted = [name for name in [*signature.parameters][1:] if name in _OFFERED]
            signature.bind(None, **dict.fromkeys(self._wanted))
        except ValueError:  # Compiled code may have no signature.
            self._wanted = []
        except TypeError as error:
            raise BaselineError(
                f"The baseline {self.name} cannot be called with an observation: {error}. Its "
                f"other parameters need defaults, or one of the names {', '.join(_OFFERED)}."
            ) from None
        if "env" in self._wanted and self._env.subprocesses:
            raise BaselineError(
                f"The baseline {self.name} takes `env`, which env.subprocesses=true keeps in "
                "another process. Let it decide from the observation and `info`."
            )

    def _call(self, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        try:
            return function(*arguments, **keywords)
        except (Exception, SystemExit) as error:
            raise _failure(self.name, "failed", error) from error


Baseline = RandomBaseline | FunctionBaseline


def load_baseline(given: str | Callable[..., Any], env: EnvConfig, spec: EnvSpec) -> Baseline:
    """`random`, a `module:function`, or the function itself."""
    if callable(given):
        return FunctionBaseline(getattr(given, "__name__", type(given).__name__), given, env, spec)
    if is_random(name := str(given)):
        return RandomBaseline(spec)
    module, _, attribute = name.partition(":")
    if not (module and attribute) or module.endswith(".py") or "/" in module:
        raise UsageError(
            f"There is no baseline {name!r}. Give random, or module:function, such as "
            "heuristics:greedy for the function greedy in heuristics.py."
        )
    try:
        function = load_function("baseline", name)
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        raise _failure(name, "cannot be imported", error) from error
    return FunctionBaseline(name, function, env, spec)


def _failure(name: str, what: str, error: BaseException) -> BaselineError:
    frames = error.__traceback__ and error.__traceback__.tb_next
    trace = "".join(traceback.format_exception(type(error), error, frames)).rstrip()
    return BaselineError(f"The baseline {name} {what}: {error!r}\n\n{trace}")
