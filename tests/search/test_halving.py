"""The schedule of sequential halving."""

from itertools import groupby

import numpy as np
import pytest

from mullzero.search import SearchConfig
from mullzero.search.halving import make_schedule


def round_sizes(simulations, candidates):
    config = SearchConfig(simulations=simulations, candidates=candidates)
    [due] = make_schedule(config, batch=1, choices=100).due
    assert set(np.diff(due)) <= {0, 1}
    return [len(list(turns)) for _, turns in groupby(due)]


@pytest.mark.parametrize(
    ("simulations", "candidates", "rounds"),
    [
        (16, 4, [4, 4, 2, 2, 2, 2]),
        (16, 8, [8, 4, 2, 2]),
        (32, 16, [16, 8, 4, 4]),
        (25, 2, [2] * 12 + [1]),
        (16, 3, [3, 3, 2, 2, 2, 2, 2]),
        (3, 1, [1, 1, 1]),
        (3, 16, [3]),
    ],
)
def test_rounds(simulations, candidates, rounds):
    assert round_sizes(simulations, candidates) == rounds


def test_two_candidates_stay_until_the_simulations_run_out():
    for candidates in range(2, 20):
        for simulations in range(1, 60):
            rounds = round_sizes(simulations, candidates)
            assert sum(rounds) == simulations
            assert rounds == sorted(rounds, reverse=True)
            assert all(size >= 2 for size in rounds[:-1])


@pytest.mark.parametrize(
    ("settings", "choices", "sizes"),
    [
        ({}, 8, [8, 4, 2, 2]),
        ({}, np.array([8, 4]), [4, 4, 2, 2, 2, 2]),
        ({"q_normalization": "tree"}, 8, [8] + [1] * 8),
        ({"algorithm": "puct"}, 8, [1] * 16),
        ({"batch_rounds": False}, 8, [1] * 16),
    ],
)
def test_a_call_holds_only_simulations_that_cannot_affect_each_other(settings, choices, sizes):
    config = SearchConfig(**{"batch_rounds": True, **settings})
    assert [len(call) for call in make_schedule(config, 2, choices).calls] == sizes
