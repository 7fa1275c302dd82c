"""Actions as the agent has them: one number of a list, or a vector that the search samples.

A vector holds continuous dimensions, each in [-1, 1], and then a one-hot for each of its `choices`.
Its mask has an entry for each of its numbers, and those of the continuous ones are true.
"""

from functools import cache
from itertools import groupby
from typing import Any

import numpy as np

from mullzero.data.records import Array
from mullzero.spec import EnvSpec


@cache
def choice_runs(size: int, choices: tuple[int, ...]) -> tuple[tuple[slice, int], ...]:
    """Where neighbouring choices of one count lie in a vector of `size`, and that count."""
    runs, start = [], size - sum(choices)
    for count, alike in groupby(choices):
        stop = start + count * len(list(alike))
        runs.append((slice(start, stop), count))
        start = stop
    return tuple(runs)


def choose(actions: Array, scores: Array, choices: tuple[int, ...], xp: Any = np) -> None:
    """Give each choice in `actions` [..., D] the option that is highest in `scores` [..., D].

    xp: the library that holds both, NumPy or torch.
    """
    for span, count in choice_runs(scores.shape[-1], choices):
        part = scores[..., span]
        best, options = part.reshape(-1, count).argmax(1), xp.arange(count, device=part.device)
        actions[..., span] = (best[:, None] == options).reshape(part.shape)


def random_actions(spec: EnvSpec, legal: Array, rng: np.random.Generator) -> Array:
    """One for each row of `legal`, evenly among those that it allows."""
    if not spec.continuous:
        return np.asarray(np.where(legal, rng.random(legal.shape), -1).argmax(axis=1))
    actions = rng.uniform(-1, 1, (len(legal), spec.action_size))
    if spec.choices:
        choose(actions, np.where(legal, actions, -2), spec.choices)
    return actions


def padding_actions(spec: EnvSpec, rows: int, steps: int, rng: np.random.Generator) -> Array:
    """What the model is shown after an episode's end. It broadcasts to that many actions."""
    if not spec.continuous:
        return (rng.random((rows, steps)) * spec.action_size).astype(np.int64)
    if not spec.choices:
        return np.array(0)
    legal = np.ones((rows * steps, spec.action_size), bool)
    return random_actions(spec, legal, rng).reshape(rows, steps, -1)


def are_legal(actions: Array, legal: Array) -> Array:
    """Whether each of the actions, [N] or [N, D], is allowed by its row of `legal`."""
    if actions.ndim == 1:
        return np.asarray(legal[np.arange(len(actions)), actions])
    return np.asarray((legal | (actions == 0)).all(1))
