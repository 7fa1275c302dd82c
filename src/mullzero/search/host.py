"""Grows trees in the CPU's memory, with one kernel call between calls of the model."""

import torch

from mullzero.search.halving import Schedule
from mullzero.search.kernels import advance
from mullzero.search.model import (
    Model,
    Prediction,
    as_answer,
    blank_answer,
    blank_question,
    check_shapes,
    not_finite,
    shapes_after,
)
from mullzero.search.states import StatePool
from mullzero.search.tree import Rules, Tree

_NO_QUESTION, _NO_ANSWER = blank_question(0, 0), blank_answer(0, 0)


def grow_on_host(
    tree: Tree, rules: Rules, schedule: Schedule, model: Model, root: Prediction
) -> None:
    batch, nodes, dimensions = tree.action.shape
    fixed = tuple(tree), tuple(rules), schedule[:3]
    pool = StatePool(root.state, schedule.calls[-1].start)
    prediction, answer, size = root, _NO_ANSWER, 0
    for new in schedule.calls:
        if size != len(new) * batch:
            size = len(new) * batch
            ask = blank_question(size, dimensions)
            rows, action = torch.from_numpy(ask[0]), torch.from_numpy(ask[2 if dimensions else 1])
            shapes = shapes_after(root, size)
        pool.append(prediction.state)  # first, as it may be a view of the last action
        if (failed := advance(*fixed, answer, ask, new.start)) >= 0:
            raise not_finite(failed)
        prediction = model(pool.take(rows), action)
        check_shapes(prediction, shapes)
        answer = as_answer(prediction)
    if (failed := advance(*fixed, answer, _NO_QUESTION, nodes)) >= 0:
        raise not_finite(failed)
