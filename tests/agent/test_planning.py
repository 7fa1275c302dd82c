"""An agent that searches the rules of its user's own environment."""

import json

import gymnasium
import numpy as np
import pytest

import mullzero


class Lock(gymnasium.Env):
    """Three presses open it, if they are its code. Nothing that it shows gives that away."""

    observation_space, action_space = gymnasium.spaces.Discrete(4), gymnasium.spaces.Discrete(2)

    def __init__(self, code=(0, 1, 1)):
        self.code = list(code)

    def reset(self, *, seed=None, options=None):
        self.pressed = []
        return 0, {}

    def step(self, action):
        self.pressed.append(int(action))
        count, opened = len(self.pressed), self.pressed == self.code
        return count, float(opened), count == 3, False, {"is_success": opened}

    def get_state(self):
        return bytes(self.pressed)

    def set_state(self, state):
        self.pressed = list(state)


@pytest.fixture
def path(untrained):
    return untrained(f"{__name__}:Lock", "search.model=rules", "env.frame_stack=2")


def test_it_searches_the_environment_that_it_is_given_and_leaves_it_as_it_was(path):
    agent = mullzero.load_agent(path, simulations=100)
    for code in ([1, 0, 1], [0, 0, 0]):
        observation, _ = (lock := Lock(code)).reset()
        agent.reset()
        for count in range(3):
            action = agent.act(observation, env=lock)
            assert lock.pressed == code[:count]
            observation, reward, *_ = lock.step(action)
        assert reward == 1


def test_the_subtree_is_kept_between_its_moves(path):
    agent, lock = mullzero.load_agent(path, simulations=4), Lock()
    first = agent.explain(lock.reset()[0], env=lock)
    second = agent.explain(lock.step(first.action)[0], env=lock)
    assert second.visits.sum() == first.visits[first.action] - 1 + 4 > 4


def test_a_batch_takes_an_environment_for_each_row(path):
    agent, locks = mullzero.load_agent(path, simulations=100), [Lock(), Lock()]
    locks[0].pressed, locks[1].pressed = [], [0]
    with pytest.raises(ValueError, match="list of 2"):
        agent.act(np.array([0, 1]), env=locks[0])
    assert agent.act(np.array([0, 1]), env=locks).tolist() == [0, 1]


def test_eval_searches_the_rules(path, command):
    report = command("eval", path, "--simulations", 100, "--allow", __name__, "--json")
    assert json.loads(report)["info"] == {"is_success": 1}
