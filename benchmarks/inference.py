"""What planning costs beside the bare arithmetic of its network, and what an update costs.

Run it on one core: `taskset -c 0 python benchmarks/inference.py`. Times are CPU times.
"""

import math
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from mullzero.config.model import ModelConfig
from mullzero.config.search import SearchConfig
from mullzero.config.training import LossConfig, OptimizerConfig
from mullzero.models import Network, build_network
from mullzero.models.precision import has_bf16
from mullzero.planner import Planner
from mullzero.records import Array, Targets
from mullzero.spec import EnvSpec
from mullzero.training import Trainer

Row = dict[str, Any]
Work = Callable[[], object]

CPU = torch.device("cpu")
ROOTS = 1536
CACHED_VALUES = 1_000_000

# EfficientZero V2's networks.
DMC_SPEC = EnvSpec(frame_shape=(24,), action_size=6, continuous=True)
DMC_MODEL = ModelConfig(
    latent_size=128,
    hidden_size=256,
    encoder_layers=0,
    blocks=2,
    action_embedding=64,
    normalization="batch",
    head_blocks=1,
    head_layers=2,
    projector_layers=2,
    projector_size=512,
    projection_size=128,
    predictor_size=512,
    value_limit=299,
    reward_limit=2,
    value_atoms=51,
    reward_atoms=51,
)
DMC_SEARCH = SearchConfig(simulations=32, candidates=16, q_normalization="tree")
ATARI_SPEC = EnvSpec(frame_shape=(3, 96, 96), frame_stack=4, action_size=6)
ATARI_MODEL = ModelConfig(
    channels=64,
    head_channels=16,
    action_embedding=16,
    action_planes="index",
    normalization="batch",
    head_blocks=1,
    head_size=32,
    projector_layers=2,
    projector_size=1024,
    projection_size=1024,
    predictor_size=256,
    value_prefix=True,
    lstm_size=512,
    value_limit=58705.58,  # 300 after compression, so that the atoms are the integers
    reward_limit=58705.58,
    value_atoms=601,
    reward_atoms=601,
)
ATARI_SEARCH = SearchConfig(simulations=16, candidates=4, q_normalization="tree")

SMALL_SPECS = {
    "vector": EnvSpec(frame_shape=(4,), action_size=2),
    "vector, continuous": EnvSpec(frame_shape=(3,), action_size=1, continuous=True),
    "10×10 image": EnvSpec(frame_shape=(4, 10, 10), action_size=3),
    "16×16 image": EnvSpec(frame_shape=(1, 16, 16), frame_stack=2, action_size=3),
}


def measure() -> list[Row]:
    """Rows with a name, a value, a unit, and the mark that the value should stay under or None."""
    torch.set_num_threads(1)
    rows = _against_bare("DMC state", DMC_SPEC, DMC_MODEL, DMC_SEARCH, mark=2.1, repeats=7)
    rows += _against_bare("Atari", ATARI_SPEC, ATARI_MODEL, ATARI_SEARCH, mark=1.7, repeats=2)
    for name, spec in SMALL_SPECS.items():
        plan = planning(spec, ModelConfig(), SearchConfig(simulations=8, candidates=8), roots=8)
        plan_time, update_time = least_seconds([plan, updating(spec, ModelConfig())], repeats=30)
        rows.append(_row(f"{name}: plan 8 roots, 8 simulations", 1000 * plan_time, "ms"))
        rows.append(_row(f"{name}: update, batch 64", 1000 * update_time, "ms"))
    wide = updating(SMALL_SPECS["vector"], ModelConfig(latent_size=128, hidden_size=128), batch=128)
    [update_time] = least_seconds([wide], repeats=30)
    return [*rows, _row("vector, width 128: update, batch 128", 1000 * update_time, "ms")]


def least_seconds(works: list[Work], repeats: int) -> list[float]:
    """The best time of each. They take turns, so that a busy neighbour slows them alike."""
    times = np.empty((repeats + 1, len(works)))
    for repeat, index in np.ndindex(times.shape):
        start = time.process_time()
        works[index]()
        times[repeat, index] = time.process_time() - start
    return times[1:].min(axis=0).tolist()


def planning(spec: EnvSpec, model: ModelConfig, search: SearchConfig, roots: int) -> Work:
    planner = Planner(spec, model, search, discount=0.99, device=CPU)
    rng = np.random.default_rng(0)
    return partial(planner.plan, _random_frames(spec, (roots, *spec.input_shape)), None, rng)


def updating(spec: EnvSpec, model: ModelConfig, batch: int = 64, steps: int = 5) -> Work:
    trainer = Trainer(
        spec, model, LossConfig(), OptimizerConfig(), total_updates=1000, device=CPU, seed=0
    )
    frames = _random_frames(spec, (batch, spec.frame_stack + steps, *spec.frame_shape))
    targets = _random_targets(spec, batch, steps)
    return lambda: (trainer.backward(frames, targets, np.ones(batch, np.float32)), trainer.step())


def bare_products(
    spec: EnvSpec, model: ModelConfig, simulations: int, roots: int, dtype: torch.dtype
) -> Work:
    """Just the matrix products and convolutions of a search: no bias, norm or activation."""
    network = build_network(spec, model, device=CPU, seed=0).eval()
    products = []
    for (input_shape, weight_shape, stride), calls in _count_products(network, simulations).items():
        # Whole batches of large activations would be slowed by memory, and flatter the ratio.
        rows = roots
        while rows % 2 == 0 and rows * math.prod(input_shape) > CACHED_VALUES:
            rows //= 2
        x, weight = _random((rows, *input_shape), dtype), _random(weight_shape, dtype)
        if stride is None:
            product = partial(functional.linear, x, weight)
        else:
            product = partial(functional.conv2d, x, weight, None, stride, weight_shape[-1] // 2)
        products += [product] * (calls * roots // rows)

    @torch.inference_mode()
    def run() -> None:
        for product in products:
            product()

    return run


def _against_bare(
    name: str, spec: EnvSpec, model: ModelConfig, search: SearchConfig, mark: float, repeats: int
) -> list[Row]:
    fastest = torch.bfloat16 if has_bf16(CPU) else torch.float32
    bare = bare_products(spec, model, search.simulations, ROOTS, fastest)
    plan_time, bare_time = least_seconds([planning(spec, model, search, ROOTS), bare], repeats)
    return [
        _row(f"{name}: plan {ROOTS} roots", plan_time, "s"),
        _row(f"{name}: bare products", bare_time, "s"),
        _row(f"{name}: plan / bare products", plan_time / bare_time, "×", mark),
    ]


@torch.no_grad()
def _count_products(network: Network, simulations: int) -> Counter[Any]:
    """How often one root's search makes each (input shape, weight shape, stride or None)."""
    calls: list[Any] = []

    def note(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if isinstance(layer, nn.LSTMCell):
            calls.extend(((w.shape[1],), w.shape, None) for w in (layer.weight_ih, layer.weight_hh))
        elif isinstance(layer, nn.Linear | nn.Conv2d):
            calls.append((inputs[0].shape[1:], layer.weight.shape, getattr(layer, "stride", None)))

    for layer in network.modules():
        layer.register_forward_pre_hook(note)
    spec, reward = network.spec, network.reward
    action = torch.zeros(1, spec.action_size) if spec.continuous else torch.tensor([0])
    state = network.encode(torch.zeros(1, *spec.input_shape))
    network.predict(state)
    for _ in range(simulations):
        state = network.advance(state, network.encode_action(action))
        network.predict(state)
        features = reward.opening(state)
        reward.ending(reward.lstm(features)[0] if reward.lstm else features)
    return Counter(calls)


def _random(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    layout = torch.channels_last if len(shape) == 4 else torch.contiguous_format
    return torch.empty(shape, dtype=dtype, memory_format=layout).copy_(torch.randn(shape[1:]))


def _random_frames(spec: EnvSpec, shape: tuple[int, ...]) -> Array:
    frames = np.random.default_rng(0).integers(0, 256, shape, dtype=np.uint8)
    return frames if spec.is_image else frames.astype(np.float32) / 128 - 1


def _random_targets(spec: EnvSpec, batch: int, steps: int) -> Targets:
    rng = np.random.default_rng(0)
    width, dimensions = (8, spec.action_size) if spec.continuous else (spec.action_size, 0)
    candidates = rng.random((batch, steps + 1, width, dimensions), np.float32)
    chosen = candidates[:, :, 0] if spec.continuous else rng.integers(0, width, (batch, steps + 1))
    everywhere = np.ones((batch, steps + 1), bool)
    return Targets(
        action=chosen[:, :-1],
        reward=rng.random((batch, steps), np.float32),
        value=10 * rng.random((batch, steps + 1), np.float32),
        policy=rng.dirichlet(np.ones(width), (batch, steps + 1)).astype(np.float32),
        candidates=candidates,
        chosen=chosen,
        reward_mask=everywhere[:, 1:],
        consistency_mask=everywhere[:, 1:],
        value_mask=everywhere,
        policy_mask=everywhere,
    )


def _row(name: str, value: float, unit: str, mark: float | None = None) -> Row:
    return {"name": name, "value": value, "unit": unit, "mark": mark}


if __name__ == "__main__":
    for row in measure():
        limit = f"  (mark: {row['mark']})" if row["mark"] else ""
        print(f"{row['name']:<52}{row['value']:8.2f} {row['unit']}{limit}")
