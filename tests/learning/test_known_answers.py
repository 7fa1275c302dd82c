"""Whole runs in one process, which a seed decides entirely."""

from pathlib import Path

import numpy as np
import pytest

from mullzero.agent.evaluation import EpisodeRunner
from mullzero.planner.service_planner import ServicePlanner
from mullzero.runs.completing import training_config
from mullzero.runs.folder import RunFolder
from mullzero.runs.stored_agent import StoredAgent
from mullzero.services.launcher.launch import launch

QUICK = {
    "budget.env_steps": 1000,
    "budget.warmup_steps": 200,
    "budget.updates_per_step": 0.5,
    "learner.batch_size": 32,
    "learner.learning_rate": 0.005,
    "learner.schedule": "cosine",
    "reanalyzer.weights_interval": 10,
    "targets.discount": 0.5,
    "targets.td_steps": 2,
    "targets.unroll_steps": 2,
    "model.hidden_size": 32,
    "model.latent_size": 16,
}
PREFIX = {"model.value_prefix": True, "model.prefix_horizon": 2, "targets.unroll_steps": 4}


@pytest.fixture
def train(tmp_path, monkeypatch):
    monkeypatch.chdir(Path(__file__).parent)

    def run(environment, overrides):
        config = training_config(f"puzzles:{environment}", QUICK | overrides)
        launch(config, RunFolder(tmp_path), quiet=True)
        stored = StoredAgent.find(tmp_path, "latest")
        planner = ServicePlanner(config, stored.spec, config.evaluator)
        planner.load(stored.weights)
        return stored, planner

    return run


def mean_return(stored, planner):
    with EpisodeRunner(stored.config.env, stored.spec) as runner:
        return runner.score(planner, 50, np.random.default_rng(1)).mean


@pytest.mark.parametrize(
    ("terminates", "reward", "overrides"),
    [
        (True, 1.0, {}),
        (False, 1.0, {}),
        (True, -5e4, {"targets.returns": "gae", "model.scalar_head": "symlog"}),
        (False, 0.005, {"targets.value": "search", "loss.consistency_weight": 2} | PREFIX),
    ],
)
def test_the_learned_value_is_right(train, terminates, reward, overrides):
    kwargs = {"env.kwargs": {"terminates": terminates, "reward": reward}}
    stored, planner = train("Corridor", kwargs | overrides | {"budget.env_steps": 1400})
    states = np.eye(4, dtype=np.float32)[:3]
    values = planner.values(states, np.random.default_rng(0)) / stored.reward_scale
    expected = np.array([1.75, 1.5, 1] if terminates else [2, 2, 2]) * reward
    assert values == pytest.approx(expected, rel=0.05)


def test_a_latent_model_sees_an_end_and_counts_the_risk_of_one_once(train):
    stored, planner = train("Bridge", {"model.outcomes": 0, "budget.env_steps": 1400})
    found, _ = planner.search(np.eye(3)[:2], None, np.random.default_rng(0), simulations=2)
    q_values = found.q_values.mean(1) / stored.reward_scale
    assert q_values == pytest.approx([0.5 * 0.6 * 10, 10], abs=0.5)
    onward = [found.principal_line(row).discounts[0] for row in range(2)]
    assert onward == pytest.approx([1, 0], abs=0.05)


MUZERO = {"search.algorithm": "puct", "search.batch_rounds": False, "loss.consistency_weight": 0}


@pytest.mark.parametrize(
    ("right", "wrong", "overrides"),
    [(0.01, 0.0, {}), (-1e4, -1e5, {"reanalyzer.ratio": 0.5}), (1e5, -2e4, MUZERO)],
)
def test_one_step_episodes_with_masks_learn_at_any_reward_scale(train, right, wrong, overrides):
    stored, planner = train("Quiz", {"env.kwargs": {"right": right, "wrong": wrong}} | overrides)
    assert mean_return(stored, planner) == pytest.approx(right)


def test_continuous_actions_learn_in_an_episode_that_never_ends(train):
    # Random play misses by 1 a step, and always aiming at the centre by 0.33.
    overrides = {
        "env.eval_max_episode_steps": 10,
        "budget.env_steps": 1600,
        "model.hidden_size": 64,
        "model.latent_size": 32,
        "learner.batch_size": 64,
        "targets.unroll_steps": 1,
        "loss.consistency_weight": 0,  # the next target is random
    }
    stored, planner = train("Aim", overrides)
    assert mean_return(stored, planner) > -0.6


@pytest.mark.parametrize(
    ("environment", "target"), [("Catch", 0.95), ("Lock", 0.99), ("NoisyCorridor", 0.85)]
)
def test_the_untuned_agent_solves_what_needs_a_model(tmp_path, monkeypatch, environment, target):
    monkeypatch.chdir(Path(__file__).parent)
    keys = {"budget.env_steps": 8000, "budget.target_return": target}
    config = training_config(f"puzzles:{environment}", keys | {"evaluator.weights_interval": 50})
    assert launch(config, RunFolder(tmp_path), quiet=True).status == "target_reached"
