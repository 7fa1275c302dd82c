"""In play, a search overrules the policy only for a gain beyond the value's errors in training."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from models.cases import ARM, CPU, VECTOR, assert_same_arrays, make_trainer, random_batch

from mullzero.config.model import ModelConfig
from mullzero.config.search import SearchSection
from mullzero.errors import DivergenceError
from mullzero.planner import Planner
from mullzero.search import Prediction

MARGIN, NOISE, ROOTS = 16.0, 0.25, 32
MEAN = 0.2


class Noisy:
    """Values are noise. The policy prefers action 0, or `MEAN`, and a first move may pay."""

    def __init__(self, spec, gain):
        self.continuous, self.gain = spec.continuous, gain

    def load(self, weights):
        pass

    def needs_padding(self, roots):
        return False

    def begin(self, inputs, rng):
        place = torch.from_numpy(inputs[:, 0])
        return self, self.predict(place, 0 * place, torch.ones_like(place))

    def __call__(self, state, action):
        (place, is_root), move = state, action[:, 0] if self.continuous else action
        paid = move - np.tanh(MEAN) if self.continuous else action == 2
        return self.predict((97 * place + 31 * move).sin(), self.gain * paid * is_root, 0 * place)

    def predict(self, place, reward, is_root):
        policy = torch.tensor([MEAN, MEAN, 0.5, 0.5] if self.continuous else [1.0, 0, 0])
        return Prediction(
            state=(place, is_root),
            value=NOISE * place,
            policy=policy.repeat(len(place), 1),
            reward=reward,
        )


def plan(spec, simulations, *, error=1.0, gain=0.0, explore=False):
    search = SearchSection(simulations=simulations, candidate_noise=0.3)
    planner = Planner(spec, ModelConfig(caution=MARGIN), search, discount=0.9, device=CPU)
    planner._model = Noisy(spec, gain)
    planner.load({"error.mean": np.float32(error)})
    rng = np.random.default_rng(0)
    inputs = rng.uniform(-1, 1, (ROOTS, *spec.input_shape)).astype(np.float32)
    return planner.plan(inputs, None, rng, explore=explore)


def kept(spec, found):
    """The share of roots at which the policy's own action is played."""
    return np.isclose(found.action, np.tanh(MEAN) if spec.continuous else 0).mean()


@pytest.mark.parametrize("simulations", [16, 400])
@pytest.mark.parametrize("spec", [VECTOR, ARM], ids=["discrete", "continuous"])
def test_noise_does_not_overrule_the_policy_but_a_clear_gain_does(spec, simulations):
    assert kept(spec, plan(spec, simulations, error=0)) < 0.8
    assert kept(spec, plan(spec, simulations)) == 1
    action = plan(spec, simulations, gain=MARGIN).action
    gains = action[:, 0] > np.tanh(MEAN) + 0.1 if spec.continuous else action == 2
    assert gains.mean() > 0.9


@pytest.mark.parametrize("spec", [VECTOR, ARM], ids=["discrete", "continuous"])
def test_an_exploring_search_is_unchanged(spec):
    assert_same_arrays(*(vars(plan(spec, 16, error=x, explore=True)) for x in (0, 1)))


def test_the_running_error_reaches_the_weights_and_a_checkpoint():
    def trainer():
        return make_trainer(VECTOR, {"caution": 20}, optimizer={"average_updates": 10})

    first, resumed, expected = trainer(), trainer(), 0.0
    for seed in range(6):
        assessment, _ = first.update(*random_batch(VECTOR, seed=seed))
        expected += 0.01 * (assessment.metrics["value_error"] - expected)
    assert first.weights()["error.mean"] == pytest.approx(expected, rel=1e-4)
    assert expected > 0.1
    resumed.restore(first.state())
    assert_same_arrays(resumed.weights(), first.weights())

    frames, targets, weight = random_batch(VECTOR)
    with pytest.raises(DivergenceError):
        first.update(frames, replace(targets, value=targets.value * np.nan), weight)
    assert_same_arrays(resumed.weights(), first.weights())
