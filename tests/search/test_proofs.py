"""The search of an exact model, against minimax on random small games."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch
from search.toy_models import PlaneModel, TableModel

from mullzero.search import Prediction, SearchConfig, search

ROUNDS = {"batch_rounds": True, "candidates": 3}
SETTINGS = [ROUNDS, {}, {"algorithm": "puct"}, {"algorithm": "puct", "q_normalization": "tree"}]


class Game:
    """Moves lead to later states. The network's values are noise, and its priors are sharp."""

    def __init__(self, players, discount, *, pays_on_the_way, bound=np.inf, cuts=0.0, states=14):
        rng, edges = np.random.default_rng(players + states), (states, 4)
        self.after = np.arange(states)[:, None] + rng.integers(2, 6, edges)
        ends = (self.after >= states) | (rng.random(edges) < 0.1)
        self.after[ends] = 0
        self.turn = np.where(ends, 0, np.where(rng.random(edges) < 0.8 * (players - 1), -1, 1))
        self.reward = rng.integers(-1, 2, edges) * (ends | pays_on_the_way)
        self.legal = (rng.random(edges) < 0.7) | (np.arange(4) == 1)
        self.cut = (rng.random(edges) < cuts) & ~ends
        self.value, self.logits = rng.uniform(-1, 1, states), rng.normal(0, 5, edges)
        self.discount, self.bound, self.steps = discount, bound, 0
        self.q = np.zeros(edges)
        for s in reversed(range(states)):
            best = np.where(self.cut[s], self.value[self.after[s]], self.q[self.after[s]].max(1))
            worth = self.reward[s] + discount * self.turn[s] * best
            self.q[s] = np.where(self.legal[s], worth, -np.inf)

    def root(self, states):
        return self._predict(np.array(states), np.zeros(len(states)))

    def __call__(self, state, action):
        edge = s, _ = state[0].numpy(), action.numpy()
        assert (s >= 0).all(), "stepped on from an end"
        assert self.legal[edge].all()
        self.steps += len(s)
        said = self._predict(self.after[edge], self.reward[edge])
        is_over = torch.tensor((self.turn[edge] == 0) | self.cut[edge])
        return replace(
            said,
            state=(torch.where(is_over, -1, said.state[0]),),
            discount=torch.tensor(self.turn[edge]),
            truncated=torch.tensor(self.cut[edge]),
        )

    def search(self, states, simulations, settings=ROUNDS, **options):
        config = SearchConfig(simulations=simulations, **settings)
        options = {"rng": np.random.default_rng(0), "discount": self.discount} | options
        return search(self, self.root(states), config, **options)

    def _predict(self, s, reward):
        return Prediction(
            state=(torch.tensor(s),),
            value=torch.tensor(self.value[s]),
            policy=torch.tensor(self.logits[s]),
            reward=torch.tensor(reward),
            legal=torch.tensor(self.legal[s]),
            bounds=torch.tensor([[-self.bound, self.bound]] * len(s)),
        )


@pytest.mark.parametrize("settings", SETTINGS)
def test_what_is_proven_is_minimax_and_the_search_ends_there(settings):
    kinds = [{"pays_on_the_way": True}, {"pays_on_the_way": False, "bound": 1.0}]
    for players, discount, kind in itertools.product((1, 2), (1.0, 0.9), kinds):
        game, states = Game(players, discount, **kind), range(14)
        best = game.q.max(1)
        for simulations in (5, 1000):
            game.steps = 0
            found = game.search(states, simulations, settings)
            exact = found.proven_actions
            np.testing.assert_allclose(found.q_values[exact], game.q[exact], atol=1e-6)
            np.testing.assert_allclose(
                found.root_value[found.proven], best[found.proven], atol=1e-6
            )
            is_wrong = game.q < best[:, None] - 1e-6
            assert not found.policy[is_wrong & found.proven[:, None]].any()
            assert not is_wrong[states, found.action][found.proven].any()
            assert found.visits.sum() == game.steps
            assert found.visits.sum(1)[~found.proven].tolist() == [5] * (~found.proven).sum()
        assert found.proven.all()
        for s in states:
            line = found.principal_line(s)
            signs = np.cumprod([1, *discount * line.discounts[:-1]])
            assert (line.discounts[-1], signs @ line.rewards) == (0, pytest.approx(best[s]))


def test_a_truncation_bootstraps_and_proves_nothing():
    game = Game(1, 0.9, pays_on_the_way=True, cuts=0.3)
    found = game.search(range(14), 1000)
    np.testing.assert_allclose(found.root_value, game.q.max(1), atol=1e-6)
    is_cut = game.cut & game.legal
    assert is_cut.any()
    assert not found.proven_actions[is_cut].any()
    assert not found.proven[is_cut.any(1)].any()


@pytest.mark.parametrize("bound", [1.0, np.inf])
def test_proofs_overrule_the_prior_the_noise_and_estimates_that_overshoot(bound):
    game = Game(2, 1.0, pays_on_the_way=False, bound=bound, states=8)
    game.legal[:], game.turn[:], game.reward[:], game.after[:] = True, -1, 0, 7  # 7 never ends
    game.value[:], game.logits[:] = 0, 0
    game.turn[1, 0], game.reward[1, 0], game.logits[1, 0] = 0, 1, 9  # 1 wins at once
    game.after[2], game.legal[2, 1:] = 1, False  # 2 must go to 1
    game.after[3, :2], game.turn[3, 3], game.reward[3, 3] = (2, 6), 0, 1  # 3 wins late, or at once
    game.after[4, :3], game.after[5], game.after[5, 2] = 1, 1, 0  # 4 has one way out, 5 has none
    game.after[0], game.legal[0, 1:] = 3, False
    game.value[6], game.logits[3:6] = -1.05, [30, 20, 10, 0]
    game.after[6], game.turn[6], game.legal[6, 1:] = 6, 1, False
    noise = np.tile([9.0, 6, 3, 0], (3, 1))
    found = game.search([3, 4, 5], 60, ROUNDS | {"candidates": 4}, noise=noise)
    assert found.action.tolist() == [3, 3, 2]
    assert found.policy.tolist() == np.eye(4)[[3, 3, 2]].tolist()


def test_without_ends_the_trees_are_those_of_any_model():
    model, config = TableModel.random(5), SearchConfig(simulations=40)

    def exact(said):
        return replace(said, bounds=torch.tensor([[-np.inf, np.inf]] * len(said.value)))

    root, options = model.root(range(20)), {"discount": 0.9, "explore": False}
    found = search(lambda *step: exact(model(*step)), exact(root), config, **options)
    plain = search(model, root, config.model_copy(update={"batch_rounds": True}), **options)
    assert found.visits.tolist() == plain.visits.tolist()
    np.testing.assert_allclose(found.policy, plain.policy, atol=1e-5)
    np.testing.assert_allclose(found.root_value, plain.root_value, atol=1e-5)


def test_a_root_does_not_depend_on_its_batch_and_goes_on_with_its_subtree():
    game = Game(2, 1.0, pays_on_the_way=False, bound=1.0, states=30)
    together = game.search(range(30), 20, explore=False)
    for s in range(0, 30, 3):
        alone = game.search([s], 20, explore=False)
        assert alone.q_values.tolist() == together.q_values[[s]].tolist()
    kept = [together.subtree(s, node=1) for s in range(30)]
    kept = [each for each in kept if each.state[0][0] >= 0]
    states = [int(each.state[0][0]) for each in kept]
    assert max(len(each.untried) for each in kept) > 5
    game.steps = 0
    found = game.search(states, 5000, subtrees=kept)
    assert found.visits.sum() == game.steps + sum(len(each.untried) - 1 for each in kept)
    assert found.proven.all()
    assert found.root_value.tolist() == game.q[states].max(1).tolist()


def test_sampled_actions_prove_only_their_own_ends():
    model = PlaneModel()

    def ending(said):
        return replace(
            said,
            discount=torch.zeros(len(said.value)),
            bounds=torch.tensor([[-99.0, 99]] * len(said.value)),
        )

    root, config = ending(model.root(range(3))), SearchConfig(simulations=20, candidates=4)
    found = search(lambda *step: ending(model(*step)), root, config, discount=1, continuous=True)
    assert found.proven_actions.all()
    assert not found.proven.any()
    assert found.visits.tolist() == [[1] * 4] * 3
    assert found.action.tolist() == found.candidates[range(3), found.q_values.argmax(1)].tolist()
