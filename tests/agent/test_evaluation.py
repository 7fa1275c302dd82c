"""Scores of episodes that do not run to their end."""

from types import SimpleNamespace

import numpy as np
import pytest
import simulators

from mullzero.agent.evaluation import EpisodeRunner
from mullzero.config.env import EnvConfig
from mullzero.envs import describe, environment
from mullzero.errors import EnvError

PLANNER = SimpleNamespace(
    plan=lambda inputs, *_, **__: SimpleNamespace(action=[0] * len(inputs)),
    simulator=None,
    states=lambda *_: None,
)


def score(name, episodes, keys=(), **kwargs):
    config = EnvConfig(id=f"simulators:{name}", kwargs=kwargs, crash_rate=0.05, **dict(keys))
    with EpisodeRunner(config, describe(config), most=2) as runner:
        result = runner.score(PLANNER, episodes, np.random.default_rng(0))
        return result, runner.pool.new_crashes()


@pytest.mark.parametrize("pay", [1, -1])
def test_a_crash_neither_spoils_nor_flatters_a_score(pay):
    result, crashes = score("Flaky", 20, pay=pay)
    assert (result.returns, result.cut, result.info) == ([6 * pay] * 20, 0, {"time": 6})
    assert crashes == 4


def test_an_episode_is_played_again_from_its_own_seed(monkeypatch):
    monkeypatch.setattr(simulators.Walk, "pay", property(lambda s: s.draw(), lambda *_: 0), False)
    assert score("Flaky", 20)[0].returns == score("Walk", 20)[0].returns


def test_an_episode_that_outlasts_every_instance_counts_as_truncated(caplog):
    result, _ = score("Flaky", 2, lasts=50, length=100)
    assert (result.returns, result.cut) == ([49, 49], 2)
    assert "counts as truncated" in caplog.text


def test_where_steps_cost_it_is_no_better_than_the_worst_that_ended(monkeypatch):
    lives = iter([1000, 1000, *[30] * 10])  # the first instance only tells its spaces

    def make():
        return simulators.Flaky(lasts=next(lives), length=400, pay=-1)

    monkeypatch.setattr(simulators, "make", make, raising=False)
    result, _ = score("make", 2)
    assert (result.returns, result.cut) == ([-400, -400], 1)


def test_an_environment_that_always_raises_gets_no_score():
    with pytest.raises(EnvError, match="the simulator hung up"):
        score("Flaky", 10, lasts=1)


@pytest.mark.parametrize(
    ("keys", "length", "cut"), [({}, 21, 3), ({}, 20, 0), ({"eval_max_episode_steps": 20}, 21, 0)]
)
def test_a_cut_at_the_default_limit_is_reported(monkeypatch, caplog, keys, length, cut):
    monkeypatch.setattr(environment, "DEFAULT_EVAL_STEPS", 20)
    result, _ = score("Walk", 3, keys, length=length)
    assert (result.returns, result.cut) == ([20] * 3, cut)
    assert caplog.text.count("env.eval_max_episode_steps") == bool(cut)
