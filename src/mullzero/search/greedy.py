"""One step of the policy's likeliest action in the model, with no tree."""

import numpy as np
import torch

from mullzero.data.actions import choose
from mullzero.data.records import Array
from mullzero.search.model import (
    ArrayRoot,
    CompiledModel,
    Model,
    Prediction,
    as_answer,
    as_array,
    blank_answer,
    blank_question,
)


def follow_policy(
    model: Model | CompiledModel,
    root: Prediction | ArrayRoot,
    discount: float,
    *,
    continuous: bool,
    choices: tuple[int, ...] = (),
) -> Array:
    """The reward of that step plus the discounted value of where it leads, float32 [B].

    The policy picks the action and the value head judges it, so their errors do not add up to
    optimism, as those of a maximum over Q values do.
    """
    policy = as_array(root.policy)
    count, width = policy.shape
    rows, edges, actions = ask = blank_question(count, width // 2 * continuous)
    rows[:], edges[:] = np.arange(count), 0 if continuous else policy.argmax(1)
    np.tanh(policy[:, : actions.shape[1]], out=actions)
    choose(actions, policy[:, : actions.shape[1]], choices)
    if isinstance(model, CompiledModel):
        answer = blank_answer(count, width)
        program = model.leaf_program or model.program
        model.step(program, root.state[0], ask, np.empty_like(root.state[0]), answer)
    else:
        assert isinstance(root, Prediction)
        action = torch.from_numpy(actions if continuous else edges).to(root.value.device)
        answer = as_answer(model(root.state, action))
    reward, value, _, onward = answer
    return np.asarray(reward + np.float32(discount) * onward * value)
