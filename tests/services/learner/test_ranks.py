"""The test's process is rank 0, and starts the others."""

import os
from contextlib import closing
from unittest import mock

import numpy as np
import psutil
import pytest
from services.learner.rig import SAMPLES, assert_close, configure, make_batch, make_learner

from mullzero.errors import DivergenceError, UsageError
from mullzero.services.learner.ranks import count_ranks


@pytest.fixture(autouse=True)
def process_left_as_it_was():
    children = psutil.Process().children()
    with mock.patch.dict(os.environ):
        yield
    assert set(psutil.Process().children()) <= set(children)


def test_two_ranks_update_as_one_learner_does(tmp_path):
    settings = (
        "model.value_limit=5",  # so that there are clipped targets to count
        "model.consistency=projected",  # the direct loss reads the spread of a rank's own samples
    )
    with closing(make_learner(tmp_path / "ranks", *settings)) as earlier:
        earlier.update(*make_batch(0))
        earlier.save()
    with (
        closing(make_learner(tmp_path / "alone", *settings)) as alone,
        closing(make_learner(tmp_path / "ranks", *settings, "learner.replicas=2")) as ranks,
    ):
        alone.update(*make_batch(0))
        # Rank 1 must get the checkpoint's momentum, and step by it, for the later ones to agree.
        for seed in (1, 2, 3):
            priorities, metrics = ranks.update(*make_batch(seed))
            expected, expected_metrics = alone.update(*make_batch(seed))
            assert_close(ranks.trainer.state(), alone.trainer.state())
            assert_close(vars(priorities), vars(expected))
            for name in ("loss", "value_error", "gradient_norm", "clipped_targets_total"):
                assert metrics[name] == pytest.approx(expected_metrics[name], rel=1e-5), name
        assert metrics["clipped_targets_total"] > 0
        listening = [c for c in psutil.Process().net_connections() if c.status == "LISTEN"]
        assert {each.laddr.ip for each in listening} <= {"127.0.0.1", "::1"}


def test_ranks_average_their_batch_norms_and_diverge_together(tmp_path):
    batch, observations = make_batch()
    settings = ("model.normalization=batch", "model.normalize_observations=false")
    expected = 0
    for number, rows in enumerate((slice(0, 3), slice(3, 7))):
        with closing(make_learner(tmp_path / str(number), *settings)) as alone:
            alone.update(batch[rows], observations[rows])
            expected += alone.trainer.model()["statistics"] * len(observations[rows]) / SAMPLES
    with closing(make_learner(tmp_path, *settings, "learner.replicas=2")) as ranks:
        ranks.update(batch, observations)
        before = ranks.trainer.model()
        assert_close({"statistics": before["statistics"]}, {"statistics": expected})
        batch.frames[-1] = np.full(4, 3e38, np.float32).tobytes()  # finite, but it overflows
        with pytest.raises(DivergenceError, match="another rank"):
            ranks.update(batch, observations)
        np.testing.assert_array_equal(ranks.trainer.model()["parameters"], before["parameters"])


@pytest.mark.parametrize(
    ("rank", "size", "setting", "complaint"),
    [
        (0, 2, "learner.replicas=3", "started 2 ranks, but learner.replicas=3"),
        (0, 2, "learner.async_gradients=true", "no backward pass for 2 ranks"),
        (0, 4, "learner.replicas=1", "two samples to each of 4"),
        (1, 2, "learner.replicas=2", "-m mullzero.services.learner"),
    ],
)
def test_what_torchrun_started_must_fit_the_config(rank, size, setting, complaint):
    os.environ.update(TORCHELASTIC_RUN_ID="none", RANK=str(rank), WORLD_SIZE=str(size))
    with pytest.raises(UsageError, match=complaint):
        count_ranks(configure(setting))
