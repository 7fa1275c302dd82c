"""Every variant, on both backends, finds what the plain recursive search finds."""

import numpy as np
import pytest
from search.oracle import Oracle
from search.toy_models import PlaneModel, TableModel

from mullzero.search import SearchConfig, search
from mullzero.search.draws import draw
from mullzero.search.options import Options
from mullzero.search.roots import prepare_roots

pytestmark = pytest.mark.usefixtures("backend")
STATES = range(5)


def assert_matches_oracle(model, config, discount, legal=None):
    root = model.root(STATES)
    given = {"discount": discount, "continuous": model.continuous}
    result = search(model, root, config, legal=legal, rng=np.random.default_rng(1), **given)
    options = Options(config, **given)
    draws = draw(root.policy.shape, options, legal, None, 1.0, np.random.default_rng(1))
    drawn = prepare_roots(root.value.numpy(), root.policy.numpy(), options, draws)
    for b in STATES:
        logits = drawn.logits[b].astype(float)
        gumbel = drawn.noisy_logits[b] - np.where(np.isfinite(logits), logits, 0)
        randomness = gumbel, drawn.candidates[b], drawn.draws[b, 1:]
        oracle = Oracle(model, model.root([b]), config, discount, logits, *randomness)
        edge, policy = oracle.run()

        np.testing.assert_array_equal(result.visits[b], oracle.root.visits)
        np.testing.assert_allclose(result.policy[b], policy, atol=1e-4)
        np.testing.assert_allclose(result.root_value[b], oracle.root.mean, atol=1e-4)
        np.testing.assert_allclose(result.q_values[b], oracle.completed_q(oracle.root), atol=1e-4)
        if edge is not None:
            action = drawn.candidates[b, edge] if model.continuous else edge
            np.testing.assert_allclose(result.action[b], action, atol=1e-6)


@pytest.mark.parametrize("q_normalization", ["node", "tree"])
@pytest.mark.parametrize(
    "variant", [{"algorithm": "puct"}, {}, {"batch_rounds": True}], ids=["puct", "gumbel", "rounds"]
)
class TestVariants:
    @pytest.mark.parametrize(
        ("actions", "masked", "discount", "settings"),
        [
            (2, False, 0.997, {"simulations": 25}),
            (3, False, 0.0, {"simulations": 16, "q_range_floor": 5}),
            (9, False, 0.9, {"simulations": 30, "candidates": 8, "c_visit": 5, "c_scale": 1}),
            (6, True, -1.0, {"simulations": 24, "puct_c_init": 2, "puct_c_base": 10}),
            (18, True, 0.9, {"simulations": 5}),
        ],
    )
    def test_discrete(self, variant, q_normalization, actions, masked, discount, settings):
        config = SearchConfig(q_normalization=q_normalization, **variant, **settings)
        legal = np.arange(actions)[::-1] <= np.array(STATES)[:, None] if masked else None
        assert_matches_oracle(TableModel.random(actions), config, discount, legal)

    @pytest.mark.parametrize(("candidates", "inner"), [(16, 2), (2, 3), (4, 1)])
    def test_continuous(self, variant, q_normalization, candidates, inner):
        config = SearchConfig(
            q_normalization=q_normalization,
            simulations=32,
            candidates=candidates,
            inner_candidates=inner,
            **variant,
        )
        assert_matches_oracle(PlaneModel(), config, discount=0.95)
