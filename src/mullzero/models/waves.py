"""Where things are in a picture, as numbers that change smoothly when the things move."""

import math

import torch
from torch import Tensor

from mullzero.models.layers import Composite


class Waves(Composite):
    """[B, C, H, W] to how much each channel holds of the `count` × `count` longest cosine waves.

    To a layer over cells, a thing one cell further is another thing, to be learned anew.
    """

    basis: Tensor

    def __init__(self, grid: list[int], count: int) -> None:
        super().__init__()
        down, across = (_cosines(side, min(count, side)) for side in grid)
        self.register_buffer("basis", torch.kron(down, across), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return (self.basis.to(x.dtype) @ x.movedim(1, -1).flatten(1, 2)).flatten(1)


def _cosines(side: int, count: int) -> Tensor:
    centres = (torch.arange(side, dtype=torch.float64) + 0.5) / side
    return torch.cos(math.pi * centres * torch.arange(count)[:, None])
