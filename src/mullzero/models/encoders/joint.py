"""From named arrays to one vector: an encoder for each, and one for their history."""

import math

import torch
from torch import Tensor, nn

from mullzero.config.model import ModelConfig
from mullzero.models.convolutional import board_features, fourier_features, image_features
from mullzero.models.encoders.named import ByName, Named
from mullzero.models.encoders.pairs import pair_features
from mullzero.models.layers import Flatten, relu
from mullzero.spec import ArraySpec, EnvSpec

_RECENT_FRAMES = 4


def joint_encoder(spec: EnvSpec, config: ModelConfig) -> tuple[list[nn.Module], int]:
    """Layers that take the tensors of `spec.input_shapes`, and the size of their vector."""
    width, encoders, size = config.hidden_size, {}, 0
    for array in spec.parts:
        shape = array.encoded_shape if spec.has_history else spec.input_shapes[array.name]
        layers, features = array_features(array, shape, spec, config)
        # Each gets the same width, or a camera's thousands of numbers would drown a sensor's few.
        if array.is_picture or not spec.has_history:
            layers += [nn.Linear(features, width), nn.LayerNorm(width), relu()]
            features = width
        encoders[array.name], size = nn.Sequential(*layers), size + features
    if not spec.has_history:
        return [_Joined(encoders)], size
    recall = _Recall(spec.frame_stack, size, width)
    return [_JoinedFrames(encoders), recall], recall.features


def array_features(
    array: ArraySpec, shape: tuple[int, ...], spec: EnvSpec, config: ModelConfig
) -> tuple[list[nn.Module], int]:
    """Layers that turn an input of `shape` into a vector, and its size."""
    if not array.is_picture:
        return [], math.prod(shape)
    if config.sees_pairs(array, spec):
        return pair_features(shape, config.pair_reach)
    is_board = spec.is_board
    if config.flatten_images or (array.kind == "floats" and not (array.is_camera or is_board)):
        return [Flatten()], math.prod(shape)
    if config.camera_waves and array.is_camera and not is_board:
        return fourier_features(shape, config)
    return (board_features if is_board else image_features)(shape, config)


class _Joined(ByName):
    def forward(self, arrays: Named) -> Tensor:
        return torch.cat([encode(arrays[name]) for name, encode in self.items()], 1)


class _JoinedFrames(ByName):
    """[B, S, ...] each to [B, S, F]."""

    def forward(self, arrays: Named) -> Tensor:
        encoded = [
            encode(arrays[name].flatten(0, 1)).unflatten(0, (-1, arrays[name].shape[1]))
            for name, encode in self.items()
        ]
        return torch.cat(encoded, 2)


class _Recall(nn.Module):
    """[B, S, F] to a vector: the latest frames as they are, and what stood out in all of them.

    No step waits for another, so a gradient reaches the oldest frame as well as the newest.
    """

    def __init__(self, length: int, features: int, width: int) -> None:
        super().__init__()
        self.notice = nn.Linear(features, width)
        self.pool = _Pool(length, width)
        self.norm = nn.LayerNorm(2 * width)
        self.features = min(length, _RECENT_FRAMES) * features + 2 * width

    def forward(self, frames: Tensor) -> Tensor:
        pooled = self.norm(self.pool(self.notice(frames)))
        return torch.cat([frames[:, -_RECENT_FRAMES:].flatten(1), pooled], 1)


class _Pool(nn.Module):
    """Over time: the maximum, which tells what was seen, and a weighted sum, which tells when."""

    def __init__(self, length: int, width: int) -> None:
        super().__init__()
        self.shift = nn.Parameter(torch.zeros(length, width))
        ages = torch.linspace(1, 0, length)[:, None]
        cosines = torch.cos(ages * torch.arange(width).remainder(length) * math.pi)
        self.gain = nn.Parameter(cosines / math.sqrt(length))

    def forward(self, x: Tensor) -> Tensor:
        x = torch.relu(x + self.shift)
        return torch.cat([x.amax(1), (x * self.gain).sum(1)], 1)
