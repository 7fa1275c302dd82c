"""The policy over continuous actions: a = tanh(u) with u ~ N(mean, std²)."""

import math
from dataclasses import dataclass
from functools import reduce
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import softplus

from mullzero.search.roots import ACTION_LIMIT

_LOG_ROOT_2_PI = math.log(2 * math.pi) / 2
_CACHED_VALUES = 50_000
"""A CPU takes draws in groups of so many numbers, which stay in its cache."""


@dataclass(frozen=True)
class SquashedGaussian:
    mean: Tensor  # [..., D]
    std: Tensor  # [..., D]

    @classmethod
    def from_outputs(cls, outputs: Tensor) -> Self:
        """Read the policy head's [..., 2D]."""
        x, y = outputs.float().chunk(2, dim=-1)
        return cls(5 * torch.tanh(x / 5), softplus(y + 1) + 0.1)

    def log_prob(self, action: Tensor) -> Tensor:
        """Actions [..., D], which may have more leading axes than the policy, to [...]."""
        action = action.clamp(-ACTION_LIMIT, ACTION_LIMIT)
        log_std = self.std.log()
        z = (action.atanh() - self.mean) * (-log_std).exp()
        rest = -_LOG_ROOT_2_PI - (1 - action * action).log() - log_std  # tanh's slope is 1 - a²
        return rest.sub(z * z, alpha=0.5).sum(-1)

    def entropy(self, noise: Tensor) -> Tensor:
        """A differentiable estimate from standard normal noise [draws, ..., D].

        Its slopes are found along with it, in a third of the time that autograd takes.
        """
        group = max(1, _CACHED_VALUES // self.mean.numel()) if noise.is_cpu else len(noise)
        with torch.no_grad():
            sums = reduce(torch.add, map(self._entropy_sums, torch.split(noise, group)))
            value, by_mean, by_std = sums / len(noise)
        linear: Tensor = self.mean * by_mean + self.std * by_std
        return (linear - linear.detach()).add(value + self.std.log() + _LOG_ROOT_2_PI).sum(-1)

    def _entropy_sums(self, noise: Tensor) -> Tensor:
        """Over the draws: z²/2 + ln(1 - a²), and its slopes by mean and by std. [3, ..., D].

        Where a = tanh(mean + std·z) is clipped, it stands still and z moves in its place.
        """
        limit, mean, std = math.atanh(ACTION_LIMIT), self.mean, self.std
        z = noise.clamp_min((-limit - mean) / std).clamp_max_((limit - mean) / std)
        action = (z * std).add_(mean).tanh_()
        by_mean = (z / -std).lerp_(action * -2, z.clone().eq_(noise))
        value = (1 - action.mul_(action)).log_().addcmul_(z, z, value=0.5)
        return torch.stack([value.sum(0), by_mean.sum(0), by_mean.mul_(z).sum(0)])
