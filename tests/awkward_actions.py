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


class Cockpit(gymnasium.Env):
    """Four steps with a nested action of every kind. One gear and one lever are blocked in turn."""

    observation_space = spaces.Box(0, 4, (1,))
    action_space = spaces.Dict(
        gear=spaces.Discrete(3, start=-1),
        stick=spaces.Box(np.float32([-np.inf, 2]), np.float32([np.inf, 3])),
        panel=spaces.Tuple([spaces.MultiBinary(2), spaces.MultiDiscrete([4, 3], start=[1, 0])]),
    )

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.float32([0]), {}

    def step(self, action):
        assert self.action_space.contains(action)
        assert action["gear"] + 1 != self.time % 3
        assert action["panel"][1][0] - 1 != self.time
        self.time += 1
        return np.float32([self.time]), float(action["stick"][1]), self.time == 4, False, {}

    def action_masks(self):
        levers = np.arange(4) != self.time, np.ones(3)
        return {"gear": np.arange(3) != self.time % 3, "panel": (None, levers)}


class Lamps(gymnasium.Env):
    """Each of four steps pays the share of 14 lamps that are lit as asked.

    The time is hidden, so the luck in a return is far more than one lamp's worth.
    """

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.MultiBinary(14)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.ask(), {}

    def step(self, action):
        self.time += 1
        reward = np.mean(action == (np.arange(14) % 2 == self.odd))
        return self.ask(), reward, self.time == 4, False, {}

    def ask(self):
        self.odd = self.np_random.integers(2)
        return np.float32([self.odd])


class Dial(gymnasium.Env):
    """Pays its action, which has no bounds."""

    observation_space = spaces.Dict({"aim": spaces.Box(0, 100, (1,))})
    action_space = spaces.Box(-np.inf, np.inf, (1,))

    def reset(self, *, seed=None, options=None):
        return {"aim": np.float32([50])}, {}

    def step(self, action):
        return self.reset()[0], float(action[0]), True, False, {}
