"""States that learn to reconstruct what was seen."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from envs.spaces.test_spaces import spec_for
from gymnasium.spaces import Box, Dict
from models.cases import ARM, GRID, STEERING, VECTOR, make_trainer, random_batch

from mullzero.config import load_config
from mullzero.models.reconstruction import CameraReconstruction
from mullzero.spec import EnvSpec

SCREEN = EnvSpec(frame_shape=(1, 16, 16), action_size=3)
MODEL = {"image_state": "vector", "camera_waves": 4, "state_norm": "layer", "consistency": "direct"}
RECONSTRUCTION = {"sketch_waves": 4}
OF_VECTORS = {"reconstructs_vectors": True}


def dots(rng, count):
    """Two frames each of a bright dot that stays, and a faint one that jumps. Also its rows."""
    frames, rows = np.zeros((count, 2, 1, 16, 16), np.uint8), rng.integers(16, size=(count, 2))
    samples = np.arange(count)[:, None]
    frames[samples, [0, 1], 0, rows, 12] = 128
    frames[samples, [0, 1], 0, rng.integers(16, size=(count, 1)), 3] = 255
    return frames, rows[:, 0]


def share_of_the_state_that_follows_the_jumping_dot(model):
    trainer = make_trainer(SCREEN, model, {"consistency_weight": 5}, {"learning_rate": 3e-3})
    rng, (_, targets, weight) = np.random.default_rng(0), random_batch(SCREEN, 32, unroll=1)
    for _ in range(200):
        trainer.update(dots(rng, 32)[0], targets, weight)
    frames, rows = dots(rng, 1000)
    states = trainer.network.encode(torch.tensor(frames[:, 0])).detach().numpy()
    means = np.stack([states[rows == row].mean(0) for row in range(16)])
    return means.var(0).sum() / states.var(0).sum()


def test_it_keeps_in_the_state_what_consistency_drops():
    shares = [
        share_of_the_state_that_follows_the_jumping_dot(m) for m in (MODEL, MODEL | RECONSTRUCTION)
    ]
    assert shares[1] > 3 * shares[0]


@pytest.mark.parametrize(
    ("offset", "scale", "error"),
    [(77.7, 1, 1), (1e9, 1, 1), (0, 1e-12, 1), (0, 1e37, 1), (77.7, 0, 0)],
)
def test_drawing_the_mean_has_an_error_of_one_unless_nothing_changes(offset, scale, error):
    head = CameraReconstruction(list(SCREEN.parts), 5, 4).requires_grad_(False)
    for parameter in head.parameters():
        parameter.zero_()
    frames = np.random.default_rng(0).normal(offset, scale, (7, *SCREEN.frame_shape))
    errors = head(torch.ones(7, 5), {SCREEN.parts[0].name: torch.tensor(frames)})
    assert errors.mean().item() == pytest.approx(error, abs=1e-4)


@pytest.mark.parametrize("loss", [{}, {"consistency_weight": 0}])
def test_each_state_draws_the_newest_frame_of_its_step(loss):
    trainer, calls = make_trainer(GRID, RECONSTRUCTION, loss), []
    trainer.network.sketch.register_forward_pre_hook(lambda _, inputs: calls.append(inputs[1]))
    frames, targets, weight = random_batch(GRID, batch=4, unroll=3)
    trainer.backward(frames, targets, weight)
    [seen] = calls[0].values()
    np.testing.assert_array_equal(seen, np.concatenate([frames[:, 1 + k] for k in range(4)]))


def test_it_draws_the_picture_as_the_encoder_was_shown_it():
    trainer, calls = make_trainer(GRID, RECONSTRUCTION, {"augmentation": True}), []
    for layer in (trainer.network.inputs, trainer.network.sketch):
        layer.register_forward_pre_hook(lambda _, inputs: calls.append(inputs[-1]))
    trainer.backward(*random_batch(GRID, batch=4))
    [seen] = next(call for call in calls if isinstance(call, dict)).values()
    assert torch.equal(seen[:4], calls[0][:, -2:])


def test_steps_past_the_end_of_an_episode_do_not_count():
    trainer, errors = make_trainer(GRID, RECONSTRUCTION), []
    trainer.network.sketch.register_forward_hook(lambda *call: errors.append(call[-1].detach()))
    frames, targets, weight = random_batch(GRID, batch=4, unroll=3)
    ended = replace(targets, consistency_mask=np.zeros((4, 3), bool))
    loss = trainer.backward(frames, ended, weight).metrics["sketch_loss"]
    assert loss == pytest.approx(errors[0][:4].numpy() @ weight / 12)


def test_its_error_counts_by_its_weight():
    without, weighed = (
        make_trainer(GRID, RECONSTRUCTION, {"sketch_weight": weight})
        .backward(*random_batch(GRID))
        .metrics
        for weight in (0, 3)
    )
    assert weighed["loss"] - without["loss"] == pytest.approx(3 * weighed["sketch_loss"], rel=1e-4)


def test_only_cameras_are_drawn_and_only_by_the_learner():
    eye, ear = Box(0, 255, (48, 48, 3), np.uint8), Box(0, 255, (2, 40, 40), np.float32)
    spec = spec_for(Dict(eye=eye, ear=ear, fuel=Box(0, 1, (1,))))
    trainer = make_trainer(spec, RECONSTRUCTION)
    assert trainer.network.sketch.draw[-1].out_features == (3 + 2) * 16
    frames = np.zeros((6, 4), spec.frame_dtype)
    frames["eye"] = np.random.default_rng(0).integers(256, size=frames["eye"].shape)
    targets = random_batch(EnvSpec(frame_shape=(1,), action_size=spec.action_size))[1:]
    assert trainer.backward(frames, *targets).metrics["sketch_loss"] > 0
    assert trainer.weights().keys() == make_trainer(spec).weights().keys()
    assert (
        "sketch_loss"
        not in make_trainer(VECTOR, RECONSTRUCTION).backward(*random_batch(VECTOR)).metrics
    )


def share_of_the_state_that_follows_a_velocity(*overrides):
    """Beside three positions that stay. The action sets half of its variance, and chance half."""
    spec = ARM.model_copy(update={"frame_shape": (4,)})
    config = load_config("Task-v0", ["model.predicts_ends=false", *overrides], spec)
    trainer = make_trainer(spec, config.model.model_dump(), config.loss.model_dump())
    rng = np.random.default_rng(0)
    for seed in range(150):
        frames, targets, weight = random_batch(spec, 32, unroll=1, seed=seed)
        frames[:, 1, 1:] = frames[:, 0, 1:]
        frames[:, 1, 0] = 1 + 2.4 * targets.action[:, 0, 0] + rng.normal(0, 1.4, 32)
        trainer.update(frames, targets, weight)
    inputs = torch.tensor(rng.normal(1, 2, (1000, 4)), dtype=torch.float32)
    states = trainer.network.encode(inputs).detach()
    inputs[:, 0] = inputs[:, 0].roll(1)
    change = trainer.network.encode(inputs).detach() - states
    return (change.var(0).sum() / states.var(0).sum() / 2).item()


def test_by_default_continuous_control_keeps_a_velocity_that_consistency_drops():
    assert share_of_the_state_that_follows_a_velocity("model.reconstructs_vectors=false") < 0.02
    assert share_of_the_state_that_follows_a_velocity() > 0.1


@pytest.mark.parametrize("loss", [{}, {"consistency_weight": 0}])
def test_each_state_reconstructs_the_standardised_vectors_of_its_step(loss):
    trainer, calls = make_trainer(STEERING, OF_VECTORS, loss), []
    trainer.update(*random_batch(STEERING, seed=1))
    frames, targets, weight = random_batch(STEERING, batch=4, unroll=3)
    stacks = np.concatenate([frames[:, k : k + 2].reshape(4, -1) for k in range(4)])
    wanted = trainer.network.inputs(torch.tensor(stacks))
    trainer.network.sketch.register_forward_pre_hook(lambda _, inputs: calls.append(inputs[1]))
    trainer.backward(frames, targets, weight)
    assert torch.equal(calls[0], wanted)
    assert trainer.weights().keys() == make_trainer(STEERING).weights().keys()


def test_pictures_are_not_reconstructed_as_vectors():
    assert make_trainer(GRID, OF_VECTORS).network.sketch is None
