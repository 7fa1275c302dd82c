"""How a head's outputs stand for a value or a reward of any size."""

import math
from typing import Protocol

import torch
from torch import Tensor

from mullzero.config.model import ModelConfig

EPSILON = 0.001
_BLUR = 0.8
"""In atoms: the standard deviation of a logarithmic target. Less would make its mean uneven."""
_EVEN_BELOW = 0.3
"""Of a typical reward: logarithmic atoms are evenly spaced below about this."""


def compress(x: Tensor) -> Tensor:
    """h(x) = sign(x)(√(|x| + 1) - 1) + εx, in a form that does not cancel near 0."""
    return x / ((x.abs() + 1).sqrt() + 1) + EPSILON * x


def expand(y: Tensor) -> Tensor:
    """The inverse of `compress`.

    With w = √(|x| + 1) - 1, |y| = εw² + (1 + 2ε)w and |x| = w(w + 2). Solved for the signed w.
    """
    half = 0.5 + EPSILON
    w = y / y.abs().mul_(EPSILON).add_(half**2).sqrt_().add_(half)
    return w.abs().add_(2).mul_(w)


class Scalar(Protocol):
    """Outputs are [..., size]. Scalars are [...], and targets may broadcast."""

    size: int
    limit: float
    """Targets beyond ± this are clipped."""

    def decode(self, outputs: Tensor) -> Tensor: ...

    def loss(self, outputs: Tensor, target: Tensor) -> Tensor: ...


class Categorical:
    """A distribution over atoms that are evenly spaced after `compress`."""

    def __init__(self, limit: float, size: int, device: torch.device) -> None:
        self.size = size
        self.limit = limit
        edge = compress(torch.tensor(limit, dtype=torch.float64, device="cpu")).item()
        self.atoms = torch.linspace(-edge, edge, size, device=device)
        self._places = torch.arange(size, dtype=torch.float32, device=device)
        self._atoms_per_unit = (size - 1) / (2 * edge)

    def decode(self, outputs: Tensor) -> Tensor:
        return expand(outputs.softmax(-1, dtype=torch.float32) @ self.atoms)

    def encode(self, x: Tensor) -> Tensor:
        """Unit mass split between the two atoms around x, so that it is their mean: [..., size]."""
        last = self.size - 1
        place = (compress(x) * self._atoms_per_unit + last / 2).clamp(0, last).unsqueeze(-1)
        return (1 - (place - self._places).abs_()).clamp_min_(0)

    def loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        return -(outputs.log_softmax(-1) * self.encode(target)).sum(-1)


class Logarithmic:
    """A distribution over atoms whose neighbours differ by one ratio, except close to 0.

    So it is as precise at any scale. It stands for its plain mean, which leaves a gamble its
    true worth. Its outputs must start equal: the far atoms on either side then cancel.
    """

    def __init__(self, limit: float, size: int, device: torch.device) -> None:
        self.size = size
        self.limit = limit
        middle = (size - 1) / 2
        self._spacing = math.asinh(limit / _EVEN_BELOW) / max(middle - 4 * _BLUR, middle / 2)
        places = torch.arange(size, dtype=torch.float64) - middle
        # A blur of σ multiplies the mean of a sinh by exp(σ²/2), wherever it is centred.
        unit = _EVEN_BELOW * math.exp(-((_BLUR * self._spacing) ** 2) / 2)
        self.atoms = ((places * self._spacing).sinh() * unit).to(device, torch.float32)
        self._places = places.to(device, torch.float32)

    def decode(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(-1, dtype=torch.float32) @ self.atoms

    def encode(self, x: Tensor) -> Tensor:
        """A bell of unit mass whose mean is x: [..., size]. Its logits are linear in its place."""
        place = (x.clamp(-self.limit, self.limit) / _EVEN_BELOW).asinh() / self._spacing
        gap = place.unsqueeze(-1) - self._places
        # The floor keeps clear of denormal numbers, which a CPU is slow at.
        return (gap * gap).mul_(-0.5 / _BLUR**2).clamp_min_(-50).softmax(-1)

    def loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        return -(outputs.log_softmax(-1) * self.encode(target)).sum(-1)


class Symlog:
    """One number, sign(x)·ln(1 + |x|), fitted by squared error."""

    size = 1
    limit = float("inf")

    def decode(self, outputs: Tensor) -> Tensor:
        y = outputs.squeeze(-1).float()
        return y.abs().expm1().copysign(y)

    def loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        return (outputs.squeeze(-1) - target.abs().log1p().copysign(target)).square() / 2


def value_and_reward(config: ModelConfig, device: torch.device) -> tuple[Scalar, Scalar]:
    if config.scalar_head == "symlog":
        return Symlog(), Symlog()
    kind = Categorical if config.scalar_head == "categorical" else Logarithmic
    return (
        kind(config.value_limit, config.value_atoms, device),
        kind(config.reward_limit * config.reward_horizon, config.reward_atoms, device),
    )
