"""A small run's config, its learner, and made-up batches for it."""

import numpy as np
from models.cases import VECTOR, random_batch

from mullzero.config import load_config
from mullzero.data.frames import pack_frame
from mullzero.data.records import Batch
from mullzero.services.learner.learner import Learner

SPEC, SAMPLES, UNROLL = VECTOR, 7, 3


def configure(*overrides):
    """With SGD, since Adam would blow the rounding of a vanishing gradient up to a whole step."""
    small = (f"learner.batch_size={SAMPLES}", f"targets.unroll_steps={UNROLL}")
    plain = ("learner.optimizer=sgd", "learner.learning_rate=0.1", "learner.rate_warmup=0")
    on_cpu = ("learner.device=cpu", "reanalyzer.device=cpu")  # where so small a model is float32
    no_turns = "model.predicts_ends=false"  # which made-up batches lack
    return load_config("cartpole", [*small, *plain, *on_cpu, no_turns, *overrides])


def make_learner(folder, *overrides):
    return Learner(configure(*overrides), SPEC, folder, "run")


def make_batch(seed=0):
    """The arguments of `Learner.update`."""
    observations, targets, weight = random_batch(SPEC, SAMPLES, UNROLL, seed)
    frames = np.array([[pack_frame(frame, SPEC) for frame in row] for row in observations], object)
    step_id = np.arange(SAMPLES) + seed * SAMPLES
    return Batch(step_id=step_id, weight=weight, frames=frames, targets=targets), observations


def assert_close(first, second):
    assert first.keys() == second.keys()
    for name in first:
        np.testing.assert_allclose(first[name], second[name], 1e-5, 1e-6, err_msg=name)
