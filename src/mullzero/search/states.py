"""Holds the model's state at every node."""

import torch
from torch import Tensor


class StatePool:
    """Room for the states of some nodes of B trees. Node n of tree b is in row n * B + b."""

    def __init__(self, like: tuple[Tensor, ...], nodes: int) -> None:
        self._parts = [_Part(part, nodes) for part in like]

    def append(self, state: tuple[Tensor, ...]) -> None:
        for part, tensor in zip(self._parts, state, strict=True):
            part.append(tensor)

    def take(self, rows: Tensor) -> tuple[Tensor, ...]:
        """The states in `rows`. The next call overwrites them."""
        return tuple([part.take(rows) for part in self._parts])


class _Part:
    def __init__(self, like: Tensor, nodes: int) -> None:
        # Channels stay last if they were, and a row is still gathered as one block.
        self._channels_last = like.ndim == 4 and like.stride(1) == 1
        batch, *shape = (like.permute(0, 2, 3, 1) if self._channels_last else like).shape
        self._rows = like.new_empty((nodes * batch, *shape))
        self._filled = 0
        self._taken: Tensor | None = None

    def append(self, state: Tensor) -> None:
        if state.is_floating_point() and not self._rows.is_floating_point():
            raise ValueError(
                f"The model returned {state.dtype} for a part of the state that is "
                f"{self._rows.dtype} at the root. Give the root's state the same dtype."
            )
        start, self._filled = self._filled, self._filled + state.shape[0]
        self._rows[start : self._filled] = (
            state.permute(0, 2, 3, 1) if self._channels_last else state
        )

    def take(self, rows: Tensor) -> Tensor:
        if not self._rows.is_cpu:  # trees on the host give their rows there
            rows = rows.to(self._rows.device)
        if self._taken is None or self._taken.shape[0] != rows.shape[0]:
            self._taken = self._rows.index_select(0, rows)
        else:
            torch.index_select(self._rows, 0, rows, out=self._taken)
        return self._taken.permute(0, 3, 1, 2) if self._channels_last else self._taken
