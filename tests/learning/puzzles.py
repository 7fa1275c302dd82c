"""Tiny environments whose right answers are known."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Corridor(gym.Env):
    """Three steps that each pay `reward`, whatever is done. The observation is the step's number.

    If it is cut off, its last observation is its first again, so by rights it goes on for ever.
    """

    observation_space = spaces.Discrete(4)
    action_space = spaces.Discrete(2)

    def __init__(self, terminates=True, reward=1.0):
        self._terminates, self._reward = terminates, reward

    def reset(self, *, seed=None, options=None):
        self._time = 0
        return 0, {}

    def step(self, action):
        self._time += 1
        if self._time < 3:
            return self._time, self._reward, False, False, {}
        return (
            3 if self._terminates else 0,
            self._reward,
            self._terminates,
            not self._terminates,
            {},
        )


class Bridge(gym.Env):
    """Three times in five it holds, and the step after that pays 10. Nothing else pays."""

    observation_space = spaces.Discrete(3)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._is_across = False
        return 0, {}

    def step(self, action):
        if self._is_across:
            return 2, 10.0, True, False, {}
        self._is_across = self.np_random.random() < 0.6
        return 1 if self._is_across else 2, 0.0, not self._is_across, False, {}


class Quiz(gym.Env):
    """One question an episode. The right answer earns `right`, and any other `wrong`.

    Answers start at 5. One wrong answer is forbidden each time, and giving it is an error.
    """

    observation_space = spaces.Dict(question=spaces.Discrete(4), noise=spaces.Box(-1, 1, (2,)))
    action_space = spaces.Discrete(4, start=5)

    def __init__(self, right=1.0, wrong=0.0):
        self._right, self._wrong = right, wrong

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._question = self.np_random.integers(4)
        self._mask = np.arange(4) != (self._question + self.np_random.integers(1, 4)) % 4
        return self._observe(), {"action_mask": self._mask.astype(np.int8)}

    def step(self, action):
        assert self._mask[action - 5], "a forbidden action was played"
        reward = self._right if action - 5 == self._question else self._wrong
        return self._observe(), reward, True, False, {}

    def _observe(self):
        noise = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return {"question": self._question, "noise": noise}


class Aim(gym.Env):
    """Hit a target with a two-dimensional action of uneven bounds. It never ends; 0 is perfect."""

    observation_space = spaces.Box(-1, 1, (2,))
    action_space = spaces.Box(np.float32([0, -20]), np.float32([1, 60]))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._next_target(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        aimed = (action - [0.5, 20]) / [0.5, 40]
        miss = float(np.square(aimed - self._target).sum())
        return self._next_target(), -miss, False, False, {}

    def _next_target(self):
        self._target = self.np_random.uniform(-0.7, 0.7, 2).astype(np.float32)
        return self._target


class Drift(gym.Env):
    """A bar drifts over a wrapping 6×5 screen. Naming its direction pays 1, six times a game.

    No single frame shows the direction, and the first stack of a game shows none. So random play
    earns 3, and the best play 5.5.
    """

    observation_space = spaces.Box(0, 255, (6, 5, 3), np.uint8)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._column, self._direction = self.np_random.integers([5, 2])
        self._time = 0
        return self._screen(), {}

    def step(self, action):
        self._column = (self._column + 2 * self._direction - 1) % 5
        self._time += 1
        return self._screen(), float(action == self._direction), False, self._time == 6, {}

    def _screen(self):
        screen = np.zeros((6, 5, 3), np.uint8)
        screen[:, self._column] = 255
        return screen


class Catch(gym.Env):
    """A ball falls down 6 rows of 5 columns. Catching it pays 1, and missing it -1."""

    observation_space = spaces.Box(0, 1, (30,))
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._row, self._column, self._paddle = 0, self.np_random.integers(5), 2
        return self._screen(), {}

    def step(self, action):
        self._row, self._paddle = self._row + 1, np.clip(self._paddle + action - 1, 0, 4)
        has_landed = self._row == 5
        reward = has_landed * (1.0 if self._paddle == self._column else -1.0)
        return self._screen(), reward, has_landed, False, {}

    def _screen(self):
        screen = np.zeros((6, 5), np.float32)
        screen[self._row, self._column] = screen[5, self._paddle] = 1
        return screen.ravel()


class Lock(gym.Env):
    """Its code has three digits of three. Four idle steps later, the right one pays 1."""

    observation_space = spaces.MultiDiscrete([8, 2])
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        self._time, self._is_right = 0, True
        return np.array([0, 1]), {}

    def step(self, action):
        if self._time < 3:
            self._is_right &= bool(action == (2, 0, 1)[self._time])
        self._time += 1
        is_over = self._time == 7
        reward = float(is_over and self._is_right)
        return np.array([self._time, self._is_right]), reward, is_over, False, {}


class NoisyCorridor(gym.Env):
    """The far end pays 1 and the near one 0.1. One move in five goes the other way.

    Of its readings, three are noise. Always going right earns 0.94, and left 0.1.
    """

    observation_space = spaces.Box(-np.inf, np.inf, (4,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._place = 2
        return self._observe(), {}

    def step(self, action):
        self._place += (2 * action - 1) * (1 if self.np_random.random() < 0.8 else -1)
        reward = {0: 0.1, 7: 1.0}.get(self._place, 0.0)
        return self._observe(), reward, reward > 0, False, {}

    def _observe(self):
        return np.float32([self._place, *self.np_random.normal(size=3)])
