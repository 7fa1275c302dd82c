"""The policy over actions of several independent parts: continuous ones, then one-hot choices."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from mullzero.data.actions import choice_runs
from mullzero.models.distributions.gaussian import SquashedGaussian


@dataclass(frozen=True)
class FactoredPolicy:
    gaussian: SquashedGaussian | None
    log_p: Tensor  # [..., options] of each option within its choice

    @classmethod
    def from_outputs(cls, outputs: Tensor, choices: tuple[int, ...]) -> Self:
        """Read the policy head's [..., 2D]. An option's mean is its logit, and its std is unused.

        The means are bounded, so that no option becomes too rare for the search to sample.
        """
        whole = SquashedGaussian.from_outputs(outputs)
        mean, std = whole.mean, whole.std
        count = mean.shape[-1] - sum(choices)
        log_p = [
            mean[..., span].reshape(*mean.shape[:-1], -1, options).log_softmax(-1).flatten(-2)
            for span, options in choice_runs(mean.shape[-1], choices)
        ]
        gaussian = SquashedGaussian(mean[..., :count], std[..., :count]) if count else None
        return cls(gaussian, torch.cat(log_p, -1))

    def log_prob(self, action: Tensor) -> Tensor:
        """Actions [..., D], which may have more leading axes than the policy, to [...]."""
        count = action.shape[-1] - self.log_p.shape[-1]
        chosen = (action[..., count:] * self.log_p).sum(-1)
        return chosen + self.gaussian.log_prob(action[..., :count]) if self.gaussian else chosen

    def entropy(self, noise: Tensor | None) -> Tensor:
        """Exact for the choices. The rest needs the noise of `SquashedGaussian.entropy`."""
        entropy = -(self.log_p.exp() * self.log_p).sum(-1)
        return (
            entropy + self.gaussian.entropy(noise)
            if self.gaussian and noise is not None
            else entropy
        )
