"""An environment in which no two steps are alike."""

import time
from typing import Any

import gymnasium
import numpy as np

from mullzero.data.records import Array

_EPISODE_STEPS = 10
_STEP_SECONDS = 0.03  # so that a run lasts for its faults, at no cost in CPU


class Unique(gymnasium.Env[Array, Any]):
    """Each observation is 96 random bits that no seed repeats, and so names its step."""

    def __init__(self) -> None:
        self.observation_space = gymnasium.spaces.Box(0, 1, (4,))
        self.action_space = gymnasium.spaces.Discrete(2)
        self._rng, self._steps = np.random.default_rng(), 0

    def reset(self, **_: Any) -> tuple[Array, dict[str, Any]]:
        self._steps = 0
        return self._rng.random(4, np.float32), {}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        time.sleep(_STEP_SECONDS)
        self._steps += 1
        is_over = self._steps == _EPISODE_STEPS
        return self._rng.random(4, np.float32), float(action), is_over, False, {}
