"""Your own network: an encoder and a dynamics. MullZero fits the heads to their states.

From this folder: mullzero train cartpole model.factory=network:gated
"""

import math

from torch import Tensor, nn

from mullzero.config.model import ModelConfig
from mullzero.models import Body
from mullzero.spec import EnvSpec


class GatedDynamics(nn.Module):
    def __init__(self, action_size: int, latent_size: int) -> None:
        super().__init__()
        self.cell = nn.GRUCell(action_size, latent_size)

    def forward(self, state: Tensor, action: Tensor) -> Tensor:
        return self.cell(action, state)


def gated(spec: EnvSpec, config: ModelConfig) -> Body:
    encoder = nn.Sequential(
        nn.Flatten(),
        nn.Linear(math.prod(spec.input_shape), config.hidden_size),
        nn.SiLU(),
        nn.Linear(config.hidden_size, config.latent_size),
        nn.Tanh(),
    )
    return Body(encoder=encoder, dynamics=GatedDynamics(spec.action_size, config.latent_size))
