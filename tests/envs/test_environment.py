import itertools
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from gymnasium.wrappers import TimeLimit

from mullzero.envs.environment import DEFAULT_EVAL_STEPS
from mullzero.errors import CrashError, EnvError, UsageError


class Counter(gymnasium.Env):
    """Observes its step number and pays it. `script` overrides what some steps return."""

    observation_space = Box(0, np.inf, (1,))
    action_space = Discrete(2)

    def __init__(self, script=None):
        self.script = script or {}

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return [0], {"lives": 3}

    def step(self, action):
        self.t += 1
        usual = {"seen": [self.t], "reward": self.t, "over": False, "cut": False, "info": {}}
        return tuple((usual | self.script.get(self.t, {})).values())

    def render(self):
        return np.full((6, 8, 3), self.t, np.uint8)


def scripted(script):
    return lambda: Counter(script)


def episode(env):
    env.reset()
    steps = [env.step(0)]
    while not (steps[-1].terminated or steps[-1].truncated):
        steps.append(env.step(0))
    return steps


def ending(step):
    return step.terminated, step.truncated, step.game_over


def test_repeats_sum_rewards_and_stop_at_the_end(play):
    steps = episode(play(scripted({4: {"over": True}}), action_repeat=3))
    assert [(s.observation.frame[0], s.reward) for s in steps] == [(3, 1 + 2 + 3), (4, 4)]
    assert [ending(s) for s in steps] == [(False, False, False), (True, False, True)]


def test_a_repeat_stops_when_its_action_becomes_illegal(play):
    env = play(scripted({2: {"info": {"action_mask": [0, 1]}}}), action_repeat=3)
    env.reset()
    observation = env.step(0).observation
    assert observation.frame.tolist() == [2]
    assert observation.legal.tolist() == [False, True]


def test_the_cap_counts_decisions_and_truncates_every_episode(play):
    env = play(Counter, action_repeat=2, max_episode_steps=3)
    for _ in range(2):
        last = episode(env)[-1]
        assert last.observation.frame.tolist() == [6]
        assert ending(last) == (False, True, True)


def test_termination_wins_over_the_cap(play):
    (step,) = episode(play(scripted({1: {"over": True}}), max_episode_steps=1))
    assert ending(step) == (True, False, True)


@pytest.mark.parametrize(
    ("factory", "keys", "length"),
    [
        (Counter, {}, DEFAULT_EVAL_STEPS),
        (Counter, {"max_episode_steps": 4}, 4),
        (Counter, {"max_episode_steps": 4, "eval_max_episode_steps": 6}, 6),
        (lambda: TimeLimit(Counter(), 9), {"max_episode_steps": 4}, 9),
        (lambda: TimeLimit(Counter(), 9), {"eval_max_episode_steps": 6}, 6),
    ],
)
def test_evaluation_always_ends(play, factory, keys, length):
    assert len(episode(play(factory, training=False, **keys))) == length


@pytest.mark.parametrize(("training", "rewards"), [(True, [-1, 0, 1]), (False, [-0.5, 0, 3])])
def test_rewards_are_clipped_only_for_training(play, training, rewards):
    factory = scripted({1: {"reward": -0.5}, 2: {"reward": np.zeros(1)}, 3: {"over": True}})
    steps = episode(play(factory, training=training, clip_rewards=True))
    assert [s.reward for s in steps] == rewards
    assert [s.raw_reward for s in steps] == [-0.5, 0, 3]


def test_a_lost_life_ends_the_training_episode_but_not_the_game(play):
    factory = scripted({1: {"info": {"lives": 2}}, 3: {"over": True}})
    env = play(factory, end_on_life_loss=True)
    assert [ending(s) for s in episode(env)] == [(True, False, False)]
    assert [s.reward for s in episode(env)] == [2, 3]
    assert [s.reward for s in episode(env)] == [1]
    assert env.reset(seed=1).frame.tolist() == [0]
    assert len(episode(play(factory, end_on_life_loss=True, training=False))) == 3


def test_the_seed_fixes_a_sequence_of_different_episodes(play):
    def starts(env):
        return [env.reset().frame.tolist() for _ in range(3)]

    env = play("CartPole-v1", seed=5)
    first = starts(env)
    assert first == starts(play("CartPole-v1", seed=5))
    assert all(a != b for a, b in itertools.combinations(first, 2))
    assert env.reset(seed=5).frame.tolist() == first[0]


def test_pixels_observe_the_picture_after_the_repeat(play):
    env = play(Counter, pixels=True, action_repeat=2)
    env.reset()
    np.testing.assert_array_equal(env.step(0).observation.frame, np.full((3, 6, 8), 2))


def test_an_environment_that_gives_no_picture_says_so(play):
    blind = type("Blind", (Counter,), {"render": gymnasium.Env.render})
    with pytest.raises(UsageError, match="gives no picture"):
        play(blind, pixels=True)


def test_the_last_step_may_allow_no_action(play):
    (step,) = episode(play(scripted({1: {"over": True, "info": {"action_mask": [0, 0]}}})))
    assert step.observation.legal is None


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        ({"seen": [np.nan]}, "NaN"),
        ({"seen": [1, 2]}, r"shape \(2,\)"),
        ({"reward": np.nan}, "reward is nan"),
        ({"info": {"action_mask": [0, 0]}}, "allows no action"),
        ({"info": {"action_mask": [1, 1, 1]}}, r"mask has shape \(3,\)"),
    ],
)
def test_a_broken_contract_names_the_environment_and_the_step(play, fault, complaint):
    with pytest.raises(EnvError, match=f"fake_envs:make failed at step 3 .*{complaint}"):
        episode(play(scripted({3: fault})))


@pytest.mark.parametrize(
    ("method", "when"), [("__init__", "being built"), ("reset", "reset"), ("step", "step 1")]
)
def test_an_exit_is_a_crash_but_for_one_while_closing(play, method, when):
    def leave(*args, **kwargs):
        sys.exit(0)

    with pytest.raises(CrashError, match=rf"(?s){when}.*called sys\.exit\(0\).*in leave"):
        episode(play(type("Leaving", (Counter,), {method: leave, "close": leave})))


@pytest.mark.parametrize(
    ("method", "when"), [("__init__", "being built"), ("reset", "reset"), ("step", "step 1")]
)
def test_an_exception_is_reported_with_its_traceback(play, method, when):
    def explode(*args, **kwargs):
        raise OSError("out of coal")

    with pytest.raises(EnvError, match=f"(?s){when}.*in explode.*OSError: out of coal"):
        episode(play(type("Broken", (Counter,), {method: explode})))
