"""When the learner saves, and that what it saves is all of it."""

from contextlib import closing

import numpy as np
from rpc.rig import CARTPOLE, small_config

from mullzero.data.layout import Layout, assemble
from mullzero.data.records import Batch
from mullzero.services.learner.learner import Learner
from mullzero.services.learner.slots import SLOTS

INTERVALS = [f"{role}.weights_interval=2" for role in ("actor", "reanalyzer", "evaluator")]


def learner_in(folder, *overrides):
    config = small_config(*INTERVALS, "learner.schedule=cosine", *overrides)
    return closing(Learner(config, CARTPOLE, folder, "run"))


def train(learner, updates):
    """On batches that depend on the update's number alone."""
    columns = Layout(small_config(), CARTPOLE).columns(Batch)
    ones = {column.path: np.ones(column.shape, column.dtype) for column in columns}
    batch = assemble(Batch, ones.get)
    while learner.updates < updates:
        rng = np.random.default_rng(learner.updates)
        learner.update(batch, rng.normal(3, 2, (*batch.frames.shape, 4)).astype(np.float32))
    return [learner.slots[slot] for slot in SLOTS]


def test_a_learner_that_crashed_ends_exactly_where_an_undisturbed_one_does(tmp_path):
    with learner_in(tmp_path / "undisturbed") as learner:
        expected = train(learner, 8)
    with learner_in(tmp_path / "crashed", "learner.checkpoint_updates=5") as learner:
        at_five = train(learner, 5)
        train(learner, 7)
    with learner_in(tmp_path / "crashed") as learner:
        assert (learner.updates, train(learner, 5)) == (5, at_five)
        assert train(learner, 8) == expected


def test_the_clock_alone_brings_a_checkpoint(tmp_path):
    for seconds, saved in ((1e6, 0), (1e-6, 3)):
        with learner_in(tmp_path, f"learner.checkpoint_seconds={seconds}") as learner:
            train(learner, 3)
        with learner_in(tmp_path) as learner:
            assert learner.updates == saved
