"""How solver.py backs up a leaf: bounds by expectiminimax, and means within them."""

import math

from mullzero.base.compiled import helper
from mullzero.search.chance import expectation, is_valued_by_policy, policy_value
from mullzero.search.proofs import Proofs
from mullzero.search.selection import ROOT, best_untried, q_value
from mullzero.search.tree import SearchParams, Tree


@helper
def back_up(tree: Tree, params: SearchParams, proofs: Proofs, b: int, node: int) -> None:
    while node != ROOT:
        q, node = q_value(tree, b, node), tree.parent[b, node]
        if tree.chance[b, node]:
            _revalue_chance(tree, params, proofs, b, node)
            continue
        tree.bounds[b, 0], tree.bounds[b, 1] = min(tree.bounds[b, 0], q), max(tree.bounds[b, 1], q)
        revalue(tree, params, proofs, b, node)


@helper
def revalue(tree: Tree, params: SearchParams, proofs: Proofs, b: int, node: int) -> None:
    """A node is worth its best closed child, or the mean of the rest if that is more.

    So a move that proves to be a blunder leaves no trace in the values above it.
    """
    is_open = best_untried(tree, params, b, node)[1] > 0
    if not tree.action.shape[2]:  # a sample of actions proves nothing
        _tighten(tree, proofs, b, node, is_open)
    low, high = proofs.low[b, node], proofs.high[b, node]
    total, count, settled = float(tree.value[b, node]), 1, -math.inf
    favourite, most, best, proof, pace, length = 0, 0, 0, 0, -math.inf, 0
    child = tree.first_child[b, node]
    while child:
        visits = tree.visits[b, child]
        lower, upper = limits(tree, proofs, b, child)
        q, plies = q_value(tree, b, child), proofs.plies[b, child]
        if upper <= low or low >= high:
            tree.closed[b, child] = 1
        if not tree.closed[b, child]:
            total, count, is_open = total + visits * q, count + visits, True
            if visits >= most:
                favourite, most = child, visits
        elif q >= settled:
            best, settled = child, q
        if lower >= low and (-plies if low > 0 else plies) >= pace:  # win soon, and lose late
            proof, pace, length = child, -plies if low > 0 else plies, 1 + plies
        proofs.lead[b, child] = 1
        child = tree.next_sibling[b, child]
    by_policy = is_valued_by_policy(params, node)
    mean = policy_value(tree, params, b, node) if by_policy else total / count
    mean = max(settled, mean) if is_open else settled
    tree.mean[b, node] = mean = min(max(mean, low), high)
    tree.closed[b, node] = low >= high or not is_open
    proofs.plies[b, node] = length
    if proof and low >= mean:
        proofs.lead[b, proof] = 2
    elif favourite and settled < mean:
        proofs.lead[b, favourite] = 2
    else:
        proofs.lead[b, best] = 2


@helper
def _revalue_chance(tree: Tree, params: SearchParams, proofs: Proofs, b: int, node: int) -> None:
    """Its outcomes bound it once all are tried, unless they are only samples."""
    is_open = has_untried = best_untried(tree, params, b, node)[1] > 0
    least, most, mass, plies, child = 0.0, 0.0, 0.0, 0, tree.first_child[b, node]
    while child:
        (lower, upper), p = limits(tree, proofs, b, child), float(tree.prior[b, child])
        least, most, mass = least + p * lower, most + p * upper, mass + p
        is_open |= not tree.closed[b, child]
        plies = max(plies, proofs.plies[b, child])
        child = tree.next_sibling[b, child]
    low, high = proofs.low[b, node], proofs.high[b, node]
    if not (has_untried or params.sampled):
        low = max(low, least / mass)
        high = max(low, min(high, most / mass))
    proofs.low[b, node], proofs.high[b, node], proofs.plies[b, node] = low, high, plies
    tree.mean[b, node] = min(max(expectation(tree, params, b, node), low), high)
    tree.closed[b, node] = low >= high or not is_open


@helper
def _tighten(tree: Tree, proofs: Proofs, b: int, node: int, has_untried: bool) -> None:
    low, high = proofs.low[b, node], math.inf if has_untried else -math.inf
    child = tree.first_child[b, node]
    while child:
        lower, upper = limits(tree, proofs, b, child)
        low, high = max(low, lower), max(high, upper)
        child = tree.next_sibling[b, child]
    proofs.low[b, node], proofs.high[b, node] = low, max(low, min(high, proofs.high[b, node]))


@helper
def limits(tree: Tree, proofs: Proofs, b: int, node: int) -> tuple[float, float]:
    """The least and the most that the Q of the edge to a node can be."""
    reward, discount = float(tree.reward[b, node]), tree.gamma[b, node]
    if discount == 0:
        return reward, reward
    one, other = reward + discount * proofs.low[b, node], reward + discount * proofs.high[b, node]
    return min(one, other), max(one, other)
