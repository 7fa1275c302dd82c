"""What a small search and an update cost with the default networks, on one core or a GPU."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from products import Work, least_seconds
from rig import row

from mullzero.config import Config
from mullzero.config.model import ModelConfig
from mullzero.config.search import SearchConfig
from mullzero.config.training import LossConfig, OptimizerConfig
from mullzero.data.records import Array, Targets
from mullzero.planner import Planner
from mullzero.spec import EnvSpec
from mullzero.speedups.recorded_call import PLAIN_CALLS
from mullzero.training import Trainer

Batch = tuple[Array, Targets, Array]
"""The arguments of `Trainer.backward`."""

SMALL_NETWORK = ModelConfig(
    **dict.fromkeys(("encoder_layers", "dynamics_layers", "head_layers"), 1),
    hidden_size=64,
    image_state="grid",
    gated_dynamics=False,
    state_norm=False,
    consistency="projected",
    scalar_head="categorical",
    value_limit=1000,
    reward_limit=100,
    value_atoms=51,
    reward_atoms=41,
)
"""Of the paper's kind. It is spelled out, so that timings do not move with the defaults."""
SMALL_SPECS = {
    "vector": EnvSpec(frame_shape=(4,), action_size=2),
    "vector, continuous": EnvSpec(frame_shape=(3,), action_size=1, continuous=True),
    "10×10 image": EnvSpec(frame_shape=(4, 10, 10), action_size=3),
    "16×16 image": EnvSpec(frame_shape=(1, 16, 16), frame_stack=2, action_size=3),
}


def measure(device: torch.device) -> list[dict]:
    torch.set_num_threads(1)
    rows = []
    for name, spec in SMALL_SPECS.items():
        plan = planning(spec, SMALL_NETWORK, SearchConfig(simulations=8, candidates=8), 8, device)
        update = updating(spec, SMALL_NETWORK, device)
        plan_time, update_time = least_seconds(
            [plan, update], repeats=PLAIN_CALLS + 30, device=device
        )
        rows.append(row(f"{name}: plan 8 roots, 8 simulations", 1000 * plan_time, "ms"))
        rows.append(row(f"{name}: update, batch 64", 1000 * update_time, "ms"))
    wide = SMALL_NETWORK.model_copy(update={"latent_size": 128, "hidden_size": 128})
    update = updating(SMALL_SPECS["vector"], wide, device, batch=128)
    [update_time] = least_seconds([update], repeats=PLAIN_CALLS + 30, device=device)
    return [*rows, row("vector, width 128: update, batch 128", 1000 * update_time, "ms")]


def planning(
    spec: EnvSpec, model: ModelConfig, search: SearchConfig, roots: int, device: torch.device
) -> Work:
    planner = Planner(spec, model, search, discount=0.99, device=device)
    rng = np.random.default_rng(0)
    return partial(planner.plan, random_frames(spec, (roots, *spec.input_shape)), None, rng)


def updating(
    spec: EnvSpec, model: ModelConfig, device: torch.device, batch: int = 64, steps: int = 5
) -> Work:
    trainer = Trainer(
        spec,
        model,
        LossConfig(),
        OptimizerConfig(decay_matrices_only=False, average_updates=1),
        total_updates=1000,
        device=device,
        seed=0,
        batch_size=batch,
    )
    frames = random_frames(spec, (batch, spec.frame_stack + steps, *spec.frame_shape))
    targets = random_targets(spec, batch, steps)
    return partial(trainer.update, frames, targets, np.ones(batch, np.float32))


def random_batch(config: Config, spec: EnvSpec, seed: int) -> Batch:
    size, steps = config.learner.batch_size, config.targets.unroll_steps
    frames = random_frames(spec, (size, spec.frame_stack + steps, *spec.frame_shape), seed)
    weight = np.random.default_rng(seed).uniform(0.5, 1, size).astype(np.float32)
    targets = random_targets(spec, size, steps, seed, sampled=config.search.candidates)
    rng = np.random.default_rng(seed)
    if config.model.learns_rules(spec):
        targets = replace(
            targets,
            turn=rng.integers(2, size=(size, steps), dtype=np.int32),
            legal=None if spec.continuous else rng.random((size, steps, spec.action_size)) < 0.7,
            afterstate_value=targets.value[:, 1:] if config.model.outcomes else None,
        )
    if config.model.predicts_observations:
        frames = (frames > 0).astype(frames.dtype)
    return frames, targets, weight


def random_frames(spec: EnvSpec, shape: tuple[int, ...], seed: int = 0) -> Array:
    frames = np.random.default_rng(seed).integers(0, 256, shape, dtype=np.uint8)
    return frames if spec.is_image else frames.astype(np.float32) / 128 - 1


def random_targets(
    spec: EnvSpec, batch: int, steps: int, seed: int = 0, sampled: int = 8
) -> Targets:
    rng = np.random.default_rng(seed)
    width, dimensions = (sampled, spec.action_size) if spec.continuous else (spec.action_size, 0)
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
