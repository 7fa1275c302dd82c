"""An update over its bare forward and backward matrix products, on one core in CPU time."""

from functools import partial

import numpy as np
import torch
from networks import random_batch
from products import CPU, Work, least_seconds
from rig import row
from torch import Tensor, nn

from mullzero.config import Config
from mullzero.models import Network, build_network
from mullzero.runs.completing import training_config
from mullzero.spec import EnvSpec
from mullzero.speedups.recorded_call import PLAIN_CALLS
from mullzero.training import Trainer

CASES = {
    "cartpole": (EnvSpec(frame_shape=(4,), action_size=2), 2.5),
    "pendulum": (EnvSpec(frame_shape=(3,), action_size=1, continuous=True), 2.5),
    "dmc": (EnvSpec(frame_shape=(5,), action_size=1, continuous=True), 1.5),
}


def measure() -> list[dict]:
    torch.set_num_threads(1)
    rows = []
    for preset, (spec, mark) in CASES.items():
        config = training_config(preset, ["learner.precision=fp32"])
        repeats, calls = (8, 1) if preset == "dmc" else (20, 5)
        works = [bare_products(config, spec), updating(config, spec)]
        bare, update = least_seconds(works, repeats, calls)
        rows.append(row(f"{preset}: update", 1000 * update, "ms"))
        rows.append(row(f"{preset}: update over its products", update / bare, "× at most", mark))
    return rows


def updating(config: Config, spec: EnvSpec) -> Work:
    trainer = Trainer.of_run(config, spec, CPU, np.random.default_rng(0))
    batch = random_batch(config, spec, seed=0)
    for _ in range(PLAIN_CALLS + 2):  # until it is recorded
        trainer.update(*batch)
    return partial(trainer.update, *batch)


def bare_products(config: Config, spec: EnvSpec) -> Work:
    """Each layer's product, and those for the gradients of its weights and of its input."""
    products = []

    def note(layer: nn.Linear, inputs: tuple[Tensor]) -> None:
        x, weight = torch.randn(inputs[0].shape), torch.randn(layer.weight.shape)
        gradient = torch.randn(len(x), len(weight))
        products.append(partial(torch.mm, x, weight.T))
        if torch.is_grad_enabled():
            products.append(partial(torch.mm, gradient.T, x))
        if inputs[0].requires_grad:
            products.append(partial(torch.mm, gradient, weight))

    network = build_network(spec, config.model, device=CPU, seed=0)
    for layer in network.modules():
        if isinstance(layer, nn.Linear):
            layer.register_forward_pre_hook(note)
    _visit_layers(network, config.learner.batch_size, config.targets.unroll_steps)

    def run() -> None:
        for product in products:
            product()

    return run


def _visit_layers(network: Network, batch: int, steps: int) -> None:
    """Calls each layer as an update needs it, on as many rows at once as can be."""
    spec, consistency = network.spec, network.consistency
    states = [network.encode(torch.zeros(batch, *spec.input_shape))]
    for action in network.action_encoder(torch.zeros(steps * batch, spec.action_size)).chunk(steps):
        states.append(network.advance(states[-1], action))
    imagined = torch.cat(states[1:])
    network.predict(every := torch.cat(states))
    if network.rules:
        network.rules(imagined)
    if network.sketch:
        network.sketch(every, torch.zeros(len(every), *spec.input_shape))
    network.reward.ending(network.reward.opening(imagined))
    with torch.no_grad():
        later = network.encode(torch.zeros(steps * batch, *spec.input_shape))
    if consistency:
        consistency.predictor(consistency.projector(imagined))
        with torch.no_grad():
            consistency.projector(later)
