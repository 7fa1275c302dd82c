"""Whole runs with `search.model=rules`, in one process."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from safetensors.numpy import load_file

import mullzero
from mullzero.errors import FatalError, UsageError

RULES = "search.model=rules"
LENGTH, PRIZE = 5, 1000.0


class Corridor(gymnasium.Env):
    """The far end pays a large prize, and the near end half of it."""

    observation_space, action_space = Box(0, 1, (LENGTH + 1,)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = int(self.np_random.integers(1, LENGTH))
        return self.view(self.place), {}

    def step(self, action):
        self.place += 2 * int(action) - 1
        reward = {0: PRIZE / 2, LENGTH: PRIZE}.get(self.place, 0.0)
        return self.view(self.place), reward, reward > 0, False, {}

    @staticmethod
    def view(place):
        return np.eye(LENGTH + 1, dtype=np.float32)[place]

    def get_state(self):
        return (self.place,)

    def set_state(self, state):
        (self.place,) = state


CORRIDOR = f"{__name__}:Corridor"


def stride(outputs, targets, network):
    return outputs.states.diff(dim=0).square().mean()


def layers(run_dir):
    return {
        name.partition(".")[0] for name in load_file(run_dir / "param_server/latest.safetensors")
    }


def test_values_are_learned_in_the_runs_units_with_no_dynamics_across_a_resume(train_tiny):
    keys = RULES, "targets.discount=0.9", "env.max_episode_steps=20", "learner.batch_size=32"
    run_dir = train_tiny(CORRIDOR, *keys, "budget.env_steps=1500").run_dir
    with pytest.raises(UsageError, match=r'search\.model is "rules" there and "learned" here'):
        train_tiny(
            CORRIDOR, *keys, "search.model=learned", "targets.unroll_steps=2", run_dir=run_dir
        )
    train_tiny(CORRIDOR, *keys, "budget.env_steps=1600", run_dir=run_dir)
    assert layers(run_dir) == {"inputs", "encoder", "policy", "values"}
    agent, env = mullzero.load_agent(run_dir, weights="latest"), Corridor()
    env.reset(seed=0)
    for env.place in range(1, LENGTH):
        thought = agent.explain(env.view(env.place), env=env)
        assert thought.action == 1
        assert thought.network_value == pytest.approx(PRIZE * 0.9 ** (4 - env.place), rel=0.1)


def test_a_learned_models_weights_give_their_encoder_and_heads(train_tiny, untrained):
    start = untrained(CORRIDOR)
    keys = RULES, f"start.weights={start}", "learner.learning_rate=1e-9"
    run_dir = train_tiny(CORRIDOR, *keys, "env.max_episode_steps=20").run_dir
    theirs, ours = load_file(start), load_file(run_dir / "param_server/latest.safetensors")
    for name in (name for name in ours if not name.startswith("inputs.")):
        assert ours[name] == pytest.approx(theirs[name], abs=1e-5)


def test_a_loss_term_of_imagined_steps_is_refused_by_name(train_tiny):
    with pytest.raises(FatalError, match=r"stride gave NaN.* search\.model=rules"):
        train_tiny(CORRIDOR, RULES, f"loss.terms={__name__}:stride", "env.max_episode_steps=20")


def test_an_environment_without_rules_is_refused_before_anything_is_stored(train_tiny, tmp_path):
    with pytest.raises(UsageError, match=r"CartPole-v1 .* no methods get_state"):
        train_tiny("cartpole", RULES, run_dir=tmp_path)
    assert not (tmp_path / "config.yaml").exists()
