"""A learned model of chance, through the real services."""

import numpy as np
from toys import Gusts

from mullzero import load_agent
from mullzero.runs.stored_agent import StoredAgent


def test_chance_with_continuous_actions_trains_resumes_and_plays(train_tiny, tmp_path):
    def train(steps, **options):
        done = train_tiny("toys:Gusts", f"budget.env_steps={steps}", run_dir=tmp_path, **options)
        assert (done.status, done.env_steps) == ("completed", steps)
        return done.updates, StoredAgent.load(tmp_path / "param_server/latest.safetensors")

    (updates, first), (more, resumed) = train(220), train(240, single_process=False)
    assert (updates, more, resumed.config.model.outcomes) == (10, 20, 16)
    prior = [name for name in first.weights if name.startswith("chance.prior")]
    assert prior
    assert all(first.weights[name].any() for name in prior)  # which start as zeros
    assert not any(np.array_equal(first.weights[name], resumed.weights[name]) for name in prior)
    assert resumed.weights["error.mean"] > first.weights["error.mean"] > 0
    assert Gusts.action_space.contains(load_agent(tmp_path).act(np.float32([1])))
