"""Tasks that pay for naming a cue, which is hard to get at."""

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.wrappers import TimeLimit, TransformObservation


class _Naming(gymnasium.Env):
    """Four steps, each with a new cue of three. Guessing earns 4/3."""

    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._next(), {}

    def step(self, action):
        reward, self.time = float(action == self.cue), self.time + 1
        return self._next(), reward, self.time == 4, False, {}

    def _next(self):
        self.cue = int(self.np_random.integers(3))
        return self.show(self.cue, self.np_random)


class Whisper(_Naming):
    """The cue is `offset + scale * cue`, beside loud noise."""

    def __init__(self, scale=1e-12, offset=0.0, dtype="float32"):
        self.scale, self.offset = scale, offset
        self.observation_space = spaces.Box(-np.inf, np.inf, (2,), np.dtype(dtype).type)

    def show(self, cue, rng):
        values = [self.offset + self.scale * cue, 1e4 * rng.normal()]
        return np.array(values, self.observation_space.dtype)


class Ledger(_Naming):
    """One cell of a table is a little higher."""

    def __init__(self, rows=6, columns=7):
        self.observation_space = spaces.Box(0, 1, (rows, columns))

    def show(self, cue, rng):
        table = 0.5 + rng.uniform(0, 1e-5, self.observation_space.shape).astype(np.float32)
        table[2, cue] += 1e-4
        return table


class Flaky(_Naming):
    """The step's number beside the cue, but a NaN at each third step."""

    observation_space = spaces.Dict(cue=spaces.Discrete(3), gauges=spaces.Box(0, 9, (2,)))

    def show(self, cue, rng):
        return {"cue": cue, "gauges": np.float32([7, np.nan if self.time == 3 else self.time])}


class Robot(_Naming):
    """The cue is the lit band of the camera, turned by `state`. Neither tells anything alone."""

    def __init__(self, side=18):
        self.side = side
        self.observation_space = spaces.Dict(
            camera=spaces.Box(0, 255, (side, side, 3), np.uint8),
            state=spaces.Box(-np.inf, np.inf, (1,), np.float64),
            order=spaces.Text(9),
        )

    def show(self, cue, rng):
        turn, width = int(rng.integers(3)), self.side // 3
        camera = rng.integers(40, size=(self.side, self.side, 3), dtype=np.uint8)
        camera[:, (cue + turn) % 3 * width :][:, :width, 1] = 200
        return {"camera": camera, "state": np.array([4e11 + turn]), "order": "name it"}


class Rover(_Naming):
    """Every kind of array, under awkward names, with an action of two dimensions."""

    action_space = spaces.Box(-1, 1, (2,))
    observation_space = spaces.Dict(
        {
            "front eye": spaces.Box(0, 255, (20, 16, 3), np.uint8),
            "depth.m": spaces.Box(0, 50, (32, 32)),
            "map": spaces.Box(-1, 2, (5, 6), np.int8),
            "arm": spaces.Tuple([spaces.Box(-9, 9, (2,), np.float64), spaces.Discrete(3)]),
            "value": spaces.Box(0, 1, (1,)),
        }
    )

    def step(self, action):
        return super().step(int(action[0] > 0))

    def show(self, cue, rng):
        self.observation_space.seed(int(rng.integers(2**31)))
        return self.observation_space.sample()


class Scout(Rover):
    """Has arrays that are named as torch's operations are."""

    observation_space = spaces.Dict(
        Rover.observation_space.spaces
        | {name: spaces.Box(0, 1, (2,)) for name in ("linear", "view", "val_0")}
    )


class Errand(gymnasium.Env):
    """Shows a cue once, at a random one of its first `jitter` steps, and asks `delay` later."""

    action_space = spaces.Discrete(3)

    def __init__(self, delay=20, jitter=1, picture=False):
        self.delay, self.jitter, self.picture = delay, jitter, picture
        shape, dtype = ((16, 16), np.uint8) if picture else ((4,), np.float32)
        self.observation_space = spaces.Box(0, 255, shape, dtype)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = self.np_random.integers(3), -self.np_random.integers(self.jitter)
        return self._show(), {}

    def step(self, action):
        is_asked, self.time = self.time == self.delay, self.time + 1
        return self._show(), float(is_asked and action == self.cue), bool(is_asked), False, {}

    def _show(self):
        lamps = np.append((np.arange(3) == self.cue) & (self.time == 0), self.time == self.delay)
        lamps = 255 * lamps.astype(self.observation_space.dtype)
        return np.tile(lamps.repeat(4), (16, 1)) if self.picture else lamps


def blind_cartpole():
    """CartPole without its velocities."""
    space = spaces.Box(-np.inf, np.inf, (2,))
    return TimeLimit(TransformObservation(CartPoleEnv(), lambda x: x[::2], space), 500)
