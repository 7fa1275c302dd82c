"""How much arithmetic a network does."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from mullzero.config.model import ModelConfig
from mullzero.models.encoders.named import to_stacks
from mullzero.models.network import build_network
from mullzero.spec import EnvSpec

_ROWS_A_READ = 16
"""A core takes as long to read a layer's weights as to multiply so many rows by them."""
_USUAL_SIMULATIONS = 16


@dataclass(frozen=True)
class Cost:
    """Multiplications for one position."""

    encoder: int
    step: int
    """The dynamics and the heads."""

    def of_search_step(self, roots: int) -> int:
        """One simulation of every root, with its share of encoding them."""
        return (roots + _ROWS_A_READ) * (self.step + self.encoder // _USUAL_SIMULATIONS)

    def of_update(self, batch: int, unroll_steps: int) -> int:
        """A backward pass costs two forward ones. Later observations are only encoded."""
        return batch * ((3 + unroll_steps) * self.encoder + 3 * unroll_steps * self.step)


@torch.no_grad()
def measure_cost(spec: EnvSpec, config: ModelConfig) -> Cost:
    """A weight counts once, or in a convolution once for each cell of the output."""
    cpu = torch.device("cpu")
    network = build_network(spec, config, device=cpu, seed=0).eval()
    cells: dict[nn.Module, int] = {}

    def note_cells(layer: nn.Module, _: object, output: Tensor) -> None:
        cells[layer] = output[0, 0].numel()

    for layer in network.modules():
        if isinstance(layer, nn.Conv1d | nn.Conv2d | nn.Conv3d):
            layer.register_forward_hook(note_cells)
    state = network.encode(to_stacks(np.zeros((2, *spec.input_shape), spec.frame_dtype), cpu))
    network.dynamics(state, network.action_encoder(torch.eye(2, spec.action_size)))
    network.predict(state)
    network.reward.opening(state)

    def count(*parts: nn.Module) -> int:
        return sum(
            cells.get(layer, 1) * weight.numel()
            for part in parts
            for layer in part.modules()
            for weight in layer.parameters(recurse=False)
        )

    heads = (network.torso, network.values, network.policy, network.reward)
    return Cost(encoder=count(network.encoder), step=count(network.dynamics, *heads))
