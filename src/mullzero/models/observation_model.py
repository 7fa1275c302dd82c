"""Dynamics that predict the next observation, where each of its numbers is a flag.

A latent state drifts a little further from any real one at each imagined step. A flag is on or off,
so a step that has been learned lands exactly on a real position, at any depth.
"""

import math
from itertools import repeat

import torch
from torch import Tensor, nn

from mullzero.config.model import ModelConfig
from mullzero.models.convolutional import image_blocks
from mullzero.models.layers import mlp, relu
from mullzero.spec import EnvSpec

_ACTION_PLANES = 4
_STAYING_LOGIT = 3.0
"""Most flags of a vector stay as they were, which need not be learned."""


class ObservationDynamics(nn.Module):
    """Flags and an encoded action to the next flags' logits, and to a change of their latent state.

    The change tells the heads what the new flags do not show, such as the price of the move.
    """

    def __init__(
        self, hidden: nn.Module, logits: nn.Module, change: nn.Module, stay: float
    ) -> None:
        super().__init__()
        self.hidden, self.logits, self.change, self._stay = hidden, logits, change, stay
        for parameter in change.parameters():
            nn.init.zeros_(parameter)

    def forward(self, flags: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.hidden(torch.cat([flags, action], 1))
        if self._stay:
            return self.logits(hidden) + (flags - 0.5) * (2 * self._stay), self.change(hidden)
        # A board's colours may swap at each move, so how a cell follows from itself is learned.
        return self.logits(torch.cat([hidden, flags * 4], 1)), self.change(hidden)


def observation_dynamics(
    spec: EnvSpec, config: ModelConfig, flags: tuple[int, ...], width: int
) -> tuple[nn.Module, nn.Module]:
    """The action's encoder and the dynamics, for flags of that shape and a latent of that width."""
    count, *grid = flags
    if not grid:
        size = config.hidden_size
        layers = mlp(
            count + spec.action_size, repeat(size, config.dynamics_layers), 1, nn.LayerNorm
        )
        return nn.Identity(), ObservationDynamics(
            layers[:-1], nn.Linear(size, count), nn.Linear(size, width), _STAYING_LOGIT
        )
    # Each action has planes of its own, on which it can mark the cells that it concerns.
    planes = nn.Linear(spec.action_size, _ACTION_PLANES * math.prod(grid), bias=False)
    nn.init.normal_(planes.weight, std=0.1)
    size = math.ceil(width / 2)
    stem = nn.Conv2d(count + _ACTION_PLANES, size, 3, padding=1)
    return nn.Sequential(planes, nn.Unflatten(1, (_ACTION_PLANES, *grid))), ObservationDynamics(
        nn.Sequential(stem, relu(), *image_blocks(config, config.dynamics_layers, size)),
        nn.Conv2d(size + count, count, 1),
        nn.Conv2d(size, width, 1),
        stay=0.0,
    )
