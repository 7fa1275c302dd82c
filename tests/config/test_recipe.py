"""The default agent follows from spaces and budgets, and yields to what is asked for."""

from dataclasses import replace

import gymnasium
import pytest

from mullzero.config import load_config
from mullzero.config.loading import flatten, resolve
from mullzero.runs.stored_agent import StoredAgent


def settings(source, *overrides):
    keys = flatten(load_config(source, overrides).model_dump())
    return {key: value for key, value in keys.items() if not key.startswith(("env.", "evaluator."))}


def lake():
    return gymnasium.make("FrozenLake-v1")


@pytest.mark.parametrize(
    ("named", "other"),
    [
        ("FrozenLake-v1", f"{__name__}:lake"),
        ("dmc-small", "dmc/cartpole-swingup"),
        ("minatar", "MinAtar/Breakout-v1"),
        ("atari-small", "ALE/Pong-v5"),
    ],
)
@pytest.mark.parametrize("steps", [5000, 100_000])
def test_no_name_or_small_preset_changes_the_agent(named, other, steps):
    budget = f"budget.env_steps={steps}"
    assert settings(named, budget) == settings(other, budget)


def test_a_key_declines_the_part_that_it_contradicts():
    config = load_config("Pendulum-v1", ["model.projector_size=32", "targets.gae_lambda=0.2"])
    assert (config.model.consistency, config.loss.consistency_weight) == ("projected", 2)
    assert (config.targets.returns, config.targets.final_lambda) == ("q_lambda", None)


def test_a_whole_config_takes_nothing_from_the_recipe_whatever_its_budget():
    keys = load_config("cartpole").model_dump()
    keys["budget"]["env_steps"] = 10**6
    assert resolve(keys).model_dump() == keys


def test_a_preset_loads_without_its_simulator():
    assert load_config("minatar", ["env.family=null", "env.id=absent:make"]).env.id == "absent:make"


def test_a_long_run_evaluates_twenty_times_unless_it_waits_for_a_target():
    long = ["budget.env_steps=400000"]
    assert load_config("CartPole-v1", long).evaluator.weights_interval == 5000
    aimed = load_config("CartPole-v1", [*long, "budget.target_return=475"])
    assert aimed.evaluator.weights_interval == 500


@pytest.mark.parametrize(
    ("budget", "interval"),
    [
        (["env_steps=1000000", "updates_per_step=0.02"], 1000),
        (["env_steps=40000", "offline_updates=30000"], 2000),
        (["env_steps=100000000"], 10_000),
    ],
)
def test_evaluations_follow_the_updates_that_the_run_will_make(budget, interval):
    config = load_config("CartPole-v1", [f"budget.{key}" for key in budget])
    assert config.evaluator.weights_interval == interval


@pytest.mark.parametrize(
    ("source", "is_cut"),
    [("MinAtar/Breakout-v1", True), ("MiniGrid-DoorKey-5x5-v0", False), ("LunarLander-v3", False)],
)
def test_returns_are_cut_only_where_that_helped(source, is_cut):
    assert load_config(source).targets.cut_returns == is_cut


@pytest.mark.parametrize(
    ("overrides", "is_filmed"),
    [
        ([], True),
        (["budget.env_steps=5000"], False),
        (["env.image_size=24"], False),
        (["model.image_state=grid"], False),
        (["model.conv_blocks=2"], False),
    ],
)
def test_only_a_large_camera_in_a_long_run_is_shifted_and_read_by_fourier_features(
    overrides, is_filmed
):
    config = load_config("atari-small", overrides)
    chosen = config.loss.augmentation, config.model.camera_waves > 0, config.model.sketch_waves > 0
    assert chosen == (is_filmed,) * 3


def test_a_long_run_on_a_tabular_task_searches_one_step():
    assert load_config("FrozenLake-v1").search.simulations == lake().action_space.n


def test_a_search_that_counts_visits_keeps_its_simulations_and_prior_on_a_tabular_task():
    search = load_config("FrozenLake-v1", ["search.algorithm=puct"]).search
    assert (search.simulations, search.uniform_prior) == (8, 0.02)


def test_a_run_has_the_network_of_its_start_weights_whatever_its_budget(untrained):
    start, long = f"start.weights={untrained('cartpole')}", "budget.env_steps=100000"
    started, fresh = settings("cartpole", start, long), settings("cartpole", long)
    assert load_config("cartpole", [start, long]).model == load_config("cartpole").model
    assert {key.partition(".")[0] for key in fresh if fresh[key] != started[key]} == {
        "model",
        "start",
    }


@pytest.mark.parametrize("other", ["env.id=Acrobot-v1", "model.latent_size=8"])
def test_start_weights_do_not_shape_another_task_or_a_network_that_is_asked_for(untrained, other):
    start, keys = f"start.weights={untrained('cartpole')}", ["budget.env_steps=100000", other]
    assert load_config("cartpole", [start, *keys]).model == load_config("cartpole", keys).model


def test_asking_for_reconstruction_keeps_the_network_of_the_start_weights(untrained):
    keys = [f"start.weights={untrained('cartpole')}", "budget.env_steps=100000"]
    sketched = load_config("cartpole", [*keys, "model.sketch_waves=3"]).model
    assert sketched == load_config("cartpole").model.model_copy(update={"sketch_waves": 3})


def test_start_weights_bring_no_reconstruction(untrained):
    start = f"start.weights={untrained('cartpole', 'model.sketch_waves=3')}"
    assert load_config("cartpole", [start]).model == load_config("cartpole").model


def test_start_weights_bring_no_code(untrained):
    stored = StoredAgent.find(path := untrained("cartpole", "model.hidden_size=8"))
    model = stored.config.model.model_copy(update={"factory": "elsewhere:body"})
    replace(stored, config=stored.config.model_copy(update={"model": model})).save(path)
    assert load_config("cartpole", [f"start.weights={path}"]).model == load_config("cartpole").model
