"""A network's outputs and gradients, against the CPU's in float64 and in plain layout.

The reference shares the network's code, so its gradient is in turn held to finite differences.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from networks import random_frames, random_targets
from torch import Tensor, nn

from gpu.cases import CPU, error, scramble, settings, use_whole_float32
from gpu.report import Finding, at_most
from mullzero.models import Network, build_network

_BATCH, _STEPS = 8, 2
_NUDGE = 1e-9  # so small that hardly a ReLU changes sides


def compare_networks(case: str, device: torch.device) -> Iterator[Finding]:
    use_whole_float32()
    config, spec = settings(case, device)
    network, reference = (
        scramble(build_network(spec, config.model, device=place, seed=0), seed=1)
        for place in (device, CPU)
    )
    reference = _in_float64(reference)
    inputs = torch.from_numpy(random_frames(spec, (_BATCH, *spec.input_shape)))
    actions = torch.from_numpy(random_targets(spec, _BATCH, _STEPS).action)
    found = _outputs(network, inputs.to(device), actions.to(device))
    expected = _outputs(reference, inputs, actions)
    yield at_most("outputs: worst error", max(map(error, found, expected)), 1e-3)

    for outputs in (found, expected):
        torch.autograd.backward(_score(outputs))
    gradients, exact = _gradients(network), _gradients(reference)
    # A bias before a batch norm has no gradient, but for rounding.
    floor = 1e-4 * max(float(gradient.norm()) for gradient in exact.values())
    errors = {name: error(gradients[name], exact[name], floor=floor) for name in exact}
    worst = max(errors, key=errors.__getitem__)
    # ReLUs that round to their other side account for up to 0.03, and a wrong kernel for about 1.
    yield at_most(f"gradients: worst error, in {worst}", errors[worst], 0.15)

    errors = {
        name: _slope_error(part, lambda: _score(_outputs(reference, inputs, actions)))
        for name, part in reference.named_children()
        if list(part.parameters())
    }
    worst = max(errors, key=errors.__getitem__)
    yield at_most(f"finite differences: worst error, in {worst}", errors[worst], 1e-3)


def _in_float64(network: Network) -> Network:
    def convert(_: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(x.double().contiguous() if isinstance(x, Tensor) else x for x in inputs)

    for layer in network.double().modules():
        layer.register_forward_pre_hook(convert)
    return network


def _outputs(network: Network, inputs: Tensor, actions: Tensor) -> list[Tensor]:
    """Of every head, along actions [B, K, ...]."""
    state, memory, reward = network.encode(inputs), None, network.reward
    outputs = [*network.predict(state)]
    for action in actions.unbind(1):
        if network.predicts_observations:
            # No gradient passes through predicted flags, so the heads stay at the real ones.
            flags = state[:, network.latent(state).shape[1] :]
            outputs += network.dynamics(flags, network.encode_action(action))
        else:
            state = network.advance(state, network.encode_action(action))
        if network.chance and network.posterior:
            after, outcome = state, torch.arange(len(state)).to(action) % network.config.outcomes
            state = network.resolve(after, network.encode_outcome(outcome))
            told = outcome.to(state)
            outputs += [network.chance.prior(after), network.posterior(after, state, told, told)]
        features = reward.opening(network.latent(state))
        if reward.lstm is not None:
            features, _ = memory = reward.lstm(features, memory)
        outputs += [*network.predict(state), reward.ending(features)]
        if network.rules:
            outputs.append(network.rules(network.latent(state)))
        if consistency := network.consistency:
            outputs.append(consistency.predictor(consistency.projector(state)))
    return outputs


def _score(outputs: list[Tensor]) -> Tensor:
    """A fixed random mix of all outputs, which gives every weight a gradient."""
    flat = torch.cat([output.flatten() for output in outputs])
    return flat @ torch.randn(len(flat), generator=torch.Generator().manual_seed(0)).to(flat)


def _gradients(module: nn.Module) -> dict[str, Tensor]:
    return {
        name: torch.zeros_like(weight) if weight.grad is None else weight.grad
        for name, weight in module.named_parameters()
    }


@torch.no_grad()
def _slope_error(part: nn.Module, score: Callable[[], Tensor]) -> float:
    """How far the part's gradient is from the score's slope along a random direction."""
    gradient = torch.cat([each.flatten() for each in _gradients(part).values()])
    start = torch.cat([weight.flatten() for weight in part.parameters()])
    direction = torch.randn(len(start), generator=torch.Generator().manual_seed(0)).double()

    def score_at(step: float) -> Tensor:
        nn.utils.vector_to_parameters(start + step * direction, part.parameters())
        return score()

    slope = (score_at(_NUDGE) - score_at(-_NUDGE)) / (2 * _NUDGE)
    nn.utils.vector_to_parameters(start, part.parameters())
    return error(gradient @ direction, slope, floor=float(gradient.norm()) or 1e-12)
