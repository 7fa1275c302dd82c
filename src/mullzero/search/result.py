"""Reads the answer off grown trees, on their device."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from torch import Tensor

from mullzero.data.records import Array
from mullzero.search.arrays import library
from mullzero.search.model import as_array
from mullzero.search.proofs import Proofs
from mullzero.search.subtree import Grown, Subtree
from mullzero.search.tree import SearchParams, Tree

LIKELY = 0.5


@dataclass(frozen=True, kw_only=True)
class PrincipalLine:
    """The T steps that the search expects: its action, then the proven or most visited ones.

    A step includes the chance that follows its action, by the likeliest outcomes that were tried.
    """

    actions: Array  # [T] int64 or [T, D] float32
    rewards: Array  # [T]
    values: Array  # [T] of the position after each action, as searched
    discounts: Array | None = None  # [T] the model's: -1 where the turn passes, and 0 at an end


@dataclass(frozen=True, kw_only=True)
class SearchResult:
    """What the search found at B roots, each with P actions or sampled candidates."""

    action: Array  # [B] int64 or [B, D] float32
    policy: Array  # [B, P] the improved policy; 0 where illegal
    candidates: Array  # [B, P, D]; D is 0 if actions are discrete
    root_value: Array  # [B] the mean of the root's value and of every simulation's return
    visits: Array  # [B, P]
    q_values: Array  # [B, P] where unvisited, a mix of the root's value and the other Q values
    _chosen: Array | None = field(default=None, repr=False)  # [B] the edge of `action`
    _nodes: Tree | Tensor | None = field(default=None, repr=False)  # on a GPU, their `tabulate`
    _proven: Array | None = field(default=None, repr=False)  # [B, P + 1] the root comes last
    _grown: Grown | None = field(default=None, repr=False)

    @property
    def proven(self) -> Array:
        """Whether `root_value` is exact, bool [B]. Only an exact model proves anything."""
        return np.zeros(len(self.policy), bool) if self._proven is None else self._proven[:, -1]

    @property
    def proven_actions(self) -> Array:
        """Which `q_values` are exact, bool [B, P]."""
        return np.zeros(self.policy.shape, bool) if self._proven is None else self._proven[:, :-1]

    def subtree(self, root: int, node: int = 0) -> Subtree | None:
        """What a later search can start from. None unless `node_states` has that node."""
        return self._grown.subtree(root, node) if self._grown else None

    def node_states(self, root: int) -> tuple[Tensor, ...]:
        """The model's state at each node of a tree. Empty unless its subtrees can be kept."""
        return self._grown.states(root) if self._grown else ()

    def principal_line(self, root: int) -> PrincipalLine:
        """Empty if the search kept no tree."""
        nodes = self._nodes
        if nodes is None or self._chosen is None:
            none = self.root_value[:0]
            return PrincipalLine(actions=self.action[:0], rewards=none, values=none, discounts=none)
        table = as_array(nodes[root]) if isinstance(nodes, Tensor) else tabulate(nodes, root)
        (parent, edge, visits, reward, discount, mean, chance), action = table.T[:7], table[:, 7:]
        line, steps = [], []
        children = (parent == 0) & (edge == self._chosen[root]) & (visits > 0)
        children[0] = False
        while children.any():
            line.append(node := (visits * children).argmax())
            earned, onward = reward[node], discount[node]
            while chance[node] and (parent == node).any():
                node = (parent == node).argmax()  # the likeliest outcome is tried first
                earned, onward = earned + onward * reward[node], onward * discount[node]
            steps.append((earned, mean[node], onward))
            children = (parent == node) & (abs(onward) >= LIKELY)
        rewards, values, discounts = np.array(steps, np.float32).reshape(-1, 3).T
        return PrincipalLine(
            actions=action[line] if action.shape[1] else edge[line].astype(int),
            rewards=rewards,
            values=values,
            discounts=discounts,
        )


class Summary(NamedTuple):
    """The arrays of a `SearchResult`, on the trees' device."""

    action: Array
    policy: Array
    candidates: Array
    root_value: Array
    visits: Array
    q_values: Array
    chosen: Array
    proven: Array | None = None

    def result(self, nodes: Tree | Tensor, grown: Grown | None = None) -> SearchResult:
        return SearchResult(
            action=self.action,
            policy=self.policy,
            candidates=self.candidates,
            root_value=self.root_value,
            visits=self.visits,
            q_values=self.q_values,
            _chosen=self.chosen,
            _nodes=nodes,
            _proven=self.proven,
            _grown=grown,
        )


def read_summary(
    tree: Tree,
    params: SearchParams,
    final_noise: Array | None,
    summarize: Callable[..., None],
    proofs: Proofs | None = None,
) -> Summary:
    """summarize: the kernel of that name for the trees' device; with `proofs`, the solver's."""
    visits = tree.turns
    xp, device = library(visits), visits.device
    q_values = xp.zeros(visits.shape, dtype=xp.float32, device=device)
    weights = xp.zeros(visits.shape, dtype=xp.float64, device=device)
    chosen = xp.zeros(len(visits), dtype=xp.int64, device=device)
    solved = [] if proofs is None else [tuple(proofs)]
    summarize(tuple(tree), tuple(params), *solved, q_values, weights, chosen)
    policy = xp.asarray(weights, dtype=xp.float32)
    if final_noise is not None:
        with np.errstate(divide="ignore"):
            chosen = (xp.log(policy) + final_noise).argmax(1)
    action = chosen
    if tree.action.shape[2]:
        action = tree.candidates[xp.arange(len(chosen), device=device), chosen]
    root_value = xp.asarray(tree.mean[:, 0], dtype=xp.float32)
    proven = None if proofs is None else proofs.proven
    return Summary(action, policy, tree.candidates, root_value, visits, q_values, chosen, proven)


def tabulate(tree: Tree, roots: int | slice) -> Array:
    """What principal lines are read from, float32 [..., N, 7 + D]."""
    xp = library(tree.mean)
    of_edges = tree.parent, tree.edge, tree.visits, tree.reward, tree.discount
    columns = *of_edges, tree.mean, tree.chance
    parts = [*(column[roots][..., None] for column in columns), tree.action[roots]]
    table: Array = xp.concatenate([xp.asarray(part, dtype=xp.float32) for part in parts], -1)
    return table
