"""The true rules as a model for the search: a simulator steps, and the network evaluates."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import mul
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mullzero.data.records import Array
from mullzero.envs.simulators import USUAL_OUTCOMES, Positions, Simulator, State
from mullzero.envs.simulators.simulator import next_seed
from mullzero.planner.evaluations import Evaluations
from mullzero.search import Prediction, SearchResult
from mullzero.search.model import RULED_OUT
from mullzero.search.subtree import Subtree
from mullzero.spec import EnvSpec

_MOST_OUTCOMES = 5 * USUAL_OUTCOMES
_REWARD, _TURN, _CUT, _VALUE, _POLICY = range(5)  # the columns of a node's row


@dataclass(frozen=True)
class Rules:
    simulator: Simulator
    reward_scale: float
    evaluations: Evaluations
    spec: EnvSpec
    discount: float


class _Chance(NamedTuple):
    """The state of a chance node: its outcomes, which are all evaluated when it is made."""

    states: list[State]
    keys: list[bytes]
    rows: Array


def root_outcomes(simulations: float, moves: int, *, explore: bool) -> int:
    """The most of a root's move. The decision rests on these, so a longer search takes more.

    Training takes half as many as play, since it averages over many searches.
    """
    unit = USUAL_OUTCOMES // 2 if explore else USUAL_OUTCOMES
    return unit * math.ceil(min(simulations / moves, _MOST_OUTCOMES // unit))


@dataclass(frozen=True)
class KeptTree:
    """One root's tree, for a later search by any planner with the same weights."""

    subtree: Subtree  # a node's state is its number
    states: list[State]
    hashes: list[int | None]  # of what the network sees in each; None at a chance node
    outcomes: int  # which the width of its nodes follows


class RulesModel:
    """Serves one set of roots. A node's state is its index in `states`, which has theirs first.

    Its tensors are on the host, wherever the network is, and so the trees are too.
    """

    def __init__(
        self,
        rules: Rules,
        inputs: Array,
        states: Sequence[State],
        rng: np.random.Generator,
        outcomes: int,
    ) -> None:
        """`outcomes` are the most of a root's move."""
        self._simulator, self._evaluate, self._rng = rules.simulator, rules.evaluations, rng
        self._scale, self._discount = np.float32(rules.reward_scale), rules.discount
        self._bounds = np.array([self._simulator.return_range], np.float32) * self._scale
        spec, self._roots = rules.spec, len(states)
        first = spec.action_size - sum(spec.choices) if spec.continuous else 0
        self._masked = slice(first, spec.action_size)  # the part of a policy that is logits
        self._outcomes = outcomes if self._simulator.may_draw else 0
        # A node's seed follows from chance's path to it and not from the actions, so that all
        # actions meet the same luck, and differ only by what they do.
        self._seeds = rng.integers(2**63, size=len(states)).tolist() if self._outcomes else []
        keys = self._evaluate.keys(inputs)
        self._states, self._hashes = list(states), list[int | None](map(hash, keys))
        found = self._evaluate(inputs, keys, rng)
        rows = np.concatenate([np.zeros((len(found), _VALUE), np.float32), found], 1)
        chances = np.zeros((len(rows), self._outcomes), np.float32) if self._outcomes else None
        self.root = replace(self._prediction(rows, chances), discount=None, sampled=True)

    def __call__(
        self, state: tuple[Tensor, ...], action: Tensor, outcome: Tensor | None = None
    ) -> Prediction:
        nodes = state[0].tolist()
        if outcome is not None:
            return self._with_chance(nodes, action.numpy(), outcome.tolist())
        reached = self._simulator.step([self._states[node] for node in nodes], action.numpy())
        keys = self._evaluate.keys(reached.inputs)
        self._states += reached.states
        self._hashes += map(hash, keys)
        return self._prediction(self._rows(reached, keys), None)

    def keep(self, found: SearchResult, row: int) -> KeptTree | None:
        """What was `found` below one root. It holds on to nothing of the others."""
        if (subtree := found.subtree(row)) is None:
            return None
        indices = subtree.state[0].tolist()
        return KeptTree(
            replace(subtree, state=(torch.arange(len(indices)),)),
            [None if self._hashes[i] is None else self._states[i] for i in indices],
            [self._hashes[i] for i in indices],
            self._outcomes,
        )

    def inherit(self, kept: KeptTree | None, row: int) -> Subtree | None:
        """The part of it below a root's position. Never all, so one question has one answer.

        And none with chance in it, whose moves would not meet the same luck as the new ones.
        """
        if kept is None or kept.outcomes != self._outcomes:
            return None
        are_same, wanted = self._simulator.are_same, self._hashes[row]
        for node, each in enumerate(kept.hashes):
            if node and each == wanted and are_same(kept.states[node], self._states[row]):
                subtree = kept.subtree.below(node)
                start, indices = len(self._states), subtree.state[0].tolist()
                if any(kept.hashes[i] is None for i in indices):
                    return None
                self._states += [kept.states[i] for i in indices]
                self._hashes += [kept.hashes[i] for i in indices]
                if self._seeds:
                    self._seeds += [next_seed(self._seeds[row], i) for i in indices]
                return replace(subtree, state=(torch.arange(start, len(self._states)),))
        return None

    def _with_chance(self, nodes: list[int], actions: Array, outcomes: list[int]) -> Prediction:
        states, hashes, seeds = self._states, self._hashes, self._seeds
        acting = [i for i, outcome in enumerate(outcomes) if outcome < 0]
        parents = [nodes[i] for i in acting]
        most, below = self._outcomes, min(self._outcomes, USUAL_OUTCOMES)
        sampling = [(seeds[node], most if node < self._roots else below) for node in parents]
        reached = self._simulator.step([states[n] for n in parents], actions[acting], sampling)
        keys = self._evaluate.keys(reached.inputs)
        table, moves = self._rows(reached, keys), enumerate(reached.spans())
        rows = np.zeros((len(nodes), table.shape[1]), np.float32)
        chances = np.zeros((len(nodes), self._outcomes), np.float32)
        value = table[:, _VALUE].clip(*self._bounds[0])
        worths = (table[:, _REWARD] + self._discount * table[:, _TURN] * value).tolist()
        for i, (node, outcome) in enumerate(zip(nodes, outcomes, strict=True)):
            source, at = (states[node], outcome) if outcome >= 0 else (None, 0)
            if source is None:
                move, span = next(moves)
                part = slice(span.start, span.stop)
                source = _Chance(reached.states[part], keys[part], table[part])
                if shares := reached.chances.get(move):
                    expected = sum(map(mul, shares, worths[part]))
                    chances[i, : len(shares)], rows[i, _TURN], rows[i, _VALUE] = shares, 1, expected
                    states.append(source)
                    hashes.append(None)
                    seeds.append(seeds[node])
                    continue
            rows[i] = source.rows[at]
            states.append(source.states[at])
            hashes.append(hash(source.keys[at]))
            seeds.append(next_seed(seeds[node], at))
        return self._prediction(rows, chances)

    def _rows(self, reached: Positions, keys: list[bytes]) -> Array:
        """The network is not asked about an end."""
        rows = np.zeros((len(keys), _VALUE + self._evaluate.width), np.float32)
        rows[:, _REWARD], rows[:, _TURN] = reached.reward * self._scale, reached.turn
        rows[:, _CUT] = reached.truncated
        if np.count_nonzero(reached.turn) == len(keys):
            rows[:, _VALUE:] = self._evaluate(reached.inputs, keys, self._rng)
        else:
            open_ = reached.turn.nonzero()[0]
            some = [keys[i] for i in open_.tolist()]
            rows[open_, _VALUE:] = self._evaluate(reached.inputs[open_], some, self._rng)
        rows[:, _POLICY:][:, self._masked][~reached.legal[:, self._masked]] = 2 * RULED_OUT
        return rows

    def _prediction(self, rows: Array, chances: Array | None) -> Prediction:
        """Of the newest states."""
        stop = len(self._states)
        reward, turn, cut, value = torch.from_numpy(rows[:, :_POLICY].T.copy())
        return Prediction(
            state=(torch.from_numpy(np.arange(stop - len(rows), stop)),),
            value=value,
            policy=torch.from_numpy(rows[:, _POLICY:].copy()),
            reward=reward,
            discount=turn,
            bounds=torch.from_numpy(self._bounds.repeat(len(rows), 0)),
            truncated=cut,
            outcomes=None if chances is None else torch.from_numpy(chances),
        )
