"""One step of the policy's likeliest action in the model, with no tree."""

import numpy as np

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
    count_outcomes,
    moves,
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
    (count, width), outcomes = policy.shape, count_outcomes(root)
    rows, edges, actions, _ = ask = blank_question(count, width // 2 * continuous)
    rows[:], edges[:] = np.arange(count), 0 if continuous else policy.argmax(1)
    np.tanh(policy[:, : actions.shape[1]], out=actions)
    choose(actions, policy[:, : actions.shape[1]], choices)
    if isinstance(model, CompiledModel):
        answer = blank_answer(count, width, outcomes)
        program = model.leaf_program or model.program
        model.step(program, root.state[0], ask, np.empty_like(root.state[0]), answer)
    else:
        assert isinstance(root, Prediction)
        answer = as_answer(model(root.state, *moves(ask, outcomes, root.value.device)), outcomes)
    reward, value, _, onward, chances = answer
    gamma = np.where(chances.any(1), 1, np.float32(discount))  # an afterstate's value has it
    return np.asarray(reward + gamma * onward * value)
