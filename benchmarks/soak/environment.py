"""An environment in which no two steps are alike."""

import itertools
import os
import time
from typing import Any

import gymnasium
import numpy as np

from mullzero.data.records import Array

_EPISODE_STEPS = 10
_STEP_SECONDS = 0.02  # so that a run lasts for its faults, at no cost in CPU
_numbers = itertools.count(1)


class Numbered(gymnasium.Env[Array, Any]):
    """Observes its process's id and the steps that this process has played, in all its copies."""

    def __init__(self) -> None:
        self.observation_space = gymnasium.spaces.Box(0, np.inf, (2,))
        self.action_space = gymnasium.spaces.Discrete(2)
        self._steps = 0

    def reset(self, **_: Any) -> tuple[Array, dict[str, Any]]:
        self._steps = 0
        return np.array([os.getpid(), 0], np.float32), {}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        time.sleep(_STEP_SECONDS)
        self._steps += 1
        observation = np.array([os.getpid(), next(_numbers)], np.float32)
        return observation, float(action), self._steps == _EPISODE_STEPS, False, {}
