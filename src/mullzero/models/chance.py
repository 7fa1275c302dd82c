"""Stochastic MuZero's parts: an action leads to an afterstate, and an outcome from there on."""

import math

import torch
from torch import Tensor, nn

from mullzero.config.model import ModelConfig
from mullzero.models.convolutional import grid_dynamics
from mullzero.models.layers import Flatten, Output, mlp
from mullzero.models.vector import vector_dynamics


class Chance(nn.Module):
    """How likely each outcome is, and where it leads."""

    def __init__(self, config: ModelConfig, state_shape: tuple[int, ...]) -> None:
        super().__init__()
        width, *grid = state_shape
        self.prior = nn.Sequential(Flatten(), Output(math.prod(state_shape), config.outcomes))
        for parameter in self.prior.parameters():
            nn.init.zeros_(parameter)
        self.outcome_encoder, self.dynamics = (
            grid_dynamics(config, width, grid, config.outcomes, continuous=False)
            if grid
            else vector_dynamics(config, width, config.outcomes, continuous=False, gated=True)
        )


class Posterior(nn.Module):
    """The logits of the outcome that took place, in hindsight. Only the learner has it."""

    def __init__(self, config: ModelConfig, state_shape: tuple[int, ...]) -> None:
        super().__init__()
        inputs = 2 * math.prod(state_shape) + 2
        self.layers = mlp(inputs, [config.hidden_size], config.outcomes, nn.LayerNorm, last=Output)

    def forward(self, before: Tensor, after: Tensor, reward: Tensor, turn: Tensor) -> Tensor:
        """From an afterstate, the real state that followed, and that step's reward and turn."""
        # Beside so many numbers, two would take long to be noticed.
        gain = math.sqrt(before[0].numel()) / 2
        scalars = torch.stack([reward.asinh(), turn], 1) * gain
        logits: Tensor = self.layers(torch.cat([before.flatten(1), after.flatten(1), scalars], 1))
        return logits
