"""How a node scores its edges: helpers of kernels.py and solver.py, in their notation."""

import math
from typing import NamedTuple

from mullzero.base.compiled import helper
from mullzero.search.model import RULED_OUT
from mullzero.search.tree import PRIOR_FLOOR, SearchParams, Tree

ROOT = 0
_LARGEST_EXPONENT = 600.0  # outweighs any prior, yet sums stay finite
_FORCED = 0.25  # a chance node gets √(this * its prior * its parent's visits) at least


class Scale(NamedTuple):
    """How one node scores Q values."""

    mixed: float  # the Q of its untried edges
    low: float
    factor: float  # (Q - low) * factor is in [0, 1]
    gain: float  # and this many times that is σ(Q), the bonus added to a logit
    high: float  # the highest Q of its children


@helper
def open_node(tree: Tree, params: SearchParams, b: int, node: int) -> int:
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
def gumbel_step(tree: Tree, params: SearchParams, b: int, node: int) -> tuple[int, int]:
    """Take the edge whose share of visits lags furthest behind the improved policy."""
    scale = gumbel_scale(tree, params, b, node)
    edge, prior, mass = best_untried(tree, params, b, node)
    boost = q_boost(scale, scale.mixed)
    total, visits, child = mass * boost, 1, first_open(tree, b, node)
    while child:
        visits += tree.visits[b, child]
        total += tree.prior[b, child] * q_boost(scale, q_value(tree, b, child))
        child = next_open(tree, b, child)
    share = total / (visits + params.tree_wide)
    best, top = 0, prior * boost if prior else -math.inf
    child = first_open(tree, b, node)
    while child:
        score = tree.prior[b, child] * q_boost(scale, q_value(tree, b, child))
        score -= share * tree.visits[b, child]
        if tree.chance[b, child] and _is_due(tree, b, child, visits):
            score = math.inf
        if score >= top:
            best, top, edge = child, score, tree.edge[b, child]
        child = next_open(tree, b, child)
    return best, edge


@helper
def _is_due(tree: Tree, b: int, child: int, visits: int) -> bool:
    """Forced playouts. Gumbel's rule would never return to check a low value against outcomes."""
    own = float(tree.visits[b, child])
    return bool(own * own < _FORCED * tree.prior[b, child] * visits)


@helper
def puct_step(
    tree: Tree, params: SearchParams, b: int, node: int, above: float
) -> tuple[int, int, float]:
    """Also returns the Q assumed of untried edges, given the one assumed at the node `above`."""
    low = high = tree.mean[b, node]
    total, count = above, 0 if node == ROOT else 1
    child = first_open(tree, b, node)
    while child:
        q = q_value(tree, b, child)
        low, high, total, count = min(low, q), max(high, q), total + q, count + 1
        child = next_open(tree, b, child)
    untried_q = total / max(count, 1) if params.tree_wide else low
    low, factor = _unit_range(tree, params, b, low, high)
    scale = Scale(untried_q, low, factor, 1.0, high)
    visits = tree.visits[b, node]
    growth = math.log((visits + params.puct_c_base + 1) / params.puct_c_base)
    curiosity = math.sqrt(visits) * (params.puct_c_init + growth)
    edge, prior, _ = best_untried(tree, params, b, node)
    best, top = 0, q_bonus(scale, untried_q) + curiosity * prior if prior else -math.inf
    child = first_open(tree, b, node)
    while child:
        score = q_bonus(scale, q_value(tree, b, child))
        score += curiosity * tree.prior[b, child] / (1 + tree.visits[b, child])
        if score >= top:
            best, top, edge = child, score, tree.edge[b, child]
        child = next_open(tree, b, child)
    return best, edge, untried_q


@helper
def best_untried(tree: Tree, params: SearchParams, b: int, node: int) -> tuple[int, float, float]:
    """Untried edges share one Q, so only the likeliest matters: it, its prior and their total."""
    best, top, mass = 0, 0.0, 0.0
    for a in range(_width(tree, params, b, node)):
        prior = tree.untried[node, b, a]
        mass += prior
        if prior > top:
            best, top = a, prior
    return best, top, mass


@helper
def gumbel_scale(tree: Tree, params: SearchParams, b: int, node: int) -> Scale:
    """Untried edges get a mix of the node's value and of its children's Q."""
    low, high, mass, weighted, most, count = math.inf, -math.inf, 0.0, 0.0, 0, 0
    visits, child = 0, first_open(tree, b, node)
    while child:
        q, prior = q_value(tree, b, child), tree.prior[b, child]
        low, high, mass, weighted = min(low, q), max(high, q), mass + prior, weighted + prior * q
        most, count = max(most, tree.visits[b, child]), count + 1
        visits += tree.visits[b, child]
        child = next_open(tree, b, child)
    mixed = tree.mean[b, node] if params.tree_wide else tree.value[b, node]
    if count > 0:
        weight = visits + params.tree_wide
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
def q_boost(scale: Scale, q: float) -> float:
    """exp(σ(Q)), the factor by which Q raises a prior, relative to the best child's."""
    return math.exp(min(q_bonus(scale, q) - q_bonus(scale, scale.high), _LARGEST_EXPONENT))


@helper
def q_bonus(scale: Scale, q: float) -> float:
    return scale.gain * min(max(0.0, (q - scale.low) * scale.factor), 1.0)


@helper
def _width(tree: Tree, params: SearchParams, b: int, node: int) -> int:
    if tree.chance[b, node]:
        return params.outcomes
    return len(tree.rank[b]) if node == ROOT else params.inner_width


@helper
def q_value(tree: Tree, b: int, node: int) -> float:
    return float(tree.reward[b, node] + tree.gamma[b, node] * tree.mean[b, node])


@helper
def first_open(tree: Tree, b: int, node: int) -> int:
    """The node's newest child, or 0. Like `next_open`, it passes over those that are closed."""
    child: int = tree.first_child[b, node]
    return next_open(tree, b, child) if child and tree.closed[b, child] else child


@helper
def next_open(tree: Tree, b: int, child: int) -> int:
    sibling: int = tree.next_sibling[b, child]
    while sibling and tree.closed[b, sibling]:
        sibling = tree.next_sibling[b, sibling]
    return sibling
