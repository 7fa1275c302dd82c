"""A small grid as what lies beside what, so that a lesson from one cell holds in all the others."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from mullzero.models.encoders.inputs import Inputs

_LONE_SHARES = 0.8, 0.95
"""Shares of frames with one lit cell: below these a plane is multi-object, and above, single."""


def pair_features(shape: tuple[int, ...], reach: int) -> tuple[list[nn.Module], int]:
    """Layers that turn planes, which are 0 where unlit, into a vector, and its size."""
    return [Pairs(reach)], pairs_size(shape, reach)


def pairs_size(shape: tuple[int, ...], reach: int) -> int:
    offsets = (reach + 1) * (2 * reach + 1)
    return math.prod(shape) + offsets * shape[0] ** 2


class Pairs(nn.Module):
    """The cells, and for each two planes and each offset, how much both are lit so apart.

    Each is at most 1. For the plane of a lone player that is the view from its cell. An offset
    upwards is the one downwards with the planes swapped, and is left out.
    """

    def __init__(self, reach: int) -> None:
        super().__init__()
        self.reach = reach

    def forward(self, x: Tensor) -> Tensor:
        return pairs(x, self.reach)


def pairs(x: Tensor, reach: int) -> Tensor:
    x, (height, width) = x.contiguous(), x.shape[2:]
    wide, tall = functional.pad(x, (reach, reach)), functional.pad(x, (0, 0, 0, reach))
    # One product of the shifts across with the shifts down gives every offset.
    across = torch.cat([wide[..., i : i + width] for i in range(2 * reach + 1)], 1)
    down = torch.cat([tall[:, :, i : i + height] for i in range(reach + 1)], 1)
    counts = down.flatten(2) @ across.flatten(2).transpose(1, 2)
    return torch.cat([x.flatten(1), counts.flatten(1)], 1).clamp_max(1)


class PlaneGain(Inputs):
    """Dims multi-object planes, if some plane nearly always has one lit cell, as a player's.

    Where many objects stand all but names a frame, and the network would learn its luck by heart.
    Single-object planes grow as much as the others shrink, so the `Pairs` of the two stay at 1.
    """

    lone: Tensor
    count: Tensor
    tallies = "lone", "count"

    def __init__(self, planes: int, crowd_gain: float) -> None:
        super().__init__()
        self._log_gain, self.moments_shape = math.log(crowd_gain), (2, planes)
        self.register_buffer("lone", torch.zeros(planes, dtype=torch.float64))
        self.register_buffer("count", torch.zeros(planes, dtype=torch.float64))

    def forward(self, x: Tensor) -> Tensor:
        # A ramp, so that a plane near the line does not flicker between the two.
        share, (low, high) = self.lone / self.count.clamp_min(1), _LONE_SHARES
        loneness = ((share - low) / (high - low)).clamp(0, 1)
        gain = ((loneness.max() - 2 * loneness) * self._log_gain).exp() / 255
        return x.float() * gain.float().view(-1, 1, 1)

    def moments(self, x: Tensor) -> Tensor:
        """For each plane: all frames, and those in which it has one lit cell."""
        is_lone = ((x > 0).sum((2, 3)) == 1).double()
        return torch.stack([torch.ones_like(is_lone), is_lone]).sum(1)

    def merge(self, moments: Tensor) -> None:
        self.count.add_(moments[0])
        self.lone.add_(moments[1])
