"""Sampled actions that end in one-hot choices."""

import numpy as np
import pytest
import torch

from mullzero.search import Prediction, SearchConfig, search
from mullzero.search.greedy import follow_policy

CHOICES = (3, 2, 2)
CHANCES = [0.6, 0.3, 0.1, 0.5, 0.5, 0.2, 0.8]
PAY = torch.tensor([0.0, 0, 1, 4, 0, 2, 1, 0])


class Panel:
    """One dimension and three choices, with one policy everywhere. It keeps the actions it gets."""

    def __init__(self):
        self.actions = []

    def root(self, count):
        return self.predict(torch.zeros(count))

    def __call__(self, state, action):
        self.actions.append(action.clone())
        return self.predict(action @ PAY)

    def predict(self, reward):
        policy = torch.tensor([0.5, *np.log(CHANCES), 0.3, *[9.0] * 7]).float()
        policy = policy.repeat(len(reward), 1)
        return Prediction(state=(reward,), value=0 * reward, policy=policy, reward=reward)

    def search(self, roots, config, **options):
        options = {
            "continuous": True,
            "choices": CHOICES,
            "rng": np.random.default_rng(0),
        } | options
        return search(self, self.root(roots), config, discount=0.9, **options)


@pytest.mark.usefixtures("backend")
def test_options_are_sampled_by_their_chances_at_the_root_and_below():
    model = Panel()
    model.search(2000, SearchConfig(simulations=2, candidates=1, widened_fraction=0))
    at_root, below = (actions.numpy() for actions in model.actions)
    for actions in (at_root, below):
        assert (np.add.reduceat(actions, [1, 4, 6], axis=1) == 1).all()
        assert np.isin(actions[:, 1:], [0, 1]).all()
        np.testing.assert_allclose(actions[:, 1:].mean(0), CHANCES, atol=0.04)
        dimension = np.arctanh(actions[:, 0])
        np.testing.assert_allclose([dimension.mean(), dimension.std()], [0.5, 0.3], atol=0.03)
    assert (at_root[:, 1:] != below[:, 1:]).any(1).mean() > 0.5


@pytest.mark.usefixtures("backend")
def test_the_best_legal_combination_is_played():
    legal = np.ones((2, 8), bool)
    legal[1, [3, 5]] = False
    config = SearchConfig(simulations=128, candidates=128, batch_rounds=True)
    found = Panel().search(2, config, legal=legal)
    assert found.action[:, 1:].tolist() == [[0, 0, 1, 0, 1, 1, 0], [0, 1, 0, 1, 0, 1, 0]]
    assert not found.candidates[1][:, [3, 5]].any()


def test_the_policy_alone_takes_its_likeliest_options():
    model, mode = Panel(), [np.tanh(0.5), 1, 0, 0, 1, 0, 0, 1]
    follow_policy(model, model.root(1), 0.9, continuous=True, choices=CHOICES)
    np.testing.assert_allclose(model.actions[0], [mode], rtol=1e-6)
    found = model.search(1, SearchConfig(simulations=0), explore=False)
    np.testing.assert_allclose(found.action, [mode], rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"choices": (5, 4)}, "at most 8"),
        ({"continuous": False}, "continuous=True"),
        ({"legal": [[1, 1, 1, 1, 0, 0, 1, 1]]}, "no legal action"),
    ],
)
def test_what_does_not_fit_is_refused(options, complaint):
    with pytest.raises(ValueError, match=complaint):
        Panel().search(1, SearchConfig(), **options)
