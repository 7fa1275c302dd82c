"""Environments, settings and batches that the tests of networks and training share."""

import numpy as np
import torch

from mullzero.config.model import ModelConfig
from mullzero.config.training import LossConfig, OptimizerConfig
from mullzero.data.records import Targets
from mullzero.spec import ArraySpec, EnvSpec
from mullzero.training import Trainer

CPU = torch.device("cpu")

VECTOR = EnvSpec(frame_shape=(4,), action_size=3)
STEERING = EnvSpec(frame_shape=(3,), frame_stack=2, action_size=1, continuous=True)
ARM = EnvSpec(frame_shape=(5,), action_size=2, continuous=True)
GRID = EnvSpec(frame_shape=(2, 10, 10), frame_stack=2, action_size=3)
FLAGS = EnvSpec(
    frame_shape=(2, 6, 5),
    arrays=(ArraySpec(name="observation", kind="grid", shape=(2, 6, 5), dtype="uint8", levels=2),),
    action_size=3,
)
CAMERA = EnvSpec(frame_shape=(1, 23, 13), frame_stack=3, action_size=2, continuous=True)

PLAIN_MODEL = {"image_state": "grid", "hidden_size": 64, "gated_dynamics": False}
PLAIN_MODEL |= {"encoder_layers": 1, "dynamics_layers": 1, "head_layers": 1}
PLAIN_MODEL |= {"state_norm": False, "consistency": "projected", "scalar_head": "categorical"}
PLAIN_MODEL |= {"value_limit": 1000, "reward_limit": 100, "value_atoms": 51, "reward_atoms": 41}
"""A small network of the paper's kind, from which the variants depart."""
PLAIN_LOSS = {"value_weight": 0.5, "reward_weight": 1, "consistency_weight": 2}
PLAIN_OPTIMIZER = {"weight_decay": 1e-4, "decay_matrices_only": False}
PLAIN_OPTIMIZER |= {"average_updates": 1, "schedule": "constant"}

BATCH_NORM = {"normalization": "batch", "blocks": 1, "head_blocks": 1}
PREFIX = {"value_prefix": True, "prefix_horizon": 2, "lstm_size": 8}
PAIRS = {"image_state": "vector", "pair_reach": 2, "crowd_gain": 0.25}
FOURIER = {"image_state": "vector", "camera_waves": 3, "sketch_waves": 4}

VARIANTS = {
    "vector": (VECTOR, {}),
    "vector-deep": (VECTOR, BATCH_NORM | PREFIX | {"state_norm": True, "value_heads": 2}),
    "steering": (STEERING, {"scalar_head": "symlog", "normalize_observations": False}),
    "arm": (ARM, BATCH_NORM | {"reconstructs_vectors": True}),
    "octaves": (STEERING, {"octaves": 3}),
    "grid": (GRID, {"channels": 4}),
    "grid-flat": (GRID, {"flatten_images": True}),
    "grid-deep": (GRID, BATCH_NORM | PREFIX | {"channels": 4, "action_planes": "index"}),
    "pairs-gated": (FLAGS, PAIRS | {"gated_dynamics": True}),
    "camera": (CAMERA, BATCH_NORM | {"channels": 5, "downsample": 3}),
    "waves": (CAMERA, FOURIER | {"channels": 4}),
}


def plain_model(**keys):
    return ModelConfig(**PLAIN_MODEL | keys)


def make_trainer(spec, model=None, loss=None, optimizer=None, **options):
    options = {"total_updates": 100, "device": CPU, "seed": 0, "precision": "fp32"} | options
    return Trainer(
        spec,
        plain_model(**model or {}),
        LossConfig(**PLAIN_LOSS | (loss or {})),
        OptimizerConfig(**PLAIN_OPTIMIZER | (optimizer or {})),
        **options,
    )


def scramble(trainer):
    """Move every weight and statistic off its start, where zeros and ones would hide faults."""
    generator = torch.Generator().manual_seed(1)
    for name, tensor in trainer.network.state_dict().items():
        if tensor.is_floating_point() and not name.endswith("count"):
            noise = torch.rand(tensor.shape, generator=generator) - 0.5
            tensor += 0.3 * noise.to(tensor.device)
    return trainer


def random_frames(spec, rng, *shape):
    if spec.is_image:
        return rng.integers(0, 256, (*shape, *spec.frame_shape), dtype=np.uint8)
    return rng.normal(1, 2, (*shape, *spec.frame_shape)).astype(np.float32)


def random_inputs(spec, count, seed=0):
    frames = random_frames(spec, np.random.default_rng(seed), count, spec.frame_stack)
    return frames.reshape(count, *spec.input_shape)


def random_batch(spec, batch=6, unroll=3, seed=0):
    """The arguments of `Trainer.backward`."""
    rng = np.random.default_rng(seed)
    width, dimensions = (4, spec.action_size) if spec.continuous else (spec.action_size, 0)

    def actions(*shape):
        if spec.continuous:
            return rng.uniform(-1, 1, (*shape, dimensions)).astype(np.float32)
        return rng.integers(0, width, shape)

    targets = Targets(
        action=actions(batch, unroll),
        reward=rng.normal(0, 2, (batch, unroll)).astype(np.float32),
        value=rng.normal(0, 10, (batch, unroll + 1)).astype(np.float32),
        policy=rng.dirichlet(np.ones(width), (batch, unroll + 1)).astype(np.float32),
        candidates=rng.uniform(-1, 1, (batch, unroll + 1, width, dimensions)).astype(np.float32),
        chosen=actions(batch, unroll + 1),
        reward_mask=rng.random((batch, unroll)) < 0.7,
        consistency_mask=rng.random((batch, unroll)) < 0.7,
        value_mask=rng.random((batch, unroll + 1)) < 0.7,
        policy_mask=rng.random((batch, unroll + 1)) < 0.7,
    )
    frames = random_frames(spec, rng, batch, spec.frame_stack + unroll)
    return frames, targets, rng.uniform(0.1, 1, batch).astype(np.float32)


def train(trainer, seeds):
    for seed in seeds:
        trainer.backward(*random_batch(trainer.network.spec, seed=seed))
        trainer.step()
    return trainer


def assert_same_arrays(first, second):
    assert first.keys() == second.keys()
    for name in first:
        np.testing.assert_array_equal(first[name], second[name], err_msg=name, strict=True)
