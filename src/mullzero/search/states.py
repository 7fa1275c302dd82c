"""Holds the model's state at every node."""

import torch
from torch import Tensor


class StatePool:
    """One part of the state for N nodes of B trees, in one allocation and in its own layout."""

    def __init__(self, like: Tensor, nodes: int) -> None:
        # With the axes in memory order, a row is one block even in a channels-last tensor.
        order = [0, *sorted(range(1, like.ndim), key=like.stride, reverse=True)]
        back = [order.index(axis) for axis in range(like.ndim)]
        batch, *shape = (like.shape[axis] for axis in order)
        self._rows = like.new_empty((nodes * batch, *shape))
        self._picked = like.new_empty((batch, *shape))
        self._nodes = self._rows.permute(back).chunk(nodes)
        self._state = self._picked.permute(back)

    def put(self, node: int, state: Tensor) -> None:
        self._nodes[node].copy_(state)

    def take(self, rows: Tensor) -> Tensor:
        """The states at `rows`, each node * B + tree. The next call overwrites them."""
        torch.index_select(self._rows, 0, rows, out=self._picked)
        return self._state
