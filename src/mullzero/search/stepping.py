"""Steps through a model with no tree, in one way whether it is compiled or not."""

from dataclasses import replace

import numpy as np
import torch

from mullzero.data.records import Array
from mullzero.search.model import (
    Answer,
    ArrayRoot,
    CompiledModel,
    Model,
    Prediction,
    as_answer,
    blank_answer,
    blank_question,
    check_shapes,
    count_outcomes,
    moves,
    shapes_after,
)
from mullzero.search.states import StatePool

Start = Prediction | ArrayRoot


def copied(root: Start) -> Start:
    """For stepping from it more than once, as the model may reuse its memory."""
    if isinstance(root, ArrayRoot):
        return root
    return replace(root, state=tuple(part.detach().clone() for part in root.state))


def step(
    model: Model | CompiledModel, start: Start, rows: Array, actions: Array, *, is_last: bool
) -> tuple[Start, Answer]:
    """From those rows of `start`, by actions int64 [N] or float [N, D].

    Also returns what the next step starts from. The last of a line has no policy, and no next.
    """
    is_sampled, count, outcomes = actions.ndim > 1, len(rows), count_outcomes(start)
    question = blank_question(count, actions.shape[1] if is_sampled else 0)
    question[0][:], question[1][:] = rows, 0
    question[2 if is_sampled else 1][:] = actions
    if isinstance(model, CompiledModel):
        assert isinstance(start, ArrayRoot)
        reached = np.empty((count, start.state[0].shape[1]), np.float32)
        answer = blank_answer(count, start.policy.shape[1], outcomes)
        program = (is_last and model.leaf_program) or model.program
        model.step(program, start.state[0], question, reached, answer)
        return start._replace(state=(reached,)), answer
    assert isinstance(start, Prediction)
    with torch.no_grad():
        parents = tuple(part[torch.as_tensor(rows, device=part.device)] for part in start.state)
        found = model(parents, *moves(question, outcomes, start.value.device))
        check_shapes(found, shapes_after(start, count), outcomes)
        if not is_last:  # in the root's dtypes and layouts, and apart from the model's buffers
            (pool := StatePool(parents, 1)).append(found.state)
            start = replace(start, state=pool.take(torch.arange(count)))
    return start, as_answer(found, outcomes)
