"""How much arithmetic a network does, and how much memory it takes."""

import pkgutil
from contextlib import suppress
from dataclasses import dataclass
from itertools import count

import torch
from torch import Tensor, nn

from mullzero.base.importing import search_working_folder
from mullzero.config.model import ModelConfig
from mullzero.models.encoders.named import blank_stacks
from mullzero.models.network import Network, build_network
from mullzero.spec import EnvSpec

_ROWS_A_READ = 16
"""A core takes as long to read a layer's weights as to multiply so many rows by them."""
_USUAL_SIMULATIONS = 16
_MOST_TENSORS = 10_000
"""Of weights. Even on the meta device, more would take seconds to build."""


@dataclass(frozen=True)
class Cost:
    """Multiplications for one position."""

    encoder: int
    step: int
    """The dynamics, or the encoder where there are none, and the heads."""

    def of_search_step(self, roots: int) -> int:
        """One simulation of every root, with its share of encoding them."""
        return (roots + _ROWS_A_READ) * (self.step + self.encoder // _USUAL_SIMULATIONS)

    def of_update(self, batch: int, unroll_steps: int) -> int:
        """A backward pass costs two forward ones. Later observations are only encoded."""
        return batch * ((3 + unroll_steps) * self.encoder + 3 * unroll_steps * self.step)


def measure_cost(spec: EnvSpec, config: ModelConfig, *, dynamics: bool = True) -> Cost:
    """A weight counts once, or in a convolution once for each cell of the output."""
    network = build_network(spec, config, device=torch.device("cpu"), seed=0, dynamics=dynamics)
    outputs = _layer_outputs(network)

    def products(*parts: nn.Module) -> int:
        return sum(
            weight.numel() * (outputs[layer][1:].numel() if convolves(layer) else 1)
            for part in parts
            for layer in part.modules()
            for weight in layer.parameters(recurse=False)
        )

    def convolves(layer: nn.Module) -> bool:
        return layer in outputs and not isinstance(layer, nn.Linear)

    heads = [network.torso, network.values, network.policy, *([network.reward] if dynamics else [])]
    return Cost(encoder=products(network.encoder), step=products(*network.stepping_parts(), *heads))


def measure_size(
    spec: EnvSpec, config: ModelConfig, *, dynamics: bool = True
) -> tuple[int, int, int, int] | None:
    """The numbers in the weights, a state, the encoder's outputs and those of one step.

    On the meta device, which allocates nothing. None if it is too large even for that, and zeros
    if it fails otherwise: a user's network may read its data, and a real fault shows when it runs.
    """
    meta, tensors = torch.device("meta"), count()

    def limit_tensors(*_: object) -> None:
        if next(tensors) > _MOST_TENSORS:
            raise OverflowError

    if config.factory:  # What a module makes as it is imported must be real.
        search_working_folder()
        with suppress(Exception):
            pkgutil.resolve_name(config.factory)
    try:
        with nn.modules.module.register_module_parameter_registration_hook(limit_tensors), meta:
            network = build_network(spec, config, device=meta, seed=0, dynamics=dynamics)
            outputs = _layer_outputs(network)
    except Exception as error:
        return None if "overflow" in repr(error).lower() else (0, 0, 0, 0)
    encoded = sum(
        outputs.pop(each).numel() for each in network.encoder.modules() if each in outputs
    )
    weights = sum(weight.numel() for weight in network.parameters() if weight.requires_grad)
    stepped = sum(shape.numel() for shape in outputs.values())
    return weights, torch.Size(network.state_shape).numel(), encoded, stepped


@torch.no_grad()
def _layer_outputs(network: Network) -> dict[nn.Module, torch.Size]:
    """The shape that each linear layer and convolution gives for one position, over one step."""
    outputs: dict[nn.Module, torch.Size] = {}

    def note(layer: nn.Module, _: object, output: Tensor) -> None:
        outputs[layer] = output.shape[1:]

    for layer in network.eval().modules():
        if isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d):
            layer.register_forward_hook(note)
    state = network.encode(blank_stacks(network.spec, 2))
    network.predict(state)
    if network.has_dynamics:
        network.advance(state, network.action_encoder(torch.eye(2, network.spec.action_size)))
        network.reward.opening(network.latent(state))
    if network.rules:
        network.predict_rules(state)
    if network.chance:
        network.predict_outcomes(state)
        network.resolve(state, network.encode_outcome(torch.zeros(2, dtype=torch.int64)))
    return outputs
