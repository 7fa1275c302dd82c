"""One step of the policy's likeliest action in the model, with no tree."""

import numpy as np

from mullzero.data.actions import choose
from mullzero.data.records import Array
from mullzero.search.model import ArrayRoot, CompiledModel, Model, Prediction, as_array
from mullzero.search.stepping import step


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
    if continuous:
        choose(actions := np.tanh(means := policy[:, : width // 2]), means, choices)
    else:
        actions = policy.argmax(1)
    _, (reward, value, _, onward, chances) = step(
        model, root, np.arange(count), actions, is_last=True
    )
    gamma = np.where(chances.any(1), 1, np.float32(discount))  # an afterstate's value has it
    return np.asarray(reward + gamma * onward * value)
