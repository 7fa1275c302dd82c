"""A run stops early only for weights that are surely good enough."""

import pytest
from episodes import make_config, make_spec

from mullzero.agent.evaluation import Arena
from mullzero.data.weights import Published
from mullzero.planner.player import Player
from mullzero.services.evaluator.evaluator import Evaluator, advance


@pytest.mark.parametrize(
    ("confirmation", "reached"),
    [([500, 490, 500, 500], True), ([400] * 4, False), ([500, 500, 500, 420], False)],
    ids=["confirmed", "lucky", "within its own noise"],
)
def test_a_good_evaluation_must_be_confirmed(monkeypatch, confirmation, reached):
    scores = iter([[500, 500], confirmation])

    def play(_, player, returns, rng, rival):
        returns[:] = next(scores)
        yield

    monkeypatch.setattr(Arena, "play", play)
    monkeypatch.setattr(Player, "use", lambda *_: None)
    judgement = advance(Evaluator(make_config(), make_spec()).judge(Published(1, b"")), bool)
    assert (judgement.target_reached, judgement.score.returns) == (reached, confirmation)
