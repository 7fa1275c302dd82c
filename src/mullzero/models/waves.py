"""Where things are in a picture, as numbers that change smoothly when the things move."""

import math

import torch
from torch import Tensor

from mullzero.models.layers import Composite

_SHARPNESS = 8
"""Untrained convolutions answer faintly, and every picture would start with the same keypoints."""


class Waves(Composite):
    """[B, C, H, W] to how much each channel holds of the `count` × `count` longest cosine waves.

    To a layer over cells, a thing one cell further is another thing, to be learned anew.
    """

    basis: Tensor

    def __init__(self, grid: list[int], count: int) -> None:
        super().__init__()
        down, across = (cosines(side, count) for side in grid)
        self.register_buffer("basis", torch.kron(down, across), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return (self.basis.to(x.dtype) @ x.movedim(1, -1).flatten(1, 2)).flatten(1)


class Keypoints(Composite):
    """Each channel of [B, C, H, W] becomes shares that add up to 1, most where it is strongest.

    Its `Waves` then say where one thing is, as loudly for a small ball as for a long wall.
    """

    def forward(self, x: Tensor) -> Tensor:
        cells = x.movedim(1, -1)
        return (cells.flatten(1, 2) * _SHARPNESS).softmax(1).view_as(cells).movedim(-1, 1)


def cosines(side: int, count: int) -> Tensor:
    """The longest waves along a side, [count, side]. There are no more waves than cells."""
    centres = (torch.arange(side, dtype=torch.float64) + 0.5) / side
    return torch.cos(math.pi * centres * torch.arange(min(count, side))[:, None])
