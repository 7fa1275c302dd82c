"""Environments whose rewards have an awkward size."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Shift(gymnasium.Env):
    """Four steps at a fixed `wage`, and a `tip` for serving the table that calls.

    Action 2 serves nobody and goes home, and action 3 pays twice the tip but risks a `fine`.
    """

    observation_space = spaces.Discrete(2)
    action_space = spaces.Discrete(4)

    def __init__(self, wage=0.0, tip=1.0, fine=1.0, risk=1.0):
        self.wage, self.tip, self.fine, self.risk = wage, tip, fine, risk

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.table = 0, int(self.np_random.integers(2))
        return self.table, {}

    def step(self, action):
        reward = self.wage + self.tip * (action == self.table)
        if action == 3:
            reward += -self.fine if self.np_random.random() < self.risk else 2 * self.tip
        self.time, self.table = self.time + 1, int(self.np_random.integers(2))
        return self.table, reward, self.time == 4 or action == 2, False, {}


class Streak(gymnasium.Env):
    """Naming a coin pays 1, and four times as much for each time in a row, up to 4⁷."""

    observation_space = spaces.Box(0, 7, (2,))
    action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = self.streak = 0
        return self.toss(), {}

    def step(self, action):
        is_right, self.time = action == self.coin, self.time + 1
        reward, self.streak = is_right * 4.0**self.streak, min(7, is_right * (self.streak + 1))
        return self.toss(), reward, False, self.time == 12, {}

    def toss(self):
        self.coin = self.np_random.integers(2)
        return np.float32([self.coin, self.streak])
