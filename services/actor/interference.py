"""Finds out whether instances of an environment share state, as by a global or one server."""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from mullzero.data.frames import pack_frame
from mullzero.envs import Observation
from mullzero.envs.pool import EnvPool
from mullzero.spec import EnvSpec

Policy = Callable[[Observation, np.random.Generator], Any]
Facts = set[tuple[int, str, object]]
"""The step, what was looked at, and what it showed."""

_MOST_STEPS, _LEAST_STEPS = 12, 2
_EPISODE_SECONDS = 0.25
_ROUNDS = 10
"""Chance alone carries a fact through them all less than once in 2^21 times."""


class _CrashedError(Exception):
    pass


def disturb_each_other(pool: EnvPool, spec: EnvSpec, policy: Policy) -> bool:
    """Whether something always happens when instance 0 plays alone, and never when 1 plays too.

    That clears an environment that is random or ignores its seed, mostly within three episodes.
    """
    trial = _Trial(pool, spec, policy)
    try:
        with _generators_kept():
            suspect = trial.play(alone=True, seconds=_EPISODE_SECONDS)
            for _ in range(_ROUNDS):
                for alone in (True, False):
                    facts = trial.play(alone=alone)
                    if not (suspect := suspect & facts if alone else suspect - facts):
                        return False
    except _CrashedError:
        return False
    return True


class _Trial:
    """The start of one episode, again and again, with the same seeds and actions."""

    def __init__(self, pool: EnvPool, spec: EnvSpec, policy: Policy) -> None:
        self._pool, self._spec, self._policy, self._steps = pool, spec, policy, _MOST_STEPS

    def play(self, *, alone: bool, seconds: float = np.inf) -> Facts:
        """If `seconds` cut it short, later plays are as short."""
        random.seed(0)
        np.random.seed(0)
        rng, neighbour, facts = np.random.default_rng(0), self._neighbour(), Facts()
        observation = self._reset(0, seed=0)
        deadline = time.monotonic() + seconds
        for step in range(self._steps):
            if not alone:
                with _generators_kept():  # To draw from a global generator disturbs nobody.
                    next(neighbour)
            if not (transition := self._pool.step([0], [self._policy(observation, rng)])[0]):
                raise _CrashedError
            observation, ended = transition.observation, transition.terminated
            facts.add((step, "frame", pack_frame(observation.frame, self._spec)))
            facts |= {(step, "reward", transition.raw_reward), (step, "end", ended)}
            if ended or transition.truncated:
                break
            if step + 1 >= _LEAST_STEPS and time.monotonic() > deadline:
                self._steps = step + 1
                break
        return facts

    def _neighbour(self) -> Iterator[None]:
        """One call of instance 1 at a time. It takes a step as it starts, to be out of phase."""
        rng = np.random.default_rng(1)
        while True:
            observation = self._reset(1, seed=int(rng.integers(1, 1000)))
            while True:
                if not (transition := self._pool.step([1], [self._policy(observation, rng)])[0]):
                    raise _CrashedError
                yield
                if transition.terminated or transition.truncated:
                    break
                observation = transition.observation

    def _reset(self, index: int, seed: int) -> Observation:
        if not (observation := self._pool.reset({index: seed})[index]):
            raise _CrashedError
        return observation


@contextmanager
def _generators_kept() -> Iterator[None]:
    python, numpy, theirs = random.getstate(), np.random.get_state(), torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        torch.set_rng_state(theirs)
