"""Environments whose steps are easy to check."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Counter(gymnasium.Env):
    """Shows its step and the last action, and forbids one action in turn. Five steps long."""

    observation_space = spaces.Box(0, 20, (2,))
    action_space = spaces.Discrete(3, start=10)

    def __init__(self, pay=2.0):
        self.pay = pay

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(2, np.float32), self.info()

    def step(self, action):
        assert self.info()["action_mask"][action - 10]
        self.time += 1
        return np.float32([self.time, action]), self.pay, self.time == 5, False, self.info()

    def info(self):
        return {"action_mask": np.arange(3) != self.time % 3}

    def render(self):
        return np.full((7, 9, 3), 40 * self.time, np.uint8)


class Screen(gymnasium.Env):
    """Noisy pictures, and continuous actions with lopsided bounds."""

    observation_space = spaces.Box(0, 255, (8, 8, 3), np.uint8)
    action_space = spaces.Box(np.float32([0, -30]), np.float32([1, -10]))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.picture(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.time += 1
        return self.picture(), float(action[0]), False, self.time == 6, {}

    def picture(self):
        return self.np_random.integers(256, size=(8, 8, 3), dtype=np.uint8)


class Lottery(gymnasium.Env):
    """One step, whose pay depends on the episode's seed alone and so identifies the episode."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), self.np_random.random(), True, False, {}


ODD_KEYS = {"""=$a$, "b" | 'c' \\d""": 1, "../é": 2, "time/": 3, "cost_total": 4}


class Teller(Counter):
    """Has numbers in its info, which it changes in place."""

    def __init__(self):
        super().__init__()
        self.told = {"text": "no number", **ODD_KEYS}

    def info(self):
        self.told.update(super().info(), is_success=np.bool_(self.time == 5), time=self.time)
        return self.told


class Gusts(gymnasium.Env):
    """Continuous steering towards the middle, in a wind that blows either way. Six steps long."""

    observation_space = spaces.Box(-12, 12, (1,))
    action_space = spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.place = 0, 0.0
        return np.float32([self.place]), {}

    def step(self, action):
        self.time += 1
        self.place += action.mean() + self.np_random.choice([-1, 1])
        return np.float32([self.place]), -abs(self.place), self.time == 6, False, {}
