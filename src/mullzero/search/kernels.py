"""The search as compiled loops. `b` is the index of a tree, and `a` that of an edge.

The helpers work on one tree. The kernels here loop over the trees, and those of cuda.py give each a
thread, so a helper may use only what both of Numba's targets compile.

Every index is one that these loops made, so no number from a model can lead out of bounds.
Kernels take named tuples as plain ones, which Numba recognises several times faster.
"""

import math
from typing import Any, NamedTuple

from mullzero.base.compiled import helper, lean_kernel
from mullzero.data.records import Array
from mullzero.search.model import RULED_OUT
from mullzero.search.roots import ACTION_LIMIT
from mullzero.search.tree import PRIOR_FLOOR, SearchParams, Tree

Fields = tuple[Any, ...]

ROOT = 0
_LARGEST_EXPONENT = 600.0  # outweighs any prior, yet sums stay finite


class Scale(NamedTuple):
    """How one node scores Q values."""

    mixed: float  # the Q of its untried edges
    low: float
    factor: float  # (Q - low) * factor is in [0, 1]
    gain: float  # and this many times that is σ(Q), the bonus added to a logit
    high: float  # the highest Q of its children


@lean_kernel
def advance(
    trees: Fields, settings: Fields, schedule: Fields, answer: Fields, ask: Fields, first: int
) -> int:
    """`advance_tree` for each tree. Returns one whose answer is not finite, or -1."""
    tree, params = Tree(*trees), SearchParams(*settings)
    for b in range(len(tree.parent)):
        if not advance_tree(tree, params, schedule, answer, ask, first, b):
            return b
    return -1


@lean_kernel
def summarize(trees: Fields, settings: Fields, q: Array, weights: Array, chosen: Array) -> None:
    """`summarize_tree` for each tree."""
    tree, params = Tree(*trees), SearchParams(*settings)
    for b in range(len(q)):
        chosen[b] = summarize_tree(tree, params, q, weights, b)


@helper
def advance_tree(
    tree: Tree,
    params: SearchParams,
    schedule: Fields,
    answer: Fields,
    ask: Fields,
    first: int,
    b: int,
) -> bool:
    """Back up the model's `answer` for the nodes before `first`, then add nodes from `first` on.

    answer: rewards, values, policies and discounts.
    ask: filled in with the rows of the states to step from, and the edges or actions to take.
    Both hold B rows for each node. Returns False, and asks nothing, if the answer is not finite.
    """
    (plan, due, rerank), (rows, edges, actions) = schedule, ask
    batch, _, dimensions = tree.action.shape
    answered, asked = len(answer[0]) // batch, len(rows) // batch
    for leaf in range(first - answered, first):
        if not _store(tree, answer, (leaf - first + answered) * batch + b, b, leaf):
            return False
        _back_up(tree, params, b, leaf)
    for new in range(first, first + asked):
        node, edge = _walk(tree, params, b, new, due[plan[b], new - 1], rerank[plan[b], new - 1])
        _attach(tree, b, node, edge, new)
        i = (new - first) * batch + b
        rows[i], edges[i] = node * batch + b, edge
        if dimensions:
            _draw_action(tree, b, new)
        for d in range(dimensions):
            actions[i, d] = tree.action[b, new, d]
    return True


@helper
def summarize_tree(tree: Tree, params: SearchParams, q: Array, weights: Array, b: int) -> int:
    """Fill in the root's completed Q, and the `weights` of its improved policy.

    Returns its best edge: the best-ranked of the most visited.
    """
    child = tree.first_child[b, ROOT]
    if not child:
        _open(tree, params, b, ROOT)
    scale = _gumbel_scale(tree, params, b, ROOT)
    boost = _boost(scale, scale.mixed)
    for a in range(q.shape[1]):
        q[b, a], weights[b, a] = scale.mixed, tree.untried[ROOT, b, a] * boost
    best: int = tree.order[b, 0]
    most, top = 0, -math.inf
    while child:
        a, child_q = tree.edge[b, child], _q(tree, params, b, child)
        q[b, a], weights[b, a] = child_q, tree.prior[b, child] * _boost(scale, child_q)
        rank = tree.noisy_logits[b, a] + _bonus(scale, child_q)
        if tree.turns[b, a] > most or (tree.turns[b, a] == most and rank >= top):
            best, most, top = a, tree.turns[b, a], rank
        child = tree.next_sibling[b, child]
    total = 0.0
    for a in range(q.shape[1]):
        if most and not params.gumbel:
            weights[b, a] = tree.turns[b, a]
        total += weights[b, a]
    for a in range(q.shape[1]):
        weights[b, a] /= total
    return best


@helper
def _store(tree: Tree, answer: Fields, row: int, b: int, node: int) -> bool:
    """Copy a prediction into its node, and tell whether it is finite."""
    rewards, values, policies, discounts = answer
    tree.reward[b, node], tree.value[b, node] = rewards[row], values[row]
    tree.discount[b, node] = discounts[row]
    finite = math.isfinite(rewards[row]) and math.isfinite(values[row])
    finite &= math.isfinite(discounts[row])
    target = tree.gaussian if tree.action.shape[2] else tree.untried
    for a in range(policies.shape[1]):
        target[node, b, a] = policies[row, a]
        finite &= math.isfinite(policies[row, a])
    return finite


@helper
def _back_up(tree: Tree, params: SearchParams, b: int, leaf: int) -> None:
    node, value = leaf, tree.value[b, leaf]
    tree.mean[b, leaf], tree.visits[b, leaf] = value, 1
    low, high = tree.bounds[b, 0], tree.bounds[b, 1]
    while True:
        value = tree.reward[b, node] + params.discount * tree.discount[b, node] * value
        low, high = min(low, value), max(high, value)
        if node == ROOT:
            break
        node = tree.parent[b, node]
        tree.visits[b, node] += 1
        tree.mean[b, node] += (value - tree.mean[b, node]) / tree.visits[b, node]
    if params.tree_wide and not params.gumbel:  # pUCT's bounds span only the current Q values
        low, high = math.inf, -math.inf
        for other in range(1, leaf + 1):
            q = _q(tree, params, b, other)
            low, high = min(low, q), max(high, q)
    tree.bounds[b, 0], tree.bounds[b, 1] = low, high


@helper
def _walk(
    tree: Tree, params: SearchParams, b: int, new: int, due: int, rerank: bool
) -> tuple[int, int]:
    """Go down from the root, and return the node and the untried edge that are reached.

    A step returns a child, or 0 for an untried edge, and the edge. It meets the newest child
    first and takes equal scores as better, so that ties go to the oldest.
    """
    node, untried_q = ROOT, 0.0
    while True:
        child, edge, bare = 0, 0, tree.first_child[b, node] == 0
        if bare:  # with no Q to go by, either algorithm takes the likeliest edge
            edge = _open(tree, params, b, node)
        if params.gumbel and node == ROOT and due == 0:  # the first round
            edge = tree.order[b, new - 1]
        elif params.gumbel and node == ROOT:
            child, edge = _halving_step(tree, params, b, due, rerank)
        elif params.gumbel and not bare:
            child, edge = _gumbel_step(tree, params, b, node)
        elif not bare:
            child, edge, untried_q = _puct_step(tree, params, b, node, untried_q)
        if node == ROOT:
            tree.turns[b, edge] += 1
        if child == 0:
            return node, edge
        node = child


@helper
def _attach(tree: Tree, b: int, node: int, edge: int, new: int) -> None:
    tree.parent[b, new], tree.edge[b, new] = node, edge
    tree.next_sibling[b, new], tree.first_child[b, node] = tree.first_child[b, node], new
    tree.prior[b, new], tree.untried[node, b, edge] = tree.untried[node, b, edge], 0


@helper
def _draw_action(tree: Tree, b: int, new: int) -> None:
    """Below the root, an edge turns its noise into a sampled action only when it is first tried."""
    parent, action = tree.parent[b, new], tree.action[b, new]
    policy, size = tree.gaussian[parent, b], len(action)
    if parent == ROOT:
        for d in range(size):
            action[d] = tree.candidates[b, tree.edge[b, new], d]
        return
    stop = size
    for choice in range(len(tree.choices) - 1, -1, -1):
        start = stop - tree.choices[choice]
        best, top = start, -math.inf
        for d in range(start, stop):
            if policy[d] + action[d] > top:
                best, top = d, policy[d] + action[d]
            action[d] = 0
        action[best], stop = 1, start
    for d in range(stop):
        squashed = math.tanh(policy[d] + policy[size + d] * action[d])
        action[d] = max(-ACTION_LIMIT, min(squashed, ACTION_LIMIT))


@helper
def _open(tree: Tree, params: SearchParams, b: int, node: int) -> int:
    """Turn a node's logits into priors, which most nodes never need. Returns the likeliest edge."""
    row, width = tree.untried[node, b], _width(tree, params, b, node)
    best, top, total = 0, row[0], 0.0
    for a in range(width):
        if row[a] > top:
            best, top = a, row[a]
    for a in range(width):
        is_open = row[a] > RULED_OUT or a == best
        row[a] = max(math.exp(row[a] - top), PRIOR_FLOOR) if is_open else 0.0
        total += row[a]
    for a in range(width):
        row[a] *= 1 / total
    return best


@helper
def _halving_step(
    tree: Tree, params: SearchParams, b: int, due: int, rerank: bool
) -> tuple[int, int]:
    """Take the root's best-ranked child among those whose turn it is."""
    scale = _gumbel_scale(tree, params, b, ROOT)
    best, top = 0, -math.inf
    child = tree.first_child[b, ROOT]
    while child:
        a = tree.edge[b, child]
        if tree.turns[b, a] == due:
            if rerank:
                tree.rank[b, a] = tree.noisy_logits[b, a] + _bonus(
                    scale, _q(tree, params, b, child)
                )
            if tree.rank[b, a] >= top:
                best, top = child, tree.rank[b, a]
        child = tree.next_sibling[b, child]
    return best, tree.edge[b, best]


@helper
def _gumbel_step(tree: Tree, params: SearchParams, b: int, node: int) -> tuple[int, int]:
    """Take the edge whose share of visits lags furthest behind the improved policy."""
    scale = _gumbel_scale(tree, params, b, node)
    edge, prior, mass = _best_untried(tree, params, b, node)
    boost = _boost(scale, scale.mixed)
    total, child = mass * boost, tree.first_child[b, node]
    while child:
        total += tree.prior[b, child] * _boost(scale, _q(tree, params, b, child))
        child = tree.next_sibling[b, child]
    share = total / (tree.visits[b, node] + params.tree_wide)
    best, top = 0, prior * boost if prior else -math.inf
    child = tree.first_child[b, node]
    while child:
        score = tree.prior[b, child] * _boost(scale, _q(tree, params, b, child))
        score -= share * tree.visits[b, child]
        if score >= top:
            best, top, edge = child, score, tree.edge[b, child]
        child = tree.next_sibling[b, child]
    return best, edge


@helper
def _puct_step(
    tree: Tree, params: SearchParams, b: int, node: int, above: float
) -> tuple[int, int, float]:
    """Also returns the Q assumed of untried edges, given the one assumed at the node `above`."""
    low = high = tree.mean[b, node]
    total, count = above, 0 if node == ROOT else 1
    child = tree.first_child[b, node]
    while child:
        q = _q(tree, params, b, child)
        low, high, total, count = min(low, q), max(high, q), total + q, count + 1
        child = tree.next_sibling[b, child]
    untried_q = total / count if params.tree_wide else low
    low, factor = _unit_range(tree, params, b, low, high)
    scale = Scale(untried_q, low, factor, 1.0, high)
    visits = tree.visits[b, node]
    growth = math.log((visits + params.puct_c_base + 1) / params.puct_c_base)
    curiosity = math.sqrt(visits) * (params.puct_c_init + growth)
    edge, prior, _ = _best_untried(tree, params, b, node)
    best, top = 0, _bonus(scale, untried_q) + curiosity * prior if prior else -math.inf
    child = tree.first_child[b, node]
    while child:
        score = _bonus(scale, _q(tree, params, b, child))
        score += curiosity * tree.prior[b, child] / (1 + tree.visits[b, child])
        if score >= top:
            best, top, edge = child, score, tree.edge[b, child]
        child = tree.next_sibling[b, child]
    return best, edge, untried_q


@helper
def _best_untried(tree: Tree, params: SearchParams, b: int, node: int) -> tuple[int, float, float]:
    """Untried edges share one Q, so only the likeliest matters: it, its prior and their total."""
    best, top, mass = 0, 0.0, 0.0
    for a in range(_width(tree, params, b, node)):
        prior = tree.untried[node, b, a]
        mass += prior
        if prior > top:
            best, top = a, prior
    return best, top, mass


@helper
def _gumbel_scale(tree: Tree, params: SearchParams, b: int, node: int) -> Scale:
    """Untried edges get a mix of the node's value and of its children's Q."""
    low, high, mass, weighted, most, count = math.inf, -math.inf, 0.0, 0.0, 0, 0
    child = tree.first_child[b, node]
    while child:
        q, prior = _q(tree, params, b, child), tree.prior[b, child]
        low, high, mass, weighted = min(low, q), max(high, q), mass + prior, weighted + prior * q
        most, count = max(most, tree.visits[b, child]), count + 1
        child = tree.next_sibling[b, child]
    mixed = tree.mean[b, node] if params.tree_wide else tree.value[b, node]
    if count > 0:
        weight = tree.visits[b, node] - 1 + params.tree_wide
        mixed = (mixed + weight * weighted / mass) / (1 + weight)
    extra = mixed if count < _width(tree, params, b, node) else high
    low, factor = _unit_range(tree, params, b, min(low, extra), max(high, extra))
    return Scale(mixed, low, factor, (params.c_visit + most) * params.c_scale, high)


@helper
def _unit_range(
    tree: Tree, params: SearchParams, b: int, low: float, high: float
) -> tuple[float, float]:
    """The offset and factor that map Q to [0, 1], given its range at the node."""
    if params.tree_wide:
        low, high = tree.bounds[b, 0], tree.bounds[b, 1]
        if high <= low:
            return 0.0, 1.0
    return low, 1 / max(high - low, params.q_range_floor)


@helper
def _boost(scale: Scale, q: float) -> float:
    """exp(σ(Q)), the factor by which Q raises a prior, relative to the best child's."""
    return math.exp(min(_bonus(scale, q) - _bonus(scale, scale.high), _LARGEST_EXPONENT))


@helper
def _bonus(scale: Scale, q: float) -> float:
    return scale.gain * min(max(0.0, (q - scale.low) * scale.factor), 1.0)


@helper
def _width(tree: Tree, params: SearchParams, b: int, node: int) -> int:
    return len(tree.rank[b]) if node == ROOT else params.inner_width


@helper
def _q(tree: Tree, params: SearchParams, b: int, node: int) -> float:
    discount = params.discount * tree.discount[b, node]
    return float(tree.reward[b, node] + discount * tree.mean[b, node])
