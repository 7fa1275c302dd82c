"""The few shapes from which all the built-in networks are put together."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn

from mullzero.config.model import ModelConfig

Norm = Callable[[int], nn.Module]


class Residual(nn.Module):
    def __init__(self, *layers: nn.Module, skip: nn.Module | None = None) -> None:
        super().__init__()
        self.branch = nn.Sequential(*layers)
        self.skip = skip

    def forward(self, x: Tensor) -> Tensor:
        change: Tensor = self.branch(x)
        return change.add_(x if self.skip is None else self.skip(x))


class Dynamics(nn.Module):
    """refine(state + mix([state, action]))."""

    def __init__(self, *, mix: list[nn.Module], refine: list[nn.Module]) -> None:
        super().__init__()
        self.mix = nn.Sequential(*mix)
        self.refine = nn.Sequential(*refine)

    def forward(self, state: Tensor, action: Tensor) -> Tensor:
        change = self.mix(torch.cat([state, action], dim=1))
        next_state: Tensor = self.refine(change.add_(state))
        return next_state


class GatedAction(nn.Module):
    """An action's embedding, followed by its gains for `GatedDynamics`."""

    def __init__(self, embed: nn.Module, actions: int, width: int, *, may_be_zero: bool) -> None:
        """An action of 0 would have gains of 0, and shut out the state, were it not for a bias."""
        super().__init__()
        self.embed, self.gains = embed, nn.Linear(actions, width, bias=may_be_zero)
        nn.init.normal_(self.gains.weight)
        if may_be_zero:
            nn.init.ones_(self.gains.bias)

    def forward(self, action: Tensor) -> Tensor:
        return torch.cat([self.embed(action), self.gains(action)], 1)


class GatedDynamics(nn.Module):
    """`Dynamics` whose last hidden layer is multiplied by the action's gains.

    So each action is a function of its own from the start. One that is only a further input
    must first learn to matter, and meanwhile the network learns rare rewards by heart.
    """

    def __init__(self, *, mix: list[nn.Module], refine: list[nn.Module], embedding: int) -> None:
        super().__init__()
        self.hidden, self.change = nn.Sequential(*mix[:-1]), mix[-1]
        self.refine, self.embedding = nn.Sequential(*refine), embedding

    def forward(self, state: Tensor, action: Tensor) -> Tensor:
        embedded, gains = action[:, : self.embedding], action[:, self.embedding :]
        change = self.change(self.hidden(torch.cat([state, embedded], dim=1)) * gains)
        next_state: Tensor = self.refine(change.add_(state))
        return next_state


class ChannelsFirst(nn.Module):
    """[B, H, W, C] seen as [B, C, H, W], which leaves it channels-last in memory."""

    def forward(self, x: Tensor) -> Tensor:
        return x.movedim(-1, 1)


class Flatten(nn.Module):
    """Flattens pixel by pixel, which for channels-last images needs no copy."""

    def forward(self, x: Tensor) -> Tensor:
        return x.movedim(1, -1).flatten(1)


class Output(nn.Linear):
    """A head's last layer. Autocast leaves it in float32: bfloat16 has under three digits."""

    def forward(self, x: Tensor) -> Tensor:
        if not torch.is_autocast_enabled("cuda" if x.is_cuda else "cpu"):
            return super().forward(x)
        with torch.autocast(x.device.type, enabled=False):
            return super().forward(x.float())


class MinMaxScale(nn.Module):
    """Scales each state to [0, 1]."""

    def forward(self, x: Tensor) -> Tensor:
        features = tuple(range(1, x.ndim))
        low, high = x.amin(features, keepdim=True), x.amax(features, keepdim=True)
        return (x - low) / (high - low).clamp_min(1e-5)


class UnitScale(nn.Module):
    """Scales each state to mean 0 and variance 1. A learned gain could shrink it to nothing."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.layer_norm(x, x.shape[1:])


class RunningMean(nn.Module):
    """Of about the last hundred numbers that it was shown."""

    mean: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(()))

    def forward(self, x: Tensor) -> None:
        self.mean.lerp_(x, 0.01)


def relu() -> nn.Module:
    return nn.ReLU(inplace=True)


def vector_norm(config: ModelConfig) -> Norm:
    return nn.BatchNorm1d if config.normalization == "batch" else nn.LayerNorm


def image_norm(config: ModelConfig, channels: int) -> nn.Module:
    batch = config.normalization == "batch"
    return nn.BatchNorm2d(channels) if batch else nn.GroupNorm(1, channels)


def mlp(
    inputs: int,
    hidden: Iterable[int],
    outputs: int,
    norm: Norm,
    activation: Callable[[], nn.Module] = relu,
    last: type[nn.Linear] = nn.Linear,
) -> nn.Sequential:
    """Linear, norm and activation for each hidden width, then a bare linear layer."""
    layers: list[nn.Module] = []
    for width in hidden:
        layers += [nn.Linear(inputs, width), norm(width), activation()]
        inputs = width
    return nn.Sequential(*layers, last(inputs, outputs))
