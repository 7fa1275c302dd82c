import random
import time

import gymnasium
import numpy as np
import pytest

from mullzero.config.env import EnvConfig
from mullzero.envs import describe


class Walk(gymnasium.Env):
    """It starts anywhere, and its fifth step adds a number that `source` gives."""

    observation_space = gymnasium.spaces.Box(-9, 9, (1,))
    action_space = gymnasium.spaces.Discrete(2)
    steps = 0

    def __init__(self, source, pause=0.0):
        self.source, self.pause = source, pause
        self.out_of_reach = np.random.default_rng(0).random

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.hidden = 0, self.np_random.random()
        self.place = 0.0 if self.source in ("hidden", "out of reach") else random.random()
        return np.array([self.place], np.float32), {}

    def step(self, action):
        if self.pause:  # Even a sleep of 0 gives the core away.
            time.sleep(self.pause)
        Walk.steps, self.time = Walk.steps + 1, self.time + 1
        draw = {
            "np_random": self.np_random.random,
            "numpy": np.random.random,
            "python": random.random,
            "out of reach": self.out_of_reach,
            "hidden": lambda: self.hidden,
            "unused": lambda: 0 * self.np_random.random(),
        }[self.source]
        self.place += draw() if self.time == 5 else action
        return np.array([self.place], np.float32), 0.0, self.time == 6, False, {}


def walk(source, pause=0.0, **keys):
    return EnvConfig(id=f"{__name__}:Walk", kwargs={"source": source, "pause": pause}, **keys)


@pytest.mark.parametrize("source", ["np_random", "numpy", "python", "out of reach", "hidden"])
def test_chance_is_found_wherever_it_comes_from_and_leaves_the_global_generators(source):
    before = random.getstate(), np.random.get_state()[1].tolist()
    assert describe(walk(source)).has_chance
    assert (random.getstate(), np.random.get_state()[1].tolist()) == before


def test_a_random_start_and_a_draw_that_changes_nothing_are_no_chance():
    assert not describe(walk("unused")).has_chance
    assert not describe(EnvConfig(id="CartPole-v1")).has_chance
    for slips in (False, True):
        lake = EnvConfig(id="FrozenLake-v1", kwargs={"is_slippery": slips})
        assert describe(lake).has_chance == slips


def test_a_counted_instance_is_not_tried_and_a_slow_one_not_for_long():
    Walk.steps = 0
    describe(walk("np_random", instances=1))
    assert Walk.steps == 0
    describe(walk("np_random", pause=0.02))
    assert 0 < Walk.steps < 4


def test_wide_counts_are_whole_numbers_of_which_some_dwarf_the_rest():
    pytest.importorskip("pyspiel")
    assert describe(EnvConfig(id="openspiel/2048")).has_wide_counts
    for config in (walk("unused"), EnvConfig(id="FrozenLake-v1"), EnvConfig(id="restorable:Walk")):
        assert not describe(config).has_wide_counts


@pytest.mark.parametrize(
    ("name", "keys", "falls"),
    [
        ("Ant-v5", {}, True),
        ("Hopper-v5", {}, True),
        ("Hopper-v5", {"kwargs": {"terminate_when_unhealthy": False}}, False),
        ("Reacher-v5", {"max_episode_steps": 20}, False),
    ],
)
def test_an_early_end_is_a_termination_and_no_time_limit(name, keys, falls):
    pytest.importorskip("mujoco")
    assert describe(EnvConfig(id=name, **keys)).has_early_ends == falls


@pytest.mark.parametrize("name", ["InvertedPendulum-v5", "CartPole-v1"])
def test_a_fall_is_not_looked_for_without_several_continuous_actions(name):
    pytest.importorskip("mujoco")
    assert not describe(EnvConfig(id=name)).has_early_ends
