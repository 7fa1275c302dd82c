"""A small grid as what lies beside what, so that a lesson from one cell holds in all the others."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from mullzero.config.model import ModelConfig
from mullzero.models.layers import Composite
from mullzero.spec import ArraySpec, EnvSpec

_MOST_PLANES = 12
"""The pairs grow with their square."""
_LONGEST_SIDE = 20


def sees_pairs(array: ArraySpec, spec: EnvSpec, config: ModelConfig) -> bool:
    if not config.pair_reach or array.kind != "grid" or spec.is_game:
        return False
    is_built_in = not (config.factory or config.flatten_images)
    ends_flat = spec.is_record or config.image_state == "vector"
    planes, *sides = spec.input_shapes[array.name][-3:]
    return is_built_in and ends_flat and planes <= _MOST_PLANES and max(sides) <= _LONGEST_SIDE


def pair_features(shape: tuple[int, ...], reach: int) -> tuple[list[nn.Module], int]:
    """Layers that turn planes from 0 to 1 into a vector, and its size."""
    offsets = (reach + 1) * (2 * reach + 1)
    return [Pairs(reach)], math.prod(shape) + offsets * shape[0] ** 2


class Pairs(Composite):
    """The cells, and for each two planes and each offset, whether both are lit anywhere so apart.

    For the plane of a lone player that is the view from its cell. An offset upwards is the
    one downwards with the planes swapped, and is left out.
    """

    def __init__(self, reach: int) -> None:
        super().__init__()
        self.reach = reach

    def forward(self, x: Tensor) -> Tensor:
        x, reach, (height, width) = x.contiguous(), self.reach, x.shape[2:]
        wide, tall = functional.pad(x, (reach, reach)), functional.pad(x, (0, 0, 0, reach))
        # One product of the shifts across with the shifts down gives every offset.
        across = torch.cat([wide[..., i : i + width] for i in range(2 * reach + 1)], 1)
        down = torch.cat([tall[:, :, i : i + height] for i in range(reach + 1)], 1)
        counts = down.flatten(2) @ across.flatten(2).transpose(1, 2)
        return torch.cat([x.flatten(1), counts.clamp_max(1).flatten(1)], 1)
