"""The learner's update, from its first call to its replays, and in bfloat16."""

import warnings
from collections.abc import Iterator
from unittest.mock import patch

import numpy as np
import torch
from networks import Batch, random_batch

from gpu.cases import CPU, error, scramble, settings, use_whole_float32
from gpu.report import Finding, at_least, at_most, equal
from mullzero.config import Config
from mullzero.data.records import Array
from mullzero.errors import DivergenceError
from mullzero.models.arrays import export_arrays
from mullzero.spec import EnvSpec
from mullzero.speedups import recorded_call
from mullzero.training import Trainer

_SETTINGS = ("learner.batch_size=8", "learner.rate_warmup=0", "learner.learning_rate=1e-3")
# A GPU draws other random numbers than a CPU.
_NO_NOISE = ("loss.augmentation_shift=0", "loss.augmentation_intensity=0", "loss.entropy_weight=0")
_UPDATES = 4
"""With one plain call: that, a recording, its trial, and a replay."""


def compare_updates(case: str, device: torch.device) -> Iterator[Finding]:
    """Each update against the first of a new trainer on the CPU, which replays nothing."""
    use_whole_float32()
    recorded_call.PLAIN_CALLS = 1
    config, spec = settings(case, device, *_SETTINGS, *_NO_NOISE, "learner.precision=fp32")
    trainer, errors = make_trainer(config, spec, device), []
    for seed in range(_UPDATES):
        batch, reference = random_batch(config, spec, seed), make_trainer(config, spec, CPU)
        reference.restore(trainer.state())
        reference._generator.manual_seed(seed)  # so that a CPU, too, meets other numbers
        with patch("torch.special.log_ndtr", lambda x: torch.full_like(x, -1)):  # of the outcomes
            found, expected = trainer.backward(*batch), reference.backward(*batch)
        forward = max(
            error(found.priorities, expected.priorities),
            error(*(np.array(each.metrics["loss"]) for each in (found, expected))),
            error(trainer.statistics, reference.statistics),
            error(trainer.moments, reference.moments),
        )
        backward = error(trainer.gradient, reference.gradient)
        trainer.load_gradients(reference.gradients())  # Adam would magnify their rounding
        errors.append((forward, backward, max(map(error, _step(trainer), _step(reference)))))
    forward, backward, step = np.max(errors, axis=0)
    yield equal("recorded", trainer.is_recorded, True)
    yield at_most("loss, priorities and statistics: worst error", forward, 2e-3)
    yield at_most("gradient: worst error", backward, 0.1)
    yield at_most("the optimiser's step: worst error", step, 0.01)
    yield equal("a batch of NaN is refused whole", _refuses_nan(trainer, batch), True)
    if device != CPU:
        yield equal("waits for the GPU in an update", _count_waits(trainer, batch), 1)
    noisy = settings(case, device, *_SETTINGS, "loss.entropy_weight=1", "learner.precision=fp32")
    slope = _slope_error(make_trainer(*noisy, device), batch)
    yield at_most("the loss's slope, with its noise: error", slope, 0.05)


def train_in_bfloat16(case: str, device: torch.device) -> Iterator[Finding]:
    recorded_call.PLAIN_CALLS = 1
    rounded, exact = (
        settings(case, device, *_SETTINGS, "learner.optimizer=adam", f"learner.precision={name}")
        for name in ("bf16", "fp32")
    )
    batch, falls, gradients = random_batch(*exact, seed=0), [], []
    for config, spec in (rounded, exact):
        trainer = make_trainer(config, spec, device)
        first = trainer.backward(*batch).metrics["loss"]
        gradients.append(trainer.gradient.clone())
        for _ in range(_UPDATES if device == CPU else 20):
            trainer.step()
            last = trainer.backward(*batch).metrics["loss"]
        falls.append(first - last)
        yield equal(f"{config.learner.precision}: recorded", trainer.is_recorded, True)
    cosine = float(torch.cosine_similarity(gradients[0], gradients[1], dim=0))
    yield at_least("gradient: cosine with float32's", cosine, 0.7)
    yield at_least("gradient: error, which shows the rounding", error(*gradients), 1e-4)
    yield at_least("fall of one batch's loss in float32", falls[1], 0.01)
    yield at_least("that in bfloat16, as a share of it", falls[0] / falls[1], 0.5)


def make_trainer(config: Config, spec: EnvSpec, device: torch.device, seed: int = 0) -> Trainer:
    trainer = Trainer.of_run(config, spec, device, np.random.default_rng(seed))
    scrambled = scramble(trainer.network, seed).inference_weights()
    trainer.load_weights(export_arrays(scrambled))  # so that their average is scrambled too
    return trainer


def _step(trainer: Trainer) -> list[Array]:
    """Returns the changes in the parameters, and in the standardisation of inputs."""
    before = trainer.model()
    trainer.step()
    return [np.asarray(array - before[name]) for name, array in trainer.model().items()]


def _refuses_nan(trainer: Trainer, batch: Batch) -> bool:
    (frames, targets, weight), before = batch, trainer.weights()
    try:
        trainer.update(frames, targets, weight * np.nan)
    except DivergenceError:
        return all(np.array_equal(x, before[name]) for name, x in trainer.weights().items())
    return False


def _count_waits(trainer: Trainer, batch: Batch) -> int:
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        torch.cuda.set_sync_debug_mode("warn")
        trainer.update(*batch)
        torch.cuda.set_sync_debug_mode("default")
    return sum("called a synchronizing" in str(each.message) for each in caught)


def _slope_error(trainer: Trainer, batch: Batch) -> float:
    """Along the heads' gradient. That of the body is scaled and stopped on purpose."""
    network, state = trainer.network, trainer.state()
    trainer.backward(*batch)
    heads = (network.values, network.policy, network.reward)
    gradients = {w: w.grad.clone() for h in heads for w in h.parameters() if w.grad is not None}
    norm = float(torch.cat([gradient.flatten() for gradient in gradients.values()]).norm())

    def loss_at(step: float) -> float:
        trainer.restore(state)  # and so its random draws
        with torch.no_grad():
            for weight, gradient in gradients.items():
                weight.add_(gradient, alpha=step / norm)
        return trainer.backward(*batch).metrics["loss"]

    return abs((loss_at(0.002) - loss_at(-0.002)) / 0.004 / norm - 1)
