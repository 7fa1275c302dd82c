"""Bad input gets an error that says what is wrong."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from search.toy_models import PlaneModel, TableModel

from mullzero.search import SearchConfig, search

TABLE = TableModel.random(actions=3)
ROOT = TABLE.root([0, 1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"legal": [[1, 0, 0], [0, 0, 0]]}, "Root 1 has no legal action"),
        ({"legal": [1, 1, 1]}, r"legal has shape \(3,\)"),
        ({"noise": np.zeros((2, 2))}, r"of shape \(2, 3\)"),
        ({"noise": np.full((2, 3), np.nan)}, "noise must be finite"),
        ({"noise": np.zeros((2, 3)), "config": SearchConfig(algorithm="puct")}, "only for Gumbel"),
        ({"discount": np.nan}, "discount=nan"),
        ({"temperature": -1}, "temperature=-1"),
        ({"continuous": True}, "not 3 wide"),
        ({"root": replace(ROOT, value=torch.zeros(2, 1))}, r"value must be \[B\]"),
        ({"root": replace(ROOT, value=torch.tensor([0, np.inf]))}, "infinity .* root 1"),
        ({"root": replace(ROOT, state=torch.zeros(2, 2))}, "state must be a tuple"),
        ({"root": replace(ROOT, state=(torch.zeros(3),))}, r"each \[2, ...\]"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        search(TABLE, **{"root": ROOT, "config": SearchConfig(), "discount": 0.9, **options})


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"value": torch.zeros(1)}, "have shapes"),
        ({"policy": torch.zeros(2, 4)}, "have shapes"),
        ({"state": ()}, "have shapes"),
        ({"state": (torch.zeros(2),)}, "torch.float32 .* torch.int64 at the root"),
    ],
)
def test_a_prediction_unlike_the_roots(change, message):
    with pytest.raises(ValueError, match=message):
        search(lambda *args: replace(TABLE(*args), **change), ROOT, SearchConfig(), discount=0.9)


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("algorithm", ["gumbel", "puct"])
@pytest.mark.parametrize("toy", [TABLE, PlaneModel()], ids=type)
@pytest.mark.parametrize(
    ("output", "number", "call"),
    [("reward", np.nan, 1), ("policy", np.inf, 3), ("value", np.nan, 8)],
)
def test_a_prediction_that_is_not_finite(algorithm, toy, output, number, call):
    calls = iter(range(1, 9))

    def model(state, action):
        prediction = toy(state, action)
        if next(calls) == call:
            getattr(prediction, output)[1] = number
        return prediction

    config = SearchConfig(algorithm=algorithm, simulations=8, candidates=2, inner_candidates=3)
    with pytest.raises(ValueError, match="NaN or an infinity in the search of root 1"):
        search(model, toy.root(range(3)), config, discount=0.9, continuous=toy.continuous)
