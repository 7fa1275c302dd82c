"""From a user's function that turns and mirrors a position, to the permutations that it makes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from mullzero.data.records import Array
from mullzero.envs.spaces.frames import entries
from mullzero.errors import UsageError
from mullzero.spec import EnvSpec, Symmetry


def numbered_board(spec: EnvSpec) -> Array | None:
    """An observation that holds each number's place in its frame. None unless it is one Box."""
    (_, space), *others = entries(spec.observation_space)
    is_stack = len(space["shape"]) > len(spec.frame_shape) == 3
    if (
        others
        or is_stack
        or "counts" in space
        or math.prod(space["shape"]) != math.prod(spec.frame_shape)
    ):
        return None
    is_turned = len(spec.frame_shape) == 3 and space["image"]["channels_last"]
    board = np.arange(math.prod(spec.frame_shape)).reshape(spec.frame_shape)
    return board.transpose(1, 2, 0) if is_turned else board.reshape(space["shape"])


def symmetries_of(function: Callable[[Array, Array], Any], spec: EnvSpec) -> tuple[Symmetry, ...]:
    """It is shown a board and a policy that hold their own places' numbers."""
    if (board := numbered_board(spec)) is None:
        raise UsageError("env.symmetries needs an observation that is one Box, at its own size.")
    cells, actions = np.arange(board.size), np.arange(spec.action_size)
    try:
        found = [
            (_order(image, board), _order(policy, actions))
            for image, policy in function(board.copy(), actions.copy())
        ]
    except (ValueError, TypeError, IndexError) as error:
        raise UsageError(
            f"env.symmetries failed: {error}. It gets an observation of shape {board.shape} and a "
            f"policy of shape {actions.shape}, and must return pairs of the two, rearranged."
        ) from None
    distinct = sorted(set(found) - {(tuple(cells.tolist()), tuple(actions.tolist()))})
    return tuple(Symmetry(cells=image, actions=policy) for image, policy in distinct)


def _order(image: Any, original: Array) -> tuple[int, ...]:
    image = np.asarray(image)
    if image.shape != original.shape:
        raise ValueError(f"it returned an array of shape {image.shape}")
    if not np.array_equal(np.sort(image, None), np.arange(original.size)):
        raise ValueError("it changed numbers, and may only move them")
    return tuple(image.astype(int).ravel()[original.argsort(None)].tolist())
