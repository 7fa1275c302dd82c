"""A wrapper that would give each instance statistics of its own is refused by name."""

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.envs.classic_control import CartPoleEnv

from mullzero.config.env import EnvConfig
from mullzero.envs.instance import Instance
from mullzero.envs.pool import EnvPool
from mullzero.errors import UsageError


def pole():
    return gymnasium.make("CartPole-v1")


class Centred(gymnasium.ObservationWrapper):
    level = 0.0

    def observation(self, observation):
        self.level = 0.99 * self.level + 0.01 * observation
        return observation - self.level


class ByTheLargest(gymnasium.RewardWrapper):
    top = 1e-8

    def reward(self, reward):
        self.top = max(self.top, abs(reward))
        return reward / self.top


class Holder:
    """No subclass of any wrapper."""

    def __init__(self, inner):
        self._inner = inner
        self.observation_space, self.action_space = inner.observation_space, inner.action_space

    def reset(self, seed=None):
        return self._inner.reset(seed=seed)

    def step(self, action):
        return self._inner.step(action)


class OwnMoments(CartPoleEnv):
    def __init__(self):
        super().__init__()
        self.count, self.mean, self.var = 0, 0.0, 1.0

    def step(self, action):
        observation, *rest = super().step(action)
        self.count += 1
        self.mean += (observation - self.mean) / self.count
        return observation - self.mean, *rest


class Noisy(gymnasium.ObservationWrapper):
    def observation(self, observation):
        return observation + np.random.default_rng().normal(size=4)


class Smoothed(Centred):
    def reset(self, **keywords):
        self.level = 0.0
        return super().reset(**keywords)


class Connection:
    closed = 0

    def __del__(self):
        Connection.closed += 1


def enclosed():
    seen = []

    def centre(reward):
        seen.append(reward)
        return reward - np.mean(seen)

    return wrappers.TransformReward(pole(), centre)


def frozen():
    env = wrappers.NormalizeObservation(pole())
    env.update_running_mean = False
    return env


def old_gym():
    gym = pytest.importorskip("gym", reason="needs the gym extra")
    return gym.wrappers.NormalizeReward(gym.make("CartPole-v1"))


def deep():
    return Holder(wrappers.TimeLimit(wrappers.NormalizeObservation(pole()), 9))


@pytest.mark.parametrize(
    ("factory", "name"),
    [
        (lambda: wrappers.NormalizeObservation(pole()), "NormalizeObservation"),
        (lambda: wrappers.ClipReward(wrappers.NormalizeReward(pole()), -9, 9), "NormalizeReward"),
        (deep, "NormalizeObservation"),
        (old_gym, "NormalizeReward"),
        (lambda: Holder(Centred(pole())), "Centred"),
        (lambda: ByTheLargest(pole()), "ByTheLargest"),
        (enclosed, "TransformReward"),
        (OwnMoments, "OwnMoments"),
    ],
)
def test_it_is_found_at_any_depth_whoever_wrote_it(play, factory, name):
    if factory is old_gym:
        factory()  # which may skip
    with pytest.raises(UsageError, match=f": {name} keeps running.*normalises .* by itself"):
        play(factory).check(for_training=True)


@pytest.mark.parametrize(
    "factory",
    [
        frozen,
        lambda: Noisy(pole()),
        lambda: Smoothed(pole()),
        lambda: Holder(wrappers.RecordEpisodeStatistics(pole())),
        lambda: wrappers.TransformReward(pole(), lambda reward: reward / 10),
    ],
)
def test_any_other_wrapper_passes_and_is_left_as_it_was(play, factory):
    env, twin = play(factory), play(factory)
    env.check(for_training=True)
    assert env.reset().frame.shape == twin.reset().frame.shape
    assert env.step(0).reward == twin.step(0).reward


def test_nothing_that_has_a_finaliser_is_copied(play):
    def connected():
        env = Smoothed(pole())
        env.connection = Connection()
        return env

    play(connected).check(for_training=True)
    assert not Connection.closed


def test_a_kept_instance_and_an_evaluation_are_checked_too():
    config = EnvConfig(id=f"{__name__}:deep")
    with pytest.raises(UsageError, match="NormalizeObservation"):
        Instance().describe(config)
    with pytest.raises(UsageError, match="Normalize"), EnvPool(config, training=False) as pool:
        pool.describe()
