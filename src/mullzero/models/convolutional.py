"""The body for images."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from mullzero.config.model import ModelConfig
from mullzero.models.body import Body
from mullzero.models.encoders.fourier import FourierFeatures
from mullzero.models.layers import (
    ChannelsFirst,
    Dynamics,
    Flatten,
    Residual,
    image_norm,
    relu,
)
from mullzero.spec import EnvSpec

LONGEST_LATENT_SIDE = 10


def convolutional_body(spec: EnvSpec, config: ModelConfig) -> Body:
    ((inputs, height, width),) = spec.input_shapes.values()
    halvings = _halvings([height, width], config)
    grid = [math.ceil(height / 2**halvings), math.ceil(width / 2**halvings)]
    encoder = _encoder(config, inputs, halvings)
    action_encoder, dynamics = grid_dynamics(
        config, config.channels, grid, spec.action_size, continuous=spec.continuous
    )
    return Body(encoder=encoder, action_encoder=action_encoder, dynamics=dynamics)


def grid_dynamics(
    config: ModelConfig, channels: int, grid: list[int], actions: int, *, continuous: bool
) -> tuple[nn.Module, nn.Module]:
    """An action's encoder, and the dynamics that take its result.

    The action is constant planes under a 1×1 convolution, computed as a linear layer.
    """
    planes = config.action_embedding or math.ceil(channels / 2)
    as_index = config.action_planes == "index" and not continuous
    action_encoder = nn.Sequential(
        *([_IndexFraction()] if as_index else []),
        nn.Linear(1 if as_index else actions, planes),
        _Spread(grid),
        nn.LayerNorm([*grid, planes]),
        relu(),
        ChannelsFirst(),
    )
    return action_encoder, Dynamics(
        mix=[_conv(channels + planes, channels), image_norm(config, channels)],
        refine=[relu(), *image_blocks(config, config.conv_blocks, channels)],
    )


def image_features(shape: tuple[int, ...], config: ModelConfig) -> tuple[list[nn.Module], int]:
    """Plain convolutions that end in a vector, and its size. Each halves the image, if any must."""
    layers, depth, grid = _convolutions(shape, _halvings(list(shape[1:]), config), config)
    return [*layers, Flatten()], depth * math.prod(grid)


def fourier_features(shape: tuple[int, ...], config: ModelConfig) -> tuple[list[nn.Module], int]:
    """The same with Fourier features in place of the last halving.

    Without a bias, an empty place adds nothing to them, and cannot drown a small thing.
    """
    halvings = max(0, _halvings(list(shape[1:]), config) - 1)
    layers, depth, grid = _convolutions(shape, halvings, config, bias=False)
    fourier = FourierFeatures(grid, config.camera_waves)
    return [*layers, fourier], depth * len(fourier.basis)


def _convolutions(
    shape: tuple[int, ...], halvings: int, config: ModelConfig, *, bias: bool = True
) -> tuple[list[nn.Module], int, list[int]]:
    """The layers, and the channels and sides of what they give."""
    depth, *grid = shape
    layers: list[nn.Module] = []
    for done in range(max(1, halvings)):
        stride, channels = 2 if halvings else 1, config.channels * (2 if done else 1)
        layers += [nn.Conv2d(depth, channels, 3, stride, padding=1, bias=bias), relu()]
        depth, grid = channels, [math.ceil(side / stride) for side in grid]
    return layers, depth, grid


def board_features(shape: tuple[int, ...], config: ModelConfig) -> tuple[list[nn.Module], int]:
    """The same for a game. Each cell sees lines of five, and passes on a few numbers."""
    (depth, *grid), wide, narrow = shape, config.channels, math.ceil(config.channels / 4)
    layers = [nn.Conv2d(depth, wide, 5, padding=2), relu(), nn.Conv2d(wide, narrow, 3, padding=1)]
    return [*layers, relu(), Flatten()], narrow * math.prod(grid)


def _halvings(sides: list[int], config: ModelConfig) -> int:
    if config.downsample != "auto":
        return config.downsample
    return max(0, math.ceil(math.log2(max(sides) / LONGEST_LATENT_SIDE)))


def image_blocks(config: ModelConfig, count: int, channels: int) -> list[nn.Module]:
    return [_block(config, channels, channels, stride=1) for _ in range(count)]


def _encoder(config: ModelConfig, inputs: int, halvings: int) -> nn.Module:
    """Halves by a convolution, then by a block that doubles the channels, then by pools."""
    channels = config.channels
    stem = math.ceil(channels / 2) if halvings >= 2 else channels
    layers = [_conv(inputs, stem, stride=2 if halvings else 1), image_norm(config, stem), relu()]
    layers += image_blocks(config, config.conv_blocks, stem)
    for done in range(1, halvings):
        halve = _block(config, stem, channels, stride=2) if done == 1 else _Pool()
        layers += [halve, *image_blocks(config, config.conv_blocks, channels)]
    return nn.Sequential(*layers)


def _block(config: ModelConfig, inputs: int, outputs: int, stride: int) -> nn.Module:
    residual = Residual(
        _conv(inputs, outputs, stride),
        image_norm(config, outputs),
        relu(),
        _conv(outputs, outputs),
        image_norm(config, outputs),
        skip=_conv(inputs, outputs, stride) if stride > 1 else None,
    )
    return nn.Sequential(residual, relu())


def _conv(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)


class _Pool(nn.Module):
    """Halves an image by 3×3 means.

    It pads apart, as CUDA's gradient of a padded channels-last pool is wrong (pytorch#188344).
    """

    def forward(self, x: Tensor) -> Tensor:
        return functional.avg_pool2d(functional.pad(x, (1, 1, 1, 1)), 3, 2)


class _IndexFraction(nn.Module):
    """One-hot [B, A] to a / A, [B, 1]."""

    def forward(self, one_hot: Tensor) -> Tensor:
        return torch.argmax(one_hot, dim=1, keepdim=True).to(one_hot.dtype) / one_hot.shape[1]


class _Spread(nn.Module):
    """[B, C] to [B, H, W, C]."""

    def __init__(self, grid: list[int]) -> None:
        super().__init__()
        self.grid = grid

    def forward(self, x: Tensor) -> Tensor:
        return x[:, None, None].expand(-1, *self.grid, -1)
