"""An episode that repeats itself is ended early, with the return of one that is played out."""

from types import SimpleNamespace
from unittest.mock import Mock

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from toy_games import LARGEST_PILE, Sticks

from mullzero.agent.evaluation import EpisodeRunner
from mullzero.agent.opponents import AgentOpponent
from mullzero.config import load_config
from mullzero.config.env import EnvConfig
from mullzero.envs import describe, environment

LIMIT = 1000


@pytest.fixture(autouse=True)
def a_tenth_of_the_steps(monkeypatch):
    monkeypatch.setattr(environment, "DEFAULT_EVAL_STEPS", LIMIT)
    monkeypatch.setattr("mullzero.agent.stalls._PATIENCE", 100)
    monkeypatch.setattr("mullzero.agent.stalls._LONG_STALL", 500)


def always(action):
    return SimpleNamespace(
        plan=lambda inputs, *_, **__: SimpleNamespace(action=np.full(len(inputs), action)),
        simulator=None,
        states=lambda *_: None,
    )


class Room(gymnasium.Env):
    """Action 0 pays by a hidden clock. Action 1 leaves by a door, for 7."""

    observation_space, action_space = Box(0, 999, (1,)), Discrete(3)

    def __init__(self, pay=(0,), ends=None, chance=1.0):
        self.pay, self.ends, self.chance = pay, ends, chance

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        is_over = action == 1 or self.time == self.ends
        reward = self.pay[self.time % len(self.pay)] * (self.np_random.random() < self.chance)
        return np.zeros(1, np.float32), reward + 7 * is_over, is_over, False, {"left": is_over}


class Serving(Room):
    """Action 2 serves one of three balls. Each flies for 30 steps, and then pays 1."""

    def step(self, action):
        is_flying = self.time % 30 > 0 or action == 2
        self.time += is_flying
        return (
            np.float32([self.time]),
            is_flying and self.time % 30 == 0,
            self.time == 90,
            False,
            {},
        )


class Field(Room):
    """Action 0 walks east, into a rock. One step aside, the way is clear to a prize."""

    observation_space, action_space = Box(-999, 999, (2,)), Discrete(4)

    def reset(self, *, seed=None, options=None):
        self.place = np.zeros(2, np.float32)
        return self.place, {}

    def step(self, action):
        place = self.place + np.float32([(1, 0), (0, 1), (-1, 0), (0, -1)][action])
        self.place = self.place if tuple(place) == (1, 0) else place
        return self.place, int(self.place[0] == 99), self.place[0] == 99, False, {}


class GiveBack(Sticks):
    """The last stick wins, but move 0 gives one back, so a game need never end."""

    MOVE = 0

    @staticmethod
    def rules(pile, move):
        return int(pile == 0), False

    def reset(self, seed=None):
        super().reset(seed)
        self.pile = LARGEST_PILE

    def step(self, move):
        if move == self.MOVE:
            self.pile = min(self.pile + 1, LARGEST_PILE) + 1
        super().step(move)


def with_a_limit_of_its_own():
    return gymnasium.wrappers.TimeLimit(Room(pay=(1,)), 700)


def play(config, episodes, planner=None, opponent=None, **options):
    with EpisodeRunner(config, describe(config), **options) as runner:
        return runner.score(
            planner or always(0), episodes, np.random.default_rng(0), opponent
        ), runner


@pytest.mark.parametrize(
    ("name", "kwargs", "stalled"),
    [
        ("Room", {}, 3),  # and the door, which the agent never took, earns it nothing
        ("Room", {"pay": [-1]}, 3),
        ("Room", {"pay": [0, 0, 1, 0, -3, 0, 0]}, 3),
        ("Room", {"pay": [1] + [0] * 39}, 3),
        ("Room", {"pay": [1], "chance": 0.5}, 0),
        ("Room", {"ends": 400}, 0),
        ("Room", {"pay": [-1], "ends": 500}, 0),
        ("Room", {"ends": 900}, 0),
        ("Room", {"pay": [-1], "ends": 999}, 0),
        ("Room", {"pay": [0, 1] + [0] * 798}, 0),
        ("with_a_limit_of_its_own", {}, 0),
        ("Field", {}, 3),  # and nobody leads the agent round the rock
    ],
)
def test_the_score_is_that_of_episodes_played_out(monkeypatch, name, kwargs, stalled):
    config = EnvConfig(id=f"{__name__}:{name}", kwargs=kwargs)
    score, runner = play(config, 4)
    monkeypatch.setattr("mullzero.agent.stalls._PATIENCE", LIMIT)
    whole, patient = play(config, 4)
    assert (score.returns, score.info) == (whole.returns, whole.info)
    assert (runner.stalled, patient.stalled) == (stalled, 0)
    assert not stalled or runner.steps < 0.7 * patient.steps


def test_an_agent_that_waits_for_ever_is_served_and_progress_is_told(monkeypatch, caplog):
    monkeypatch.setattr("mullzero.agent.evaluation._PROGRESS_SECONDS", 0)
    told = []
    score, runner = play(EnvConfig(id=f"{__name__}:Serving"), 2, tell=told.append)
    assert (score.returns, score.cut) == ([3, 3], 0)
    assert "serves for it with action 2" in caplog.text
    assert told[-1] == f"Evaluating: 2 of 2 episodes are over, after {runner.steps:,} steps."


def test_a_view_that_recurs_is_not_searched_again():
    planner = Mock(wraps=always(0), simulator=None)
    _, runner = play(EnvConfig(id=f"{__name__}:Room", kwargs={"pay": [1]}), 2, planner)
    assert planner.plan.call_count < 5 < 500 < runner.steps


def test_breakout_is_served():
    pytest.importorskip("ale_py")
    config = load_config("ALE/Breakout-v5", ["env.image_size=42"]).env
    score, runner = play(config, 1)
    assert (score.cut, score.info["lives"]) == (0, 0)
    assert runner.steps < 1000


def test_a_game_that_goes_round_is_a_draw():
    stubborn = Mock(wraps=always(GiveBack.MOVE), simulator=None)
    score, runner = play(
        EnvConfig(id=f"{__name__}:GiveBack"), 10, stubborn, AgentOpponent(stubborn)
    )
    assert runner.stalled + 1 == score.returns.count(0) > 5  # The first is played to the limit.
    assert stubborn.plan.call_count < 100 < runner.steps < 2000
