"""The agent's actions, 0 to A-1 or [-1, 1]^D, as the environment's own, and back."""

import math
from functools import reduce
from typing import Any

import numpy as np

from mullzero.data.records import Array
from mullzero.envs.contract import ContractError, checked_mask
from mullzero.envs.spaces.frames import Space
from mullzero.spec import MaskSource


class DiscreteActions:
    """Numbers the combinations of one or more choices. The last choice varies fastest."""

    def __init__(self, space: Space, masks: MaskSource) -> None:
        self._masks = masks
        self._counts, self._starts = tuple(space["counts"]), space["starts"]
        self._shape, self._dtype = tuple(space["shape"]), space["dtype"]
        self._size = math.prod(self._counts)

    def to_env(self, action: Any) -> Any:
        if not 0 <= action < self._size:
            raise ValueError(f"the action {action} is outside 0 to {self._size - 1}")
        if not self._shape:
            return int(action) + self._starts[0]
        choices = np.add(np.unravel_index(action, self._counts), self._starts)
        return choices.astype(self._dtype).reshape(self._shape)

    def to_agent(self, action: Any) -> int:
        choices = np.asarray(action, np.int64).reshape(len(self._counts)) - self._starts
        if ((choices < 0) | (choices >= self._counts)).any():
            raise ValueError(f"the action {action} is outside the action space")
        return int(np.ravel_multi_index(tuple(choices), self._counts))

    def legal(self, mask: Any) -> Array:
        if self._shape and isinstance(mask, tuple | list) and not np.isscalar(mask[0]):
            mask = self._combine(mask_leaves(mask))
        elif self._shape and self._is_end_to_end(np.size(mask)):
            mask = self._combine(np.split(np.ravel(mask), np.cumsum(self._counts)[:-1]))
        legal = checked_mask(mask)
        if legal.shape != (self._size,):
            hint = "" if self._masks == "info" else ". If it is no such mask, set env.masks=info"
            raise ContractError(
                f"the action mask has shape {legal.shape}, not {(self._size,)}{hint}"
            )
        if not legal.any():
            raise ContractError(
                "the action mask allows no action. End the episode there, or add a pass, "
                "an action that waits"
            )
        return legal

    def _is_end_to_end(self, size: int) -> bool:
        """Whether a flat mask joins those of the choices, as sb3-contrib's and RLlib's do."""
        return size == sum(self._counts) and (size != self._size or self._masks != "info")

    def _combine(self, masks: list[Array]) -> Array:
        if (sizes := tuple(map(len, masks))) != self._counts:
            raise ContractError(f"the action masks have sizes {sizes}, not {self._counts}")
        return np.ravel(reduce(np.logical_and.outer, map(checked_mask, masks)))


def mask_leaves(masks: Any) -> list[Array]:
    """One mask a choice, from tuples nested as deep as the space has axes."""
    if np.isscalar(masks[0]):
        return [checked_mask(masks)]
    return [leaf for part in masks for leaf in mask_leaves(part)]


class BoxActions:
    """Maps [-1, 1] linearly onto the bounds of each dimension."""

    def __init__(self, space: Space) -> None:
        self._shape, self._dtype = tuple(space["shape"]), np.dtype(space["dtype"])
        self._low, self._high = np.array(space["low"], float), np.array(space["high"], float)
        self._centre, self._radius = self._high / 2 + self._low / 2, self._high / 2 - self._low / 2

    def to_env(self, action: Any) -> Any:
        values = self._centre + self._radius * action
        if self._dtype.kind != "f":
            values = np.rint(values)
        # Rounding can overshoot a bound, and environments assert `action_space.contains`.
        values = np.minimum(np.maximum(values, self._low), self._high)
        return values.astype(self._dtype).reshape(self._shape)

    def to_agent(self, action: Any) -> Array:
        offset = np.reshape(action, self._centre.shape) - self._centre
        unit = np.divide(offset, self._radius, out=np.zeros_like(offset), where=self._radius > 0)
        return np.asarray(unit.clip(-1, 1), np.float32)

    def legal(self, mask: Any) -> None:
        """Continuous actions have no mask."""
