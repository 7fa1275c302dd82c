"""The default agent finds cues that are faint, split over arrays or long gone, and acts on them."""

import sqlite3
from contextlib import closing

import pytest

import mullzero

QUICK = {
    "budget.env_steps": 2500,
    "budget.warmup_steps": 300,
    "budget.updates_per_step": 0.5,
    "learner.batch_size": 32,
    "learner.learning_rate": 0.003,
    "targets.discount": 0.9,
    "model.hidden_size": 32,
    "model.latent_size": 32,
}
WHISPER = {"env.kwargs": {"scale": 1e-4, "offset": 3e8, "dtype": "float64"}}
ERRAND = {"env.kwargs": {"delay": 6, "jitter": 3}, "env.history": 8}


@pytest.mark.parametrize(
    ("source", "keys", "target"),
    [
        ("awkward_observations:Whisper", QUICK | WHISPER, 3.8),
        ("awkward_observations:Errand", QUICK | ERRAND, 0.95),
        ("awkward_observations:Ledger", {}, 3.8),
        # Either of its arrays alone is worth 4/3.
        ("awkward_observations:Robot", {"learner.batch_size": 32}, 2.2),
        ("awkward_actions:Lamps", {}, 3.8),
    ],
)
def test_an_awkward_task_is_solved(source, keys, target, tmp_path):
    stop = {"budget.target_return": target, "evaluator.weights_interval": 100}
    keys = {"budget.env_steps": 10_000} | stop | keys
    result = mullzero.train(source, keys, run_dir=tmp_path, single_process=True, quiet=True)
    assert result.status == "target_reached"


def test_replay_holds_each_frame_of_a_history_once_and_resumes(train_tiny, caplog):
    words = ("awkward_observations:Robot", "env.kwargs.side=6", "env.history=64")
    folder = train_tiny(*words, "replay.capacity=150").run_dir
    assert "does not see the observation's text: 'order'" in caplog.text
    resumed = train_tiny(*words, "budget.env_steps=280", run_dir=folder)
    assert (resumed.status, resumed.env_steps) == ("completed", 280)
    with closing(sqlite3.connect(folder / "replay/steps.sqlite")) as journal:
        query = "SELECT count(stack), sum(length(stack)) / avg(length(frame)) FROM steps"
        episodes, frames_in_stacks = journal.execute(query).fetchone()
    # Only those few whose start has been evicted keep a whole stack.
    assert episodes > 35
    assert frames_in_stacks < 1.2 * (episodes + 4 * 64)
