"""Weights as they travel: bare safetensors, with a version."""

from dataclasses import dataclass, field

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from mullzero.data.records import Array
from mullzero.errors import InvalidMessageError

Weights = dict[str, Array]


@dataclass(frozen=True)
class Published:
    """One version of the weights, packed."""

    version: int
    data: bytes = field(repr=False)
    policy_alone: bool = False
    """Whether evaluation found that they play better without the search."""
    reward_scale: float = field(default=0.0, compare=False)
    """The run's, on the weights that are evaluated. Others have 0: replay tells their users."""


def pack_weights(weights: Weights) -> bytes:
    return safetensors.numpy.save(weights)


def unpack_weights(data: bytes) -> Weights:
    try:
        weights = safetensors.numpy.load(data)
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InvalidMessageError(f"The weights are no safetensors file: {error}.") from None
    if name := first_not_finite(weights):
        raise InvalidMessageError(f"The weights {name!r:.80} are not finite.")
    return weights


def first_not_finite(weights: Weights) -> str | None:
    return next((name for name, array in weights.items() if not np.isfinite(array).all()), None)
