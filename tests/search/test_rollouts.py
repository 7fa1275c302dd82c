"""In an evaluation, continuous actions are played by the weighted mean of rollouts."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from models.cases import ARM, CPU, make_trainer, random_batch
from search.toy_models import PlaneModel

from mullzero.config.model import ModelConfig
from mullzero.planner import Planner
from mullzero.search import Prediction, SearchConfig, search

MEAN, STD = 0.2, 0.5


class Delayed:
    """The first action is paid after `delay` steps, which the values do not foresee."""

    def __init__(self, delay=1, noise=0.0, ends_at=None):
        self.delay, self.noise, self.ends_at = delay, noise, ends_at

    def root(self, states):
        return self._predict(*torch.zeros(2, len(states)))

    def __call__(self, state, action):
        first, depth = state
        return self._predict(torch.where(depth == 0, action[:, 0], first), depth + 1)

    def _predict(self, first, depth):
        return Prediction(
            state=(first, depth),
            value=self.noise * (1000 * first * (depth + 1)).sin(),
            policy=torch.tensor([MEAN, STD]).repeat(len(first), 1),
            reward=-((first - 0.5) ** 2) * (depth == self.delay),
            discount=(depth != (self.ends_at or -1)).float(),
        )


def run(model, roots=1, *, explore=False, **settings):
    config = SearchConfig(**{"rollout_steps": 4, "q_range_floor": 1e-3} | settings)
    options = {"continuous": True, "explore": explore, "rng": np.random.default_rng(0)}
    return search(model, model.root(range(roots)), config, discount=0.9, **options)


def miss(found):
    return np.abs(found.action - 0.5).mean()


def test_a_candidate_is_worth_the_mean_of_its_returns_along_the_policys_modes():
    model = PlaneModel()
    found = run(model, 3, simulations=5)
    for index in range(5):
        seen, action = model.root(range(3)), torch.tensor(found.candidates[:, index])
        earned, returns = 0, []
        for depth in range(4):
            seen = model(seen.state, action)
            earned, action = earned + 0.9**depth * seen.reward, seen.policy[:, :2].tanh()
            returns.append(earned + 0.9 ** (depth + 1) * seen.value)
        assert found.q_values[:, index] == pytest.approx(sum(returns).numpy() / 4, abs=1e-5)
    mean = (found.policy[..., None] * np.arctanh(found.candidates)).sum(1)
    assert found.action == pytest.approx(np.tanh(mean), abs=1e-5)
    assert found.policy.sum(1) == pytest.approx(1)


@pytest.mark.parametrize("simulations", [1, 2, 7, 16])
def test_with_nothing_to_gain_it_plays_the_mode(simulations):
    found = run(Delayed(delay=9), 4, simulations=simulations)
    assert found.action == pytest.approx(np.full((4, 1), np.tanh(MEAN)), abs=1e-6)


def test_it_finds_a_reward_within_its_steps_unless_the_episode_ends_first():
    assert miss(run(Delayed(delay=4), 32)) < 0.12
    for unseen in (Delayed(delay=5), Delayed(delay=4, ends_at=3)):
        assert miss(run(unseen, 32)) == pytest.approx(0.5 - np.tanh(MEAN), abs=1e-5)


def test_more_simulations_average_out_the_errors_of_the_values():
    model = Delayed(noise=0.3)
    few, many = (run(model, 256, simulations=count) for count in (8, 128))
    assert many.action.std() < 0.4 * few.action.std()
    assert miss(many) < 0.7 * miss(run(model, 256, simulations=128, rollout_steps=0))


@pytest.mark.parametrize("how", [{"explore": True}, {"algorithm": "puct"}, {"simulations": 0}])
def test_every_other_search_is_unchanged(how):
    asked, unasked = (run(PlaneModel(), 4, rollout_steps=steps, **how) for steps in (4, 0))
    assert np.array_equal(asked.action, unasked.action)


def test_the_principal_line_is_the_rollout_of_the_action_up_to_an_end():
    found = run(Delayed(delay=2, ends_at=3), 2)
    line, action = found.principal_line(1), found.action[1, 0]
    assert line.actions[:, 0] == pytest.approx([action, np.tanh(MEAN), np.tanh(MEAN)])
    assert line.rewards == pytest.approx([0, -((action - 0.5) ** 2), 0], abs=1e-6)
    assert line.discounts.tolist() == [1, 1, 0]


@pytest.mark.parametrize(
    ("change", "message"),
    [({"value": torch.full((16,), torch.nan)}, "NaN"), ({"reward": torch.zeros(1)}, "shapes")],
)
def test_a_broken_prediction_is_refused(change, message):
    class Broken(Delayed):
        def __call__(self, state, action):
            return replace(super().__call__(state, action), **change)

    with pytest.raises(ValueError, match=message):
        run(Broken())


def test_the_model_gets_few_rows_at_once_and_states_of_the_roots_dtype():
    calls = []

    class Widening(PlaneModel):
        def root(self, states):
            root = super().root(states)
            return replace(root, state=(root.state[0].half(),))

        def __call__(self, state, action):
            calls.append((len(action), state[0].dtype))
            return super().__call__(state, action)

    found = run(Widening(), 3, simulations=3000)
    assert set(calls) == {(4096, torch.half), (9000 - 2 * 4096, torch.half)}
    exact = run(PlaneModel(), 3, simulations=3000)
    assert found.q_values == pytest.approx(exact.q_values, abs=0.1)


@pytest.mark.parametrize("given", [{"legal": [[True, False] * 8]}, {"noise": np.zeros((1, 16))}])
def test_a_mask_or_noise_is_refused(given):
    model, config = Delayed(), SearchConfig(rollout_steps=2)
    with pytest.raises(ValueError, match="Rollouts take no"):
        search(model, model.root([0]), config, discount=1, continuous=True, explore=False, **given)


def test_a_planner_plays_alike_in_any_batches_and_with_any_kind_of_model_and_heeds_caution():
    trainer = make_trainer(ARM, {"caution": 20}, optimizer={"learning_rate": 0.01})
    for seed in range(10):
        trainer.update(*random_batch(ARM, seed=seed))
    inputs = np.random.default_rng(0).normal(size=(6, *ARM.input_shape)).astype(np.float32)

    def plan(*, caution=0.001, interpreted=True, **options):
        model = ModelConfig(**trainer.network.config.model_dump() | {"caution": caution})
        config = SearchConfig(simulations=6, rollout_steps=3, q_range_floor=1e-3)
        planner = Planner(ARM, model, config, discount=0.9, device=CPU, **options)
        planner.load(trainer.weights())
        if not interpreted:
            planner._model.interpreted = None
        return planner.plan(inputs, None, np.random.default_rng(0), explore=False)

    usual = plan()
    assert usual.policy.max(1).min() > 0.3
    assert plan(caution=1e7).policy == pytest.approx(1 / 6, abs=0.01)
    for other in (plan(interpreted=False), plan(batch_limit=2)):
        assert other.action == pytest.approx(usual.action, abs=0.02)
