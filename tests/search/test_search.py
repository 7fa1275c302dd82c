"""What a caller of `search` can count on."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from search.toy_models import PlaneModel, TableModel

from mullzero.search import Prediction, SearchConfig, search

pytestmark = pytest.mark.usefixtures("backend")
FIELDS = ("action", "policy", "root_value", "visits", "q_values")


def run(model, states, *, discount=0.9, explore=True, options=(), **settings):
    options = {"rng": np.random.default_rng(0), "continuous": model.continuous, **dict(options)}
    config = SearchConfig(**settings)
    return search(model, model.root(states), config, discount=discount, explore=explore, **options)


def bandit(rewards, prior, value=0.0):
    """From state 0, an action pays its reward and leads to a state that is worth nothing."""
    ones = np.ones(len(rewards), int)
    return TableModel([ones, ones], [rewards, 0 * ones], [value, 0], [np.log(prior), 0 * ones])


def test_worked_example_of_the_improved_policy():
    model = bandit([1, 2, 9], prior=[0.5, 0.3, 0.2], value=1.2)
    result = run(model, [0], simulations=3, candidates=2, options={"noise": [[9, 0, 0]]})
    assert result.visits.tolist() == [[2, 1, 0]]
    assert result.q_values[0] == pytest.approx([1, 2, 1.33125])
    assert result.policy[0] == pytest.approx([0.0089, 0.9711, 0.0200], abs=1e-4)
    assert result.root_value[0] == pytest.approx((1.2 + 1 + 2 + 1) / 4)


@pytest.mark.parametrize("q_normalization", ["node", "tree"])
def test_puct_starts_from_the_prior_and_counts_the_roots_own_value(q_normalization):
    model = bandit([0, 0, 4], prior=[0.2, 0.3, 0.5], value=10)
    settings = {"algorithm": "puct", "simulations": 1, "q_normalization": q_normalization}
    result = run(model, [0], explore=False, **settings)
    assert result.visits.tolist() == [[0, 0, 1]]
    assert result.root_value.tolist() == [(10 + 4) / 2]


@pytest.mark.parametrize("q_normalization", ["node", "tree"])
@pytest.mark.parametrize("variant", [{"algorithm": "puct"}, {}, {"batch_rounds": True}], ids=str)
def test_a_root_alone_equals_the_same_root_in_a_shuffled_batch(variant, q_normalization):
    rng, model = np.random.default_rng(0), TableModel.random(actions=6)
    legal, noise = rng.random((7, 6)) < 0.7, rng.gumbel(size=(7, 6))

    def some(states):
        options = {
            "legal": legal[states],
            "noise": None if "algorithm" in variant else noise[states],
        }
        settings = {"q_normalization": q_normalization, **variant}
        return run(model, states, explore=False, options=options, **settings)

    shuffled = rng.permutation(7)
    together = some(shuffled)
    for row, state in enumerate(shuffled):
        alone = some([state])
        for name in FIELDS:
            expected = getattr(together, name)[row]
            np.testing.assert_allclose(getattr(alone, name)[0], expected, atol=1e-5)


@pytest.mark.parametrize("algorithm", ["gumbel", "puct"])
def test_illegal_actions_get_nothing_however_likely_and_rewarding(algorithm):
    model = bandit([100, -1, -2], prior=[1, 1e-200, 1e-250], value=50)
    options = {"legal": [[False, True, True]] * 50}
    result = run(model, [0] * 50, algorithm=algorithm, c_scale=100, options=options)
    assert not result.visits[:, 0].any()
    assert not result.policy[:, 0].any()
    assert result.policy.sum(1) == pytest.approx(1)
    assert result.action.all()


@pytest.mark.parametrize("algorithm", ["gumbel", "puct"])
def test_without_simulations_the_policy_acts_alone(algorithm):
    model, prior = bandit([9, 0, 0], prior=[0.1, 0.6, 0.3], value=2), [0.1, 0.6, 0.3]
    explored = run(model, [0] * 4000, algorithm=algorithm, simulations=0)
    assert np.bincount(explored.action) / 4000 == pytest.approx(prior, abs=0.03)
    assert explored.policy[0] == pytest.approx(prior)
    greedy = run(model, [0], algorithm=algorithm, simulations=0, explore=False)
    assert (greedy.action.tolist(), greedy.root_value.tolist()) == ([1], [2])
    assert len(greedy.principal_line(0).actions) == 0


def test_without_simulations_a_continuous_policy_plays_its_mean():
    result = run(PlaneModel(), [0], simulations=0, explore=False)
    assert result.action[0] == pytest.approx([np.tanh(-0.2), 0])


@pytest.mark.parametrize("temperature", [1, 0.5, 0])
def test_puct_acts_by_visits_and_temperature(temperature):
    model, options = bandit([0, 0], prior=[0.25, 0.75]), {"temperature": temperature}
    settings = {"algorithm": "puct", "simulations": 4, "dirichlet_fraction": 0}
    result = run(model, [0] * 4000, options=options, **settings)
    assert result.visits[0].tolist() == [1, 3]
    assert result.action.mean() == pytest.approx({1: 0.75, 0.5: 0.9, 0: 1}[temperature], abs=0.02)


def test_dirichlet_noise_replaces_its_share_of_the_prior():
    model = bandit([0, 0], prior=[1e-9, 1])
    result = run(model, [0] * 500, algorithm="puct", simulations=20, dirichlet_fraction=0.4)
    assert result.policy[:, 0].mean() == pytest.approx(0.4 / 2, abs=0.03)
    assert result.policy[:, 0].max() == pytest.approx(0.4, abs=0.05)


@pytest.mark.parametrize(("explore", "widening"), [(True, 3), (False, 1)])
def test_most_candidates_are_widened_while_exploring(explore, widening):
    result = run(PlaneModel(), [0] * 1000, simulations=1, explore=explore)
    spread = np.arctanh(result.candidates[..., 1]).std(0)
    assert spread == pytest.approx([0.5] * 4 + [0.5 * widening] * 12, rel=0.1)
    assert np.abs(result.candidates).max() <= np.float32(0.999)


class Slope(PlaneModel):
    """An action pays its first number times `steepness`, and nothing else is worth anything."""

    def __init__(self, steepness):
        self.steepness = steepness

    def _predict(self, point):
        policy = torch.tensor([0.0, 0, 1, 1]).expand(len(point), -1)
        reward = self.steepness * point[:, 0]
        return Prediction(state=(point,), value=0 * reward, policy=policy, reward=reward)


@pytest.mark.parametrize(
    ("steepness", "explore", "noise", "best_share"),
    [(1e-4, True, 0.3, 1 / 4), (1e-4, True, 0, 1), (1e-4, False, 0, 1), (1, True, 0.3, 0.9)],
)
def test_candidate_noise_hides_only_a_faint_slope(steepness, explore, noise, best_share):
    settings = {"simulations": 4, "candidates": 4, "q_range_floor": 0.3, "candidate_noise": noise}
    result = run(Slope(steepness), [0] * 1000, explore=explore, **settings)
    is_best = result.action[:, 0] == result.candidates[..., 0].max(1)
    assert is_best.mean() == pytest.approx(best_share, abs=0.1)


@pytest.mark.parametrize(("steepness", "mode_share"), [(1e-4, 1), (1, 1 / 8)])
def test_an_evaluation_leaves_the_mode_only_for_a_clear_gain(steepness, mode_share):
    settings = {"simulations": 4, "candidates": 4, "q_range_floor": 0.3, "candidate_noise": 0.3}
    result = run(Slope(steepness), [0] * 1000, explore=False, **settings)
    mode = run(Slope(steepness), [0], explore=False, simulations=0).action
    assert (result.action == mode).mean() == pytest.approx(mode_share, abs=0.05)
    assert (result.action >= mode)[:, 0].all()


@pytest.mark.parametrize("model", [TableModel.random(actions=3), PlaneModel()], ids=type)
def test_the_principal_line_can_be_replayed_in_the_model(model):
    result = run(model, range(3), simulations=32, candidates=4)
    for b in range(3):
        line, prediction = result.principal_line(b), model.root([b])
        assert len(line.actions) > 2
        np.testing.assert_array_equal(line.actions[0], result.action[b])
        for action, reward in zip(torch.from_numpy(line.actions), line.rewards, strict=True):
            prediction = model(prediction.state, action[None])
            assert reward == pytest.approx(prediction.reward.item())
        assert line.values[-1] == pytest.approx(prediction.value.item())


@pytest.mark.parametrize("batch_rounds", [False, True])
def test_states_keep_their_dtype_and_layout_and_buffers_may_be_reused(batch_rounds):
    table, buffers = TableModel.random(actions=4), {}

    def dressed(prediction, action):
        [s] = prediction.state
        image = s.bfloat16()[:, None, None, None] + torch.arange(3.0).bfloat16()[:, None, None]
        image = image.expand(-1, 3, 2, 2).contiguous(memory_format=torch.channels_last)
        outputs = prediction.value, prediction.policy, prediction.reward, s.to(torch.int16), image
        reused = buffers.setdefault(len(s), [torch.empty_like(output) for output in outputs])
        value, policy, reward, *state = map(torch.Tensor.copy_, reused, outputs)
        return Prediction(
            state=(*state, action, action + 1), value=value, policy=policy, reward=reward
        )

    def model(state, action):
        s, image, last_action, one_more = state
        assert (s.dtype, image.dtype) == (torch.int16, torch.bfloat16)
        assert image.is_contiguous(memory_format=torch.channels_last)
        assert image[:, 2, 1, 0].tolist() == (s + 2).tolist()
        assert (last_action + 1).equal(one_more)
        return dressed(table((s.long(),), action), action)

    root = dressed(table.root(range(4)), torch.zeros(4, dtype=torch.int64))
    config = SearchConfig(batch_rounds=batch_rounds)
    result = search(model, root, config, discount=0.9, explore=False)
    plain = run(table, range(4), explore=False, batch_rounds=batch_rounds)
    for name in FIELDS:
        np.testing.assert_array_equal(getattr(result, name), getattr(plain, name))


def test_outputs_may_have_gradients_other_dtypes_and_other_layouts():
    table = TableModel.random(actions=4)

    def awkward(p):
        policy = p.policy.T.contiguous().T.requires_grad_()
        return replace(p, policy=policy, value=p.value.double())

    root, config = awkward(table.root(range(4))), SearchConfig()
    result = search(lambda *a: awkward(table(*a)), root, config, discount=0.9, explore=False)
    np.testing.assert_allclose(result.policy, run(table, range(4), explore=False).policy)


@pytest.mark.parametrize("model", [TableModel.random(actions=3), PlaneModel()], ids=type)
def test_results_have_their_declared_types_even_with_no_roots(model):
    for roots in (0, 2):
        result = run(model, range(roots), candidates=4)
        assert result.candidates.shape == ((roots, 4, 2) if model.continuous else (roots, 3, 0))
        assert result.action.dtype == (np.float32 if model.continuous else np.int64)
        for floats in (result.policy, result.candidates, result.root_value, result.q_values):
            assert floats.dtype == np.float32
