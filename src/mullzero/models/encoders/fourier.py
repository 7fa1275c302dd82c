"""Where things are in a picture, as numbers that change smoothly when the things move."""

import math

import torch
from torch import Tensor, nn


class FourierFeatures(nn.Module):
    """[B, C, H, W] to each channel's `count` × `count` lowest cosine coefficients.

    To a layer over cells, a thing one cell further is another thing, to be learned anew.
    """

    basis: Tensor

    def __init__(self, grid: list[int], count: int) -> None:
        super().__init__()
        down, across = (cosines(side, count) for side in grid)
        self.register_buffer("basis", torch.kron(down, across), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return (self.basis.to(x.dtype) @ x.movedim(1, -1).flatten(1, 2)).flatten(1)


def cosines(side: int, count: int) -> Tensor:
    """The lowest frequencies along a side, [count, side]. There are no more than cells."""
    centres = (torch.arange(side, dtype=torch.float64) + 0.5) / side
    return torch.cos(math.pi * centres * torch.arange(min(count, side))[:, None])
