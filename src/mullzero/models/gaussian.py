"""The policy over continuous actions: a = tanh(u) with u ~ N(mean, std²)."""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import softplus

from mullzero.search.roots import ACTION_LIMIT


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
        return self._log_prob_of_tanh(action.clamp(-ACTION_LIMIT, ACTION_LIMIT).atanh())

    def entropy(self, noise: Tensor) -> Tensor:
        """A differentiable estimate from standard normal noise [draws, ..., D]."""
        limit = math.atanh(ACTION_LIMIT)
        u = torch.addcmul(self.mean, self.std, noise).clamp(-limit, limit)
        return -self._log_prob_of_tanh(u).mean(0)

    def _log_prob_of_tanh(self, u: Tensor) -> Tensor:
        # The slope of tanh is 1 / cosh², which cannot overflow for a clipped action.
        z = (u - self.mean) / self.std
        density = u.cosh().square() / (self.std * math.sqrt(2 * math.pi))
        return torch.addcmul(density.log(), z, z, value=-0.5).sum(-1)
