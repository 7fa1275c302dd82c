"""A body that reads each named array of an observation with a layer of its own.

From this folder: mullzero train CartPole-v1 env.history=4 model.factory=named_network:make
"""

import math

import torch
from network import GatedDynamics
from torch import Tensor, nn

from mullzero.config.model import ModelConfig
from mullzero.models import Body
from mullzero.spec import EnvSpec


class Encoder(nn.Module):
    def __init__(self, shapes: dict[str, tuple[int, ...]], width: int) -> None:
        super().__init__()
        self.names = list(shapes)
        self.layers = nn.ModuleList(nn.Linear(math.prod(shape), width) for shape in shapes.values())
        self.mix = nn.Linear(len(shapes) * width, width)

    def forward(self, arrays: dict[str, Tensor]) -> Tensor:
        pairs = zip(self.names, self.layers, strict=True)
        features = [layer(arrays[name].flatten(1)).relu() for name, layer in pairs]
        return torch.tanh(self.mix(torch.cat(features, 1)))


def make(spec: EnvSpec, config: ModelConfig, width: int = 64) -> Body:
    return Body(
        encoder=Encoder(spec.input_shapes, width),
        dynamics=GatedDynamics(spec.action_size, width),
        named=True,
    )
