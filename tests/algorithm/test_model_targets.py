"""The targets of a model that learns turns, legal actions and afterstates: worked examples."""

import numpy as np
import pytest
from episodes import Episode, Sender, make_config, make_spec

from mullzero.algorithm import build_algorithm
from mullzero.data.records import Searches
from mullzero.data.versions import version_of

REWARDS = [1.0, 2.0, 4.0]
LEGAL = [[True, True, False], [False, True, True], [True, False, True]]
SEARCHED = np.float32([10, 20, 40, 80])


def targets_by_step(folder, spec, ending, turns=None):
    """Of one episode of three steps, from replay. Position t has the value `SEARCHED[t]`."""
    config = make_config(
        model__outcomes=2,
        learner__batch_size=3,
        targets__value="search",
        targets__discount=0.5,
        targets__absorbing=False,
    )
    sender = Sender(config, spec, folder)
    chunk = sender.chunk([Episode(0, REWARDS, ending)] * 3)
    chunk.steps.legal[:] = LEGAL
    if turns:
        chunk.steps.turn[:] = turns
    sender.append(chunk)
    drawn = sender.replay.assign(0, version_of(1, 1))
    searches = sender.layout.zeros(Searches, 9)[np.arange(9).reshape(3, 3)]
    searches.root_value[:] = SEARCHED[np.minimum(drawn.step_id[:, None] + np.arange(3), 3)]
    targets = build_algorithm(config, spec).targets(drawn, searches, np.zeros((3, 0)), update=0)
    return targets[drawn.step_id.argsort()]


def counted(target, mask):
    return [row[counts].tolist() for row, counts in zip(target, mask, strict=True)]


@pytest.mark.parametrize(
    ("ending", "turns", "turn", "afterstate_value"),
    [
        # 20/2, 40/2, and nothing after the end.
        ("terminated", None, [[1, 1], [1, 0], [0]], [[10, 20], [20, 0], [0]]),
        # A time limit is no end, and what would have followed is not known.
        ("truncated", None, [[1, 1], [1, 1], [1]], [[10, 20], [20], []]),
        # One player moves twice and the other ends the game: 20/2, -40/2, 0.
        ("terminated", [1, -1, 0], [[1, -1], [-1, 0], [0]], [[10, -20], [-20, 0], [0]]),
    ],
    ids=["termination", "truncation", "game"],
)
def test_worked_turns_masks_and_afterstates(tmp_path, ending, turns, turn, afterstate_value):
    spec = make_spec().model_copy(update={"is_game": bool(turns)})
    targets = targets_by_step(tmp_path, spec, ending, turns)
    assert counted(targets.turn, targets.reward_mask) == turn
    assert counted(targets.afterstate_value, targets.value_mask[:, 1:]) == afterstate_value
    assert counted(targets.legal, targets.policy_mask[:, 1:]) == [LEGAL[1:], LEGAL[2:], []]
