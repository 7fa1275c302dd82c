"""Chance nodes: helpers of kernels.py and solver.py, in their notation."""

import math

from mullzero.base.compiled import helper
from mullzero.data.records import Array
from mullzero.search.selection import (
    ROOT,
    best_untried,
    first_open,
    gumbel_scale,
    next_open,
    q_boost,
    q_value,
)
from mullzero.search.tree import SearchParams, Tree

# Stochastic MuZero's is 1. With less, a rare outcome is first tried sooner, in the same shares.
_VISIT_OFFSET = 0.25
# Once less probability than this is untried, a node's outcomes take over from its own value.
_RARE = 0.01


@helper
def store_outcomes(tree: Tree, outcomes: Array, row: int, b: int, node: int) -> bool:
    """Make the node a chance node if it has outcomes. Tells whether they are probabilities."""
    total, is_valid = 0.0, True
    for a in range(outcomes.shape[1]):
        total += outcomes[row, a]
        is_valid &= 0 <= outcomes[row, a] < math.inf
    if is_valid and total > 0:
        tree.chance[b, node] = 1
        for a in range(outcomes.shape[1]):
            tree.untried[node, b, a] = outcomes[row, a] / total
    return is_valid


@helper
def chance_step(tree: Tree, params: SearchParams, b: int, node: int) -> tuple[int, int]:
    """Take the outcome whose visits lag furthest behind its probability; of equals, the first."""
    edge, prior, _ = best_untried(tree, params, b, node)
    best, top, child = 0, prior / _VISIT_OFFSET, first_open(tree, b, node)
    while child:
        score = tree.prior[b, child] / (tree.visits[b, child] + _VISIT_OFFSET)
        if score > top or (score == top and tree.edge[b, child] < edge):
            best, top, edge = child, score, tree.edge[b, child]
        child = next_open(tree, b, child)
    return best, edge


@helper
def expectation(tree: Tree, params: SearchParams, b: int, node: int) -> float:
    """What a chance node with a child is worth. Once all are tried, Σ p Q.

    Its own value covers all the outcomes, and the tried ones are a biased sample of them. So until
    next to nothing is untried, that value is only corrected by what the search has learned of each
    child since its first estimate.
    """
    tried, first, learned, child = 0.0, 0.0, 0.0, tree.first_child[b, node]
    while child:
        p = float(tree.prior[b, child])
        estimate = tree.reward[b, child] + tree.gamma[b, child] * tree.value[b, child]
        tried, first = tried + p, first + p * estimate
        learned += p * (q_value(tree, b, child) - estimate)
        child = tree.next_sibling[b, child]
    own, untried = float(tree.value[b, node]), best_untried(tree, params, b, node)[2]
    share = max(0.0, 1 - untried / _RARE)
    change: float = learned / (tried + untried) + share * (first / tried - own)
    return own + params.trust * change


@helper
def is_valued_by_policy(params: SearchParams, node: int) -> bool:
    """Whether a decision is worth its `policy_value`, and not the mean of its returns.

    Chance spreads a search so thin that a decision has few visits, of which the forced ones would
    count as if they were played: a player who moves again would seem to blunder.
    """
    return bool(params.outcomes and params.gumbel and node != ROOT)


@helper
def policy_value(tree: Tree, params: SearchParams, b: int, node: int) -> float:
    """The mean Q of a decision's open edges, under its improved policy."""
    scale = gumbel_scale(tree, params, b, node)
    total = best_untried(tree, params, b, node)[2] * q_boost(scale, scale.mixed)
    weighted, child = total * scale.mixed, first_open(tree, b, node)
    while child:
        q = q_value(tree, b, child)
        weight = tree.prior[b, child] * q_boost(scale, q)
        total, weighted = total + weight, weighted + weight * q
        child = next_open(tree, b, child)
    return float(weighted / total) if total else scale.mixed
