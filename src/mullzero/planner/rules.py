"""The true rules as a model for the search: a simulator steps, and the network evaluates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from mullzero.data.records import Array
from mullzero.envs.simulators import Simulator, State
from mullzero.planner.evaluations import Evaluations
from mullzero.search import Prediction, SearchResult
from mullzero.search.model import RULED_OUT
from mullzero.search.subtree import Subtree
from mullzero.spec import EnvSpec


@dataclass(frozen=True)
class Rules:
    simulator: Simulator
    reward_scale: float
    evaluations: Evaluations
    spec: EnvSpec


@dataclass(frozen=True)
class KeptTree:
    """One root's tree, for a later search by any planner with the same weights."""

    subtree: Subtree  # a node's state is its number
    states: list[State]
    hashes: list[int]  # of what the network sees in each


class RulesModel:
    """Serves one set of roots. A node's state is its index in `states`, which has theirs first.

    Its tensors are on the host, wherever the network is, and so the trees are too.
    """

    def __init__(
        self, rules: Rules, inputs: Array, states: Sequence[State], rng: np.random.Generator
    ) -> None:
        self._simulator, self._evaluate, self._rng = rules.simulator, rules.evaluations, rng
        self._scale, spec = np.float32(rules.reward_scale), rules.spec
        self._bounds = np.array([self._simulator.return_range], np.float32) * self._scale
        first = spec.action_size - sum(spec.choices) if spec.continuous else 0
        self._masked = slice(first, spec.action_size)  # the part of a policy that is logits
        keys = self._evaluate.keys(inputs)
        self._states, self._hashes = list(states), list(map(hash, keys))
        found = self._evaluate(inputs, keys, rng)
        self.root = self._prediction(found, np.zeros(len(found), np.float32))

    def __call__(self, state: tuple[Tensor, ...], action: Tensor) -> Prediction:
        parents = [self._states[index] for index in state[0].tolist()]
        reached = self._simulator.step(parents, action.numpy())
        keys = self._evaluate.keys(reached.inputs)
        if np.count_nonzero(reached.turn) == len(keys):
            found = self._evaluate(reached.inputs, keys, self._rng)
        else:
            rows = reached.turn.nonzero()[0]
            some = self._evaluate(reached.inputs[rows], [keys[i] for i in rows.tolist()], self._rng)
            found = np.zeros((len(keys), some.shape[1]), np.float32)
            found[rows] = some
        found[:, 1:][:, self._masked][~reached.legal[:, self._masked]] = 2 * RULED_OUT
        self._states += reached.states
        self._hashes += map(hash, keys)
        return self._prediction(
            found,
            reached.reward * self._scale,
            torch.from_numpy(reached.turn.astype(np.float32)),
            torch.from_numpy(reached.truncated.astype(np.float32)),
        )

    def keep(self, found: SearchResult, row: int) -> KeptTree | None:
        """What was `found` below one root. It holds on to nothing of the others."""
        if (subtree := found.subtree(row)) is None:
            return None
        indices = subtree.state[0].tolist()
        return KeptTree(
            replace(subtree, state=(torch.arange(len(indices)),)),
            [self._states[i] for i in indices],
            [self._hashes[i] for i in indices],
        )

    def inherit(self, kept: KeptTree | None, row: int) -> Subtree | None:
        """The part of it below a root's position. Never all, so one question has one answer."""
        if kept is None:
            return None
        are_same, wanted = self._simulator.are_same, self._hashes[row]
        for node, each in enumerate(kept.hashes):
            if node and each == wanted and are_same(kept.states[node], self._states[row]):
                subtree = kept.subtree.below(node)
                start, indices = len(self._states), subtree.state[0].tolist()
                self._states += [kept.states[i] for i in indices]
                self._hashes += [kept.hashes[i] for i in indices]
                return replace(subtree, state=(torch.arange(start, len(self._states)),))
        return None

    def _prediction(
        self, found: Array, reward: Array, turn: Tensor | None = None, cut: Tensor | None = None
    ) -> Prediction:
        """Of the newest states."""
        stop = len(self._states)
        return Prediction(
            state=(torch.from_numpy(np.arange(stop - len(found), stop)),),
            value=torch.from_numpy(found[:, 0].copy()),
            policy=torch.from_numpy(found[:, 1:].copy()),
            reward=torch.from_numpy(reward),
            discount=turn,
            bounds=torch.from_numpy(self._bounds.repeat(len(found), 0)),
            truncated=cut,
        )
