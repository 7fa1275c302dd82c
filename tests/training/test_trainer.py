import copy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
from envs.spaces.test_spaces import spec_for
from gymnasium.spaces import Box, Dict
from models.cases import (
    ARM,
    BATCH_NORM,
    VARIANTS,
    VECTOR,
    assert_same_arrays,
    make_trainer,
    random_batch,
    scramble,
    train,
)

from mullzero.errors import DivergenceError, UsageError


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_every_network_fits_a_batch(variant, precision):
    spec, model = VARIANTS[variant]
    trainer = make_trainer(spec, model, optimizer={"learning_rate": 5e-3}, precision=precision)
    before = trainer.backward(*random_batch(spec)).metrics
    after = train(trainer, [0] * 10).backward(*random_batch(spec)).metrics
    for name in ("value_loss", "reward_loss", "policy_loss", "consistency_loss"):
        assert after[name] < before[name], name


def test_vectors_that_are_joined_in_one_frame_are_trained_on():
    spec = spec_for(Dict(arm=Box(-1, 1, (3,)), fuel=Box(0, 1, (1,))))
    assert (len(spec.parts), spec.frame_shape) == (2, (4,))
    assert make_trainer(spec).backward(*random_batch(spec)).metrics["consistency_loss"]


@pytest.mark.parametrize("trains", [True, False])
def test_value_and_policy_may_leave_the_dynamics_alone(trains):
    loss = {"value_trains_dynamics": trains, "reward_weight": 0, "consistency_weight": 0}
    trainer = scramble(make_trainer(VECTOR, loss=loss, optimizer={"weight_decay": 0}))
    before = copy.deepcopy(trainer.weights())
    after = train(trainer, [0] * 3).weights()
    moved = {name.split(".")[0] for name in before if (before[name] != after[name]).any()}
    assert moved >= {"encoder", "values", "policy"}
    assert ("dynamics" in moved) == trains


@pytest.mark.parametrize(
    ("name", "beta"), [("adamw", 0.8), ("adam", 0.8), ("sgd", 0.8), ("sgd", 0)]
)
def test_updates_match_torchs_optimisers_and_clipping(name, beta):
    settings = {"optimizer": name, "weight_decay": 0.1, "momentum": beta, "max_gradient_norm": 0.5}
    trainer = scramble(make_trainer(VECTOR, optimizer=settings | {"learning_rate": 0.02}))
    parameters = list(copy.deepcopy(trainer.network).parameters())
    oracle = {
        "adamw": lambda: torch.optim.AdamW(parameters, 0.02, (beta, 0.999), weight_decay=0.1),
        "adam": lambda: torch.optim.Adam(parameters, 0.02, (beta, 0.999), weight_decay=0.1),
        "sgd": lambda: torch.optim.SGD(parameters, 0.02, momentum=beta, weight_decay=0.1),
    }[name]()
    for seed, scale in enumerate([1, 0.01, 1]):
        trainer.backward(*random_batch(VECTOR, seed=seed))
        trainer.gradient *= scale
        for twin, parameter in zip(parameters, trainer.network.parameters(), strict=True):
            twin.grad = parameter.grad.clone()
        norm = torch.nn.utils.clip_grad_norm_(parameters, 0.5).item()
        oracle.step()
        assert trainer.step()["gradient_norm"] == pytest.approx(norm, rel=1e-4)
    torch.testing.assert_close(list(trainer.network.parameters()), parameters, rtol=0, atol=1e-4)


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
@pytest.mark.parametrize("variant", ["vector-deep", "arm", "camera", "waves"])
def test_a_restored_trainer_goes_on_bit_for_bit(variant, optimizer):
    schedule = {"optimizer": optimizer, "schedule": "cosine"}
    settings = (*VARIANTS[variant], {"augmentation": True}, schedule)
    unbroken = train(make_trainer(*settings), range(2))
    saved = safetensors.numpy.save(unbroken.state())
    resumed = make_trainer(*settings, seed=7)
    resumed.restore(safetensors.numpy.load(saved))
    assert resumed.updates == 2
    assert_same_arrays(train(resumed, [2, 3]).state(), train(unbroken, [2, 3]).state())


@pytest.mark.parametrize("variant", ["vector-deep", "camera"])
def test_weights_are_aligned_as_a_gpu_needs_and_stored_without_the_gaps(variant):
    trainer = train(make_trainer(*VARIANTS[variant]), [0])
    parameters = list(trainer.network.parameters())
    statistics = [x for x in trainer.network.buffers() if x.dtype == torch.float32]
    assert any(x.numel() % 4 for x in parameters[:-1])
    for tensor in (*parameters, *(x.grad for x in parameters), *statistics):
        assert tensor.storage_offset() * tensor.element_size() % 256 == 0
    gradient = torch.cat([x.grad.flatten() for x in parameters])
    assert trainer.gradient.count_nonzero() == gradient.count_nonzero()
    mean = torch.from_numpy(trainer.state()["optimizer.mean"])  # of one gradient
    assert torch.cosine_similarity(mean, gradient, 0) > 0.9999


def test_the_seed_alone_decides_the_weights():
    outside = torch.get_rng_state()
    first = train(make_trainer(ARM, seed=3), range(2)).weights()
    assert torch.equal(torch.get_rng_state(), outside)
    torch.rand(1)
    assert_same_arrays(train(make_trainer(ARM, seed=3), range(2)).weights(), first)
    other = train(make_trainer(ARM, seed=4), range(2)).weights()
    assert not np.array_equal(other["encoder.0.weight"], first["encoder.0.weight"])


def test_weights_are_a_copy_without_the_projector_that_another_trainer_can_start_from():
    source = train(make_trainer(VECTOR, BATCH_NORM), range(2))
    weights, kept = source.weights(), copy.deepcopy(source.weights())
    train(source, [2])
    assert weights["inputs.count"] == 2 * 6
    assert not any("projector" in name or "predictor" in name for name in weights)
    heir = make_trainer(VECTOR, BATCH_NORM, seed=1)
    heir.load_weights(weights)
    assert_same_arrays(heir.weights(), kept)
    assert heir.updates == 0


def test_a_checkpoint_from_other_settings_is_refused_whole():
    trainer = make_trainer(VECTOR)
    before = trainer.state()
    with pytest.raises(UsageError, match=r"optimizer\.mean is absent"):
        trainer.restore(make_trainer(VECTOR, optimizer={"optimizer": "sgd"}, seed=1).state())
    assert_same_arrays(trainer.state(), before)


def test_two_halves_of_a_batch_combine_into_the_same_update():
    whole, left, right = (
        scramble(make_trainer(VECTOR, optimizer={"optimizer": "sgd", "learning_rate": 0.1}))
        for _ in range(3)
    )
    batch = random_batch(VECTOR)
    whole.backward(*batch)
    left.backward(*(part[:3] for part in batch))
    right.backward(*(part[3:] for part in batch))
    left.gradient.lerp_(right.gradient, 0.5)
    left.moments.add_(right.moments)
    whole.step()
    left.step()
    torch.testing.assert_close(left.weights(), whole.weights(), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("spoiled", ["frames", "value", "gradient"])
def test_what_is_not_finite_changes_nothing(spoiled):
    trainer = train(make_trainer(VECTOR, BATCH_NORM), [0])
    frames, targets, weight = random_batch(VECTOR)
    before = trainer.state()
    if spoiled == "gradient":
        trainer.gradient[0] = np.inf
        attempt = trainer.step
    else:
        {"frames": frames, "value": targets.value}[spoiled][0] = np.nan
        attempt = lambda: trainer.backward(frames, targets, weight)  # noqa: E731
    with pytest.raises(DivergenceError, match="Update 2 is not finite"):
        attempt()
    assert_same_arrays(trainer.state(), before)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("writeable", [True, False])
@pytest.mark.parametrize("variant", ["arm", "grid"])
def test_the_callers_arrays_are_only_read(variant, writeable):
    spec, model = VARIANTS[variant]
    frames, targets, weight = random_batch(spec, batch=1)
    arrays = {"frames": frames, "weight": weight, **vars(targets)}
    before = copy.deepcopy(arrays)
    for array in arrays.values():
        array.flags.writeable = writeable
    make_trainer(spec, model).backward(frames, targets, weight)
    assert_same_arrays(arrays, before)


def test_a_short_run_is_recorded_without_importing_the_compiler_stack():
    script = (
        "import sys; from models.cases import *; trainer = train(make_trainer(ARM), range(20));"
        "sys.exit(not trainer.is_recorded or 'torch._dynamo' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[1], check=True)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("variant", VARIANTS)
def test_a_gpu_trains_like_a_cpu(variant, monkeypatch):
    monkeypatch.setattr("mullzero.speedups.recorded_call.PLAIN_CALLS", 1)
    # A GPU draws other numbers, so none may matter.
    unshaken = {"augmentation_shift": 0, "augmentation_intensity": 0, "entropy_weight": 0}
    settings = (*VARIANTS[variant], unshaken | {"augmentation": True}, {"optimizer": "sgd"})
    cpu = train(scramble(make_trainer(*settings)), [0])
    gpu = train(make_trainer(*settings, device=torch.device("cuda", 0)), range(3))
    gpu.restore(cpu.state())
    found, wanted = (train(trainer, [1]).state() for trainer in (gpu, cpu))
    assert gpu.is_recorded
    del found["generator"], wanted["generator"]
    torch.testing.assert_close(found, wanted, rtol=0, atol=1e-2)


def test_the_weights_handed_out_are_a_moving_average_of_those_trained():
    plain, averaging = (make_trainer(VECTOR, optimizer={"average_updates": n}) for n in (1, 2))
    name = "encoder.0.weight"
    first, second, third = (train(plain, [seed]).weights()[name] for seed in range(3))
    expected = (first + second) / 4 + third / 2
    np.testing.assert_allclose(train(averaging, range(3)).weights()[name], expected, atol=1e-6)
    assert not np.allclose(third, expected, atol=1e-6)
