"""Environments that forbid some actions, or whose actions or rewards have an unusual form."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Doors(gymnasium.Env):
    """Three steps. The door with the step's number is locked, and trying it is an error."""

    observation_space = spaces.Box(0, 3, (1,))
    action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.observe(), self.info()

    def step(self, action):
        assert self.unlocked()[action]
        self.time += 1
        return self.observe(), float(action), self.time == 3, False, self.info()

    def unlocked(self):
        return np.arange(4) != self.time

    def observe(self):
        return np.float32([self.time])

    def info(self):
        return {}


class ToldDoors(Doors):
    def info(self):
        return {"action_mask": self.unlocked()}


class AskedDoors(Doors):
    def action_masks(self):
        assert self.time < 3
        return self.unlocked()


class ShownDoors(Doors):
    observation_space = spaces.Dict(
        clock=Doors.observation_space, action_mask=spaces.Box(0, 1, (4,))
    )

    def observe(self):
        return {"clock": super().observe(), "action_mask": np.float32(self.unlocked())}
