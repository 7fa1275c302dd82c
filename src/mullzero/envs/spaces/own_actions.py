"""Actions that a user's code gives in the environment's own form."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from mullzero.data.records import Array


class OwnAction(NamedTuple):
    """Played as it is, even beyond the range within which the agent acts."""

    nearest: Array
    """Of the agent's actions."""
    action: Any


def fitted(action: Any, space: Any) -> Any:
    """In the space's own types and shapes. Raises ValueError if it is not in the space."""
    if isinstance(space, spaces.Dict):
        if not isinstance(action, Mapping) or action.keys() != space.keys():
            raise ValueError(f"it is no dict with the keys {list(space)}")
        return {key: fitted(action[key], part) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        if not isinstance(action, tuple | list | np.ndarray) or not np.iterable(action):
            raise ValueError(f"it is no tuple of {len(space)} parts")
        if len(action) != len(space):
            raise ValueError(f"it has {len(action)} parts, not {len(space)}")
        return tuple(map(fitted, action, space))
    numbers = np.asarray(action)
    if numbers.dtype.kind not in "biuf" or not np.isfinite(numbers).all():
        raise ValueError("it must be made of finite numbers")
    if np.squeeze(numbers).shape != tuple(side for side in space.shape if side != 1):
        raise ValueError(f"its shape is {numbers.shape}, not {space.shape}")
    with np.errstate(invalid="ignore", over="ignore"):
        cast = numbers.astype(space.dtype).reshape(space.shape)
    if cast.dtype.kind != "f" and (numbers % 1).any():
        raise ValueError("it must be made of whole numbers")
    has_wrapped = cast.dtype.kind != "f" and (cast.ravel() != numbers.ravel()).any()
    if has_wrapped or not space.contains(cast):
        raise ValueError("it lies outside the bounds")
    return int(cast) if isinstance(space, spaces.Discrete) else cast
