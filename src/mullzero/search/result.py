"""Reads the answer off grown trees."""

from dataclasses import dataclass, field

import numpy as np

from mullzero.data.records import Array
from mullzero.search.kernels import summarize
from mullzero.search.tree import Rules, Tree

_LIKELY = 0.5


@dataclass(frozen=True, kw_only=True)
class PrincipalLine:
    """The T steps that the search expects: its action, then the most visited ones."""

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
    _tree: Tree = field(repr=False)
    _chosen: Array = field(repr=False)  # [B] the edge of `action`

    def principal_line(self, root: int) -> PrincipalLine:
        tree, line = self._tree, []
        children = (tree.parent[root] == 0) & (tree.edge[root] == self._chosen[root])
        children[0] = False
        while children.any():
            line.append((tree.visits[root] * children).argmax())
            goes_on = abs(tree.discount[root, line[-1]]) >= _LIKELY
            children = (tree.parent[root] == line[-1]) & goes_on
        continuous = tree.action.shape[2] > 0
        return PrincipalLine(
            actions=tree.action[root, line] if continuous else tree.edge[root, line].astype(int),
            rewards=tree.reward[root, line],
            values=tree.mean[root, line].astype(np.float32),
            discounts=tree.discount[root, line],
        )


def read_result(
    tree: Tree, rules: Rules, rng: np.random.Generator, temperature: float
) -> SearchResult:
    visits, simulations = tree.turns, tree.parent.shape[1] - 1
    q_values, weights = np.empty(visits.shape, np.float32), np.empty(visits.shape)
    chosen = np.empty(len(visits), np.int64)
    summarize(tuple(tree), tuple(rules), q_values, weights, chosen)
    if not rules.gumbel and simulations > 0:
        weights = visits
    policy = (weights / weights.sum(1, keepdims=True)).astype(np.float32)
    if not rules.gumbel and temperature > 0:
        with np.errstate(divide="ignore"):
            chosen = (np.log(policy) + temperature * rng.gumbel(size=policy.shape)).argmax(1)
    continuous = tree.action.shape[2] > 0
    return SearchResult(
        action=tree.candidates[np.arange(len(chosen)), chosen] if continuous else chosen,
        policy=policy,
        candidates=tree.candidates,
        root_value=tree.mean[:, 0].astype(np.float32),
        visits=visits,
        q_values=q_values,
        _tree=tree,
        _chosen=chosen,
    )
