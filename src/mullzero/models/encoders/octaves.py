"""Counts that span orders of magnitude, as features that tell the small ones apart too."""

import math

import torch
from torch import Tensor

from mullzero.models.encoders.inputs import Inputs

_LOG_GAIN = 0.5


class Octaves(Inputs):
    """[B, D] to what `then` makes of it, its logarithms, and `count` flags for each number.

    Flag k is 1 at the size 2^k, and falls to 0 at half and at twice that.
    """

    centres: Tensor

    def __init__(self, count: int, then: Inputs) -> None:
        super().__init__()
        self.then, self.moments_shape = then, then.moments_shape
        self.register_buffer("centres", torch.arange(1, count + 1).double(), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        octave = x.float().abs().clamp_min(0.5).log() / math.log(2) + 1
        flags = (1 - (octave.unsqueeze(2) - self.centres.float()).abs()).relu()
        return torch.cat([self.then(x), octave * _LOG_GAIN, flags.flatten(1)], 1)

    def moments(self, x: Tensor) -> Tensor:
        return self.then.moments(x)

    def merge(self, moments: Tensor) -> None:
        self.then.merge(moments)
