"""Small models whose every output is known, for the search's tests."""

import numpy as np
import torch

from mullzero.search import Prediction


class TableModel:
    """Action a in state s pays reward[s][a] and leads to next_state[s][a]."""

    continuous = False

    def __init__(self, next_state, reward, value, logits):
        self.next_state = torch.tensor(np.array(next_state))
        self.reward, self.value, self.logits = (
            torch.tensor(np.array(table), dtype=torch.float32) for table in (reward, value, logits)
        )

    @classmethod
    def random(cls, actions, seed=0, states=64):
        rng = np.random.default_rng(seed)
        edges = (states, actions)
        return cls(
            rng.integers(states, size=edges),
            rng.normal(size=edges),
            rng.normal(2, size=states),
            rng.normal(size=edges),
        )

    def root(self, states):
        return self._predict(
            torch.tensor(list(states), dtype=torch.int64), torch.zeros(len(states))
        )

    def __call__(self, state, action):
        return self._predict(self.next_state[state[0], action], self.reward[state[0], action])

    def _predict(self, s, reward):
        return Prediction(state=(s,), value=self.value[s], policy=self.logits[s], reward=reward)


class PlaneModel:
    """An action moves a point in the plane. Reward and value are highest near the origin."""

    continuous = True

    def root(self, states):
        angle = torch.tensor(list(states), dtype=torch.float32)
        return self._predict(torch.stack([angle.cos(), 2 * angle.sin()], 1))

    def __call__(self, state, action):
        return self._predict(state[0] + action)

    def _predict(self, point):
        return Prediction(
            state=(point,),
            value=3 - point.abs().sum(1),
            policy=torch.cat([-0.2 * point, 0.4 + 0.1 * point.cos()], 1),
            reward=-point.square().sum(1),
        )
