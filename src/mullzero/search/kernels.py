"""The search as compiled loops. `b` is the index of a tree, and `a` that of an edge.

Every index is one that these loops made, so no number from a model can lead out of bounds.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from mullzero.compiled import Function, kernel
from mullzero.records import Array
from mullzero.search.roots import ACTION_LIMIT
from mullzero.search.tree import PRIOR_FLOOR, Rules, Tree

# Helpers allocate nothing, so they can skip counting references to each of a tree's arrays,
# which would cost more than their work.
helper: Callable[[Function], Function] = register_jitable(  # type: ignore[no-untyped-call]
    _nrt=False, forceinline=True, error_model="numpy"
)


class Exchange(NamedTuple):
    """What passes between the trees and the model in one simulation."""

    row: Array  # [B] of the state to step from: parent * B + b
    edge: Array  # [B] the action, if discrete
    action: Array  # [B, D] the action, if continuous
    reward: Array  # [B]
    value: Array  # [B]
    policy: Array  # [B, A] or [B, 2D]


@kernel
def advance(tree: Tree, rules: Rules, exchange: Exchange, newest: int) -> int:
    """Back up the prediction for node `newest`, and choose where the next node goes.

    Returns the first tree whose prediction is not finite, or -1.
    """
    batch, nodes = tree.parent.shape
    scratch = np.empty(tree.child.shape[2])
    for b in range(batch):
        if newest > 0:
            if not _store(tree, exchange, b, newest):
                return b
            _back_up(tree, rules, b, newest)
        if newest + 1 < nodes:
            _descend(tree, rules, b, newest + 1, scratch)
            _request(tree, exchange, b, newest + 1)
    return -1


@kernel
def summarize(tree: Tree, rules: Rules, visits: Array, q: Array, policy: Array) -> None:
    """Fill in each root's visits, completed Q and improved policy, [B, P], and rank it afresh."""
    batch, width = tree.rank.shape
    scratch = np.empty(width)
    root = np.int64(0)  # not a literal, for which each helper would be compiled again
    for b in range(batch):
        if tree.visits[b, root] == 1:
            _open(tree, rules, b, root)
        _complete_q(tree, rules, b, root, scratch)
        for a in range(width):
            visits[b, a] = _edge_visits(tree, b, root, a)
            q[b, a] = scratch[a]
        _q_to_bonus(tree, rules, b, root, scratch)
        for a in range(width):
            tree.rank[b, a] = tree.noisy_logits[b, a] + scratch[a]
        _bonus_to_policy(tree, rules, b, root, scratch)
        for a in range(width):
            policy[b, a] = scratch[a]


@helper
def _store(tree: Tree, exchange: Exchange, b: int, node: int) -> bool:
    """Copy a prediction into its node, and tell whether it is finite."""
    tree.reward[b, node] = exchange.reward[b]
    tree.value[b, node] = tree.mean[b, node] = exchange.value[b]
    finite = math.isfinite(exchange.reward[b]) and math.isfinite(exchange.value[b])
    policy = tree.gaussian if tree.action.shape[2] else tree.prior
    for i in range(exchange.policy.shape[1]):
        policy[b, node, i] = exchange.policy[b, i]
        finite &= math.isfinite(exchange.policy[b, i])
    return finite


@helper
def _back_up(tree: Tree, rules: Rules, b: int, leaf: int) -> None:
    node, value = leaf, tree.mean[b, leaf]
    while True:
        value = tree.reward[b, node] + rules.discount * value
        _stretch_bounds(tree, b, value)
        if node == 0:
            break
        node = tree.parent[b, node]
        tree.visits[b, node] += 1
        tree.mean[b, node] += (value - tree.mean[b, node]) / tree.visits[b, node]
    if rules.tree_wide and not rules.gumbel:  # pUCT's bounds span only the current Q values
        tree.bounds[b, 0], tree.bounds[b, 1] = math.inf, -math.inf
        for other in range(1, leaf + 1):
            _stretch_bounds(tree, b, tree.reward[b, other] + rules.discount * tree.mean[b, other])


@helper
def _stretch_bounds(tree: Tree, b: int, q: float) -> None:
    tree.bounds[b, 0] = min(tree.bounds[b, 0], q)
    tree.bounds[b, 1] = max(tree.bounds[b, 1], q)


@helper
def _descend(tree: Tree, rules: Rules, b: int, new: int, scratch: Array) -> None:
    """Walk from the root to an untried edge, and hang node `new` there."""
    node, untried_q = np.int64(0), np.float64(0)
    while True:
        fresh = tree.visits[b, node] == 1
        edge = _open(tree, rules, b, node) if fresh else 0
        if rules.gumbel and node == 0:
            edge = _halving_edge(tree, rules, b, node, new - 1, scratch)
        elif fresh:
            pass  # with no Q to go by, either algorithm takes the likeliest edge
        elif rules.gumbel:
            edge = _gumbel_edge(tree, rules, b, node, scratch)
        else:
            edge, untried_q = _puct_edge(tree, rules, b, node, untried_q)
        if tree.child[b, node, edge] == 0:
            break
        node = tree.child[b, node, edge]
    tree.child[b, node, edge] = new
    tree.parent[b, new], tree.edge[b, new] = node, edge


@helper
def _request(tree: Tree, exchange: Exchange, b: int, new: int) -> None:
    """Ask the model for node `new`. Below the root, an edge draws its action when first tried."""
    parent, edge, dimensions = tree.parent[b, new], tree.edge[b, new], tree.action.shape[2]
    exchange.row[b] = parent * len(exchange.row) + b
    exchange.edge[b] = edge
    for d in range(dimensions):
        if parent == 0:
            action = tree.candidates[b, edge, d]
        else:
            mean, std = tree.gaussian[b, parent, d], tree.gaussian[b, parent, dimensions + d]
            action = math.tanh(mean + std * tree.action[b, new, d])
            action = max(-ACTION_LIMIT, min(action, ACTION_LIMIT))
        tree.action[b, new, d] = exchange.action[b, d] = action


@helper
def _open(tree: Tree, rules: Rules, b: int, node: int) -> int:
    """Turn a node's logits into priors, and return its likeliest edge."""
    prior, width = tree.prior[b, node], _width(tree, rules, node)
    best, top, total = 0, prior[0], 0.0
    for a in range(width):
        if prior[a] > top:
            best, top = a, prior[a]
    for a in range(width):
        prior[a] = max(math.exp(prior[a] - top), PRIOR_FLOOR) if prior[a] > -math.inf else 0.0
        total += prior[a]
    for a in range(width):
        prior[a] /= total
    return best


@helper
def _halving_edge(tree: Tree, rules: Rules, b: int, root: int, turn: int, bonus: Array) -> int:
    width = tree.rank.shape[1]
    if tree.rerank[b, turn]:
        _complete_q(tree, rules, b, root, bonus)
        _q_to_bonus(tree, rules, b, root, bonus)
        for a in range(width):
            tree.rank[b, a] = tree.noisy_logits[b, a] + bonus[a]
    best, top = 0, -math.inf
    for a in range(width):
        score = (
            tree.rank[b, a] if _edge_visits(tree, b, root, a) == tree.due[b, turn] else -math.inf
        )
        if score > top:
            best, top = a, score
    return best


@helper
def _gumbel_edge(tree: Tree, rules: Rules, b: int, node: int, policy: Array) -> int:
    """The edge whose share of visits lags furthest behind the improved policy."""
    _complete_q(tree, rules, b, node, policy)
    _q_to_bonus(tree, rules, b, node, policy)
    _bonus_to_policy(tree, rules, b, node, policy)
    share = 1 / (tree.visits[b, node] + rules.tree_wide)
    best, top = 0, -math.inf
    for a in range(rules.inner_width):
        score = policy[a] - share * _edge_visits(tree, b, node, a)
        if score > top:
            best, top = a, score
    return best


@helper
def _complete_q(tree: Tree, rules: Rules, b: int, node: int, q: Array) -> None:
    """Fill in Q. Untried edges get a mix of the node's value and of the tried edges' Q."""
    width = _width(tree, rules, node)
    mass, weighted = 0.0, 0.0
    for a in range(width):
        prior = tree.prior[b, node, a] * (tree.child[b, node, a] > 0)
        q[a] = _edge_q(tree, rules, b, node, a)
        mass += prior
        weighted += prior * q[a]
    mixed = tree.mean[b, node] if rules.tree_wide else tree.value[b, node]
    if mass > 0:
        weight = tree.visits[b, node] - 1 + rules.tree_wide
        mixed = (mixed + weight * weighted / mass) / (1 + weight)
    for a in range(width):
        q[a] = q[a] if tree.child[b, node, a] else mixed


@helper
def _q_to_bonus(tree: Tree, rules: Rules, b: int, node: int, q: Array) -> None:
    """Replace completed Q by σ(Q), the bonus that it adds to a logit."""
    width = _width(tree, rules, node)
    low, high, most = math.inf, -math.inf, 0
    for a in range(width):
        low, high = min(low, q[a]), max(high, q[a])
        most = max(most, _edge_visits(tree, b, node, a))
    low, scale = _q_scale(tree, rules, b, low, high)
    gain = (rules.c_visit + most) * rules.c_scale
    for a in range(width):
        q[a] = gain * _unit((q[a] - low) * scale)


@helper
def _bonus_to_policy(tree: Tree, rules: Rules, b: int, node: int, bonus: Array) -> None:
    """Replace σ(Q) by the improved policy, softmax(logits + σ(Q))."""
    prior, width = tree.prior[b, node], _width(tree, rules, node)
    top, total = 0.0, 0.0
    for a in range(width):
        top = max(top, bonus[a] * (prior[a] > 0))
    for a in range(width):
        bonus[a] = prior[a] * math.exp(np.float32(min(bonus[a] - top, 0.0)))
        total += bonus[a]
    for a in range(width):
        bonus[a] /= total


@helper
def _puct_edge(tree: Tree, rules: Rules, b: int, node: int, above: float) -> tuple[int, float]:
    """Return the best edge, and the Q assumed of untried edges, given the one assumed `above`."""
    width, visits = _width(tree, rules, node), tree.visits[b, node]
    low = high = tree.mean[b, node]
    total, count = above, int(node > 0)
    for a in range(width):
        if tree.child[b, node, a]:
            q = _edge_q(tree, rules, b, node, a)
            low, high, total, count = min(low, q), max(high, q), total + q, count + 1
    untried_q = total / count if rules.tree_wide else low
    low, scale = _q_scale(tree, rules, b, low, high)
    growth = math.log((visits + rules.puct_c_base + 1) / rules.puct_c_base)
    curiosity = math.sqrt(visits) * (rules.puct_c_init + growth)
    best, top = 0, -math.inf
    for a in range(width):
        prior, tries = tree.prior[b, node, a], _edge_visits(tree, b, node, a)
        q = _edge_q(tree, rules, b, node, a) if tries else untried_q
        score = _unit((q - low) * scale) + curiosity * prior / (1 + tries)
        if score > top and prior > 0:
            best, top = a, score
    return best, untried_q


@helper
def _q_scale(tree: Tree, rules: Rules, b: int, low: float, high: float) -> tuple[float, float]:
    """The offset and factor that map Q to [0, 1], given its range at the node."""
    if rules.tree_wide:
        low, high = tree.bounds[b, 0], tree.bounds[b, 1]
        if high <= low:
            return 0.0, 1.0
    return low, 1 / max(high - low, rules.q_range_floor)


@helper
def _unit(x: float) -> float:
    return min(max(0.0, x), 1.0)


@helper
def _width(tree: Tree, rules: Rules, node: int) -> int:
    return rules.inner_width if node else len(tree.rank[0])


@helper
def _edge_visits(tree: Tree, b: int, node: int, a: int) -> int:
    child = tree.child[b, node, a]
    visits: int = tree.visits[b, child] * (child > 0)
    return visits


@helper
def _edge_q(tree: Tree, rules: Rules, b: int, node: int, a: int) -> float:
    child = tree.child[b, node, a]
    q: float = tree.reward[b, child] + rules.discount * tree.mean[b, child]
    return q
