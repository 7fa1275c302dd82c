"""A trained agent as a user's program sees it, wherever it computes. This loads no torch."""

import logging
import math
from abc import ABC, abstractmethod
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from mullzero.agent.explanation import Explanation
from mullzero.envs import Translator
from mullzero.envs.games import openspiel
from mullzero.errors import UsageError

log = logging.getLogger(__name__)

NEEDS_ENV = (
    "This agent searches with the true rules, which an observation does not bring along. "
    "Pass env= beside it, or an OpenSpiel state in its place."
)


def checked_simulations(asked: int) -> int:
    if not isinstance(asked, int | np.integer) or asked < 0:
        raise UsageError(f"simulations={asked!r} is no whole number of 0 or more.")
    return int(asked)


def check_seconds(seconds: float | None) -> None:
    if seconds is not None and not (isinstance(seconds, Real) and 0 < seconds < math.inf):
        raise UsageError(f"seconds={seconds!r} is no time to think. Give a number above 0.")


def chosen_rows(rows: ArrayLike | None, count: int) -> list[int]:
    """Of so many: all, or those of a mask or a list."""
    if rows is None:
        return [*range(count)]
    return np.arange(count)[np.asarray(rows)].ravel().tolist() if np.size(rows) and count else []


class Request(NamedTuple):
    """One call of `act` or `explain`."""

    observation: Any
    mask: Any
    batched: bool
    envs: list[Any]  # one for each observation, if the true rules are to be searched
    seconds: float | None
    explains: bool


class Agent(ABC):
    """Takes an environment's own observations and gives its own actions. `load_agent` makes one.

    It remembers its latest frames and actions, so one thread may use it at a time.
    It can be pickled, as for a worker process.
    """

    action_repeat: int
    """The simulator steps for which each action was held in training."""
    version: int
    """Of the weights that made its latest decision."""

    _translator: Translator
    _colour_swap: str
    _uses_rules: bool

    def __init__(self, simulations: int | None) -> None:
        self._simulations = None if simulations is None else checked_simulations(simulations)
        self._has_warned = False

    @property
    @abstractmethod
    def replaced_readings(self) -> int:
        """How many numbers were not finite, and were replaced by `env.replace_non_finite`."""

    def act(
        self,
        observation: Any,
        action_mask: Any = None,
        *,
        env: Any = None,
        seconds: float | None = None,
    ) -> Any:
        """The action for one observation, or for a batch what a vector environment takes.

        A batch is a list, an array or what a vector environment returns, and has a mask a row.
        A mask that the observation holds is obeyed, unless another is given.
        An OpenSpiel state serves as an observation, its mask and its `env`.
        env: what shows the observation, or a list for a batch. An agent of the true rules searches
            from its present state, and leaves it as it was. Without it, that plays by its policy.
        seconds: a time to think, in place of the count of simulations.
        Raises ValueError if either does not fit the environment, and then remembers nothing.
        """
        return self._decide(self._request(observation, action_mask, env, seconds, explains=False))

    def explain(
        self,
        observation: Any,
        action_mask: Any = None,
        *,
        env: Any = None,
        seconds: float | None = None,
    ) -> Explanation:
        """Decide as `act` does, and in its place, for one observation. Returns the reasons too."""
        request = self._request(observation, action_mask, env, seconds, explains=True)
        explanation: Explanation = self._decide(request)
        return explanation

    @abstractmethod
    def reset(self, rows: ArrayLike | None = None) -> None:
        """The next observation begins an episode: in every row, or in those of a mask or list."""

    @abstractmethod
    def close(self) -> None:
        """End its episodes, and let go of its connection or its copy of an environment."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def _decide(self, request: Request) -> Any:
        """The action, or the explanation."""

    def _request(
        self, given: Any, mask: Any, env: Any, seconds: float | None, *, explains: bool
    ) -> Request:
        check_seconds(seconds)
        observation, mask = openspiel.unwrapped(given, mask, self._colour_swap)
        batched = not explains and self._translator.is_batch(observation)
        env, envs = env if observation is given else given, []
        if self._uses_rules and (seconds or self._simulations != 0):
            envs = self._do_without_rules(seconds) if env is None else [env]
        if envs and batched:
            envs, count = getattr(env, "envs", env), len(self._translator.rows(observation))
            if not isinstance(envs, list | tuple) or len(envs) != count:
                raise ValueError(f"env= must be a list of {count}: one for each observation.")
        return Request(observation, mask, batched, [*envs], seconds, explains)

    def _do_without_rules(self, seconds: float | None) -> list[Any]:
        if self._simulations or seconds:
            raise UsageError(NEEDS_ENV)
        if not self._has_warned:
            self._has_warned = True
            log.warning(f"{NEEDS_ENV} Without either it plays by its policy alone.")
        return []
