"""An agent whose search misleads it plays by its policy, wherever its weights go."""

import asyncio
import json

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box

import mullzero
from mullzero.data.weights import Published
from mullzero.rpc.weights import reassemble, split

pytestmark = pytest.mark.usefixtures("empty_folder")


class Steady(gymnasium.Env):
    """Pays for repeating an action exactly, as a policy's mode does, and sampled ones do not."""

    observation_space = action_space = Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.actions = []
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.actions.append(float(action[0]))
        is_steady = abs(self.actions[-1] - self.actions[0]) < 1e-5
        return np.zeros(1, np.float32), is_steady, len(self.actions) == 5, False, {}


def test_the_choice_goes_into_eval_export_and_a_resumed_run(train_tiny, command):
    def evaluated(*words):
        report = json.loads(command("eval", *words, "--json", "--episodes", 2))
        return report["simulations"], report["mean_return"]

    source = f"{__name__}:Steady", "model.caution=0"  # or the search would keep the mode too
    result = train_tiny(*source)
    command("export", run := result.run_dir)
    assert result.eval_return == 5
    assert evaluated(run, "--weights", "latest") == evaluated("agent.safetensors") == (0, 5)
    assert evaluated(run, "--simulations", 4)[1] < 5
    explanation = mullzero.load_agent("agent.safetensors").explain(np.zeros(1))
    assert not explanation.visits.any()
    assert "with no search" in str(explanation)
    assert train_tiny(*source, "budget.env_steps=260", run_dir=run).eval_return == 5
    assert "did better alone" in command("eval", run)


def test_the_choice_crosses_the_wire():
    async def received():
        async def parts():
            for part in split(sent):
                yield part

        return await anext(reassemble(parts()))

    sent = Published(1, b"weights", policy_alone=True)
    assert asyncio.run(received()) == sent
