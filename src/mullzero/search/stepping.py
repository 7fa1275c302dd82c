"""Steps through a model with no tree, in one way whether it is compiled or not."""

from typing import Any

import numpy as np
import torch

from mullzero.data.records import Array
from mullzero.search.model import (
    Answer,
    CompiledModel,
    Model,
    as_answer,
    blank_answer,
    blank_question,
    check_shapes,
    moves,
)

States = tuple[Any, ...]
"""As a root has them: tensors, or the one array of a compiled model."""


def step(
    model: Model | CompiledModel,
    states: States,
    rows: Array,
    actions: Array,
    *,
    width: int,
    outcomes: int = 0,
    is_last: bool = False,
) -> tuple[States, Answer]:
    """From those rows of the states, by actions int64 [N] or float [N, D].

    width: of the policies, which the last step of a line may leave out.
    """
    is_sampled, count = actions.ndim > 1, len(rows)
    question = blank_question(count, actions.shape[1] if is_sampled else 0)
    question[0][:], question[1][:] = rows, 0
    question[2 if is_sampled else 1][:] = actions
    if isinstance(model, CompiledModel):
        reached = np.empty((count, states[0].shape[1]), np.float32)
        answer = blank_answer(count, width, outcomes)
        program = (is_last and model.leaf_program) or model.program
        model.step(program, states[0], question, reached, answer)
        return (reached,), answer
    device = states[0].device if states else torch.device("cpu")
    parents = tuple(part[torch.as_tensor(rows, device=part.device)] for part in states)
    with torch.no_grad():
        found = model(parents, *moves(question, outcomes, device))
    shapes = [(count,), (count,), (count, width), *(tuple(part.shape) for part in parents)]
    check_shapes(found, shapes, outcomes)
    return found.state, as_answer(found, outcomes)
