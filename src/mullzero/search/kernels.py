"""The search as compiled loops. `b` is the index of a tree, and `a` that of an edge.

The helpers work on one tree. The kernels here loop over the trees, and those of cuda.py give each a
thread, so a helper may use only what both of Numba's targets compile.

Every index is one that these loops made, so no number from a model can lead out of bounds.
Kernels take named tuples as plain ones, which Numba recognises several times faster.
"""

import math
from typing import Any

from mullzero.base.compiled import helper, lean_kernel
from mullzero.data.records import Array
from mullzero.search.chance import (
    chance_step,
    expectation,
    is_valued_by_policy,
    policy_value,
    store_outcomes,
)
from mullzero.search.roots import ACTION_LIMIT
from mullzero.search.selection import (
    ROOT,
    gumbel_scale,
    gumbel_step,
    open_node,
    puct_step,
    q_bonus,
    q_boost,
    q_value,
)
from mullzero.search.tree import SearchParams, Tree

Fields = tuple[Any, ...]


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

    answer, ask: an `Answer`, and a `Question` to fill in. Both hold B rows for each node.
    Returns False, and asks nothing, if the answer is not finite.
    """
    (plan, due, rerank), batch = schedule, len(tree.parent)
    answered, asked = len(answer[0]) // batch, len(ask[0]) // batch
    for leaf in range(first - answered, first):
        if not store(tree, params, answer, (leaf - first + answered) * batch + b, b, leaf):
            return False
        _back_up(tree, params, b, leaf)
    for new in range(first, first + asked):
        node, edge = _walk(tree, params, b, new, due[plan[b], new - 1], rerank[plan[b], new - 1])
        attach(tree, b, node, edge, new)
        pose(tree, ask, (new - first) * batch + b, node * batch + b, b, new)
    return True


@helper
def summarize_tree(tree: Tree, params: SearchParams, q: Array, weights: Array, b: int) -> int:
    """Fill in the root's completed Q, and the `weights` of its improved policy.

    Returns its best edge: the best-ranked of the most visited.
    """
    child = tree.first_child[b, ROOT]
    if not child:
        open_node(tree, params, b, ROOT)
    scale = gumbel_scale(tree, params, b, ROOT)
    boost = q_boost(scale, scale.mixed)
    for a in range(q.shape[1]):
        q[b, a], weights[b, a] = scale.mixed, tree.untried[ROOT, b, a] * boost
    best: int = tree.order[b, 0]
    most, top = 0, -math.inf
    while child:
        a, child_q = tree.edge[b, child], q_value(tree, b, child)
        q[b, a], weights[b, a] = child_q, tree.prior[b, child] * q_boost(scale, child_q)
        rank = tree.noisy_logits[b, a] + q_bonus(scale, child_q)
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
def store(tree: Tree, params: SearchParams, answer: Fields, row: int, b: int, node: int) -> bool:
    """Copy a prediction into its node, and tell whether it is finite."""
    rewards, values, policies, discounts, outcomes = answer
    tree.reward[b, node], tree.value[b, node] = rewards[row], values[row]
    finite = math.isfinite(rewards[row]) and math.isfinite(values[row])
    finite &= math.isfinite(discounts[row])
    target = tree.gaussian if tree.action.shape[2] else tree.untried
    for a in range(policies.shape[1]):
        target[node, b, a] = policies[row, a]
        finite &= math.isfinite(policies[row, a])
    finite &= store_outcomes(tree, outcomes, row, b, node)
    tree.discount[b, node] = discounts[row]
    tree.gamma[b, node] = (1.0 if tree.chance[b, node] else params.discount) * discounts[row]
    return finite


@helper
def _back_up(tree: Tree, params: SearchParams, b: int, leaf: int) -> None:
    """Above a chance node, `value` is no return but what keeps the means in step with its own."""
    node, value, is_return = leaf, tree.value[b, leaf], True
    tree.mean[b, leaf], tree.visits[b, leaf] = value, 1
    low, high = tree.bounds[b, 0], tree.bounds[b, 1]
    while True:
        value = tree.reward[b, node] + tree.gamma[b, node] * value
        if not tree.chance[b, tree.parent[b, node]]:  # no outcome is chosen by its Q
            q = value if is_return else q_value(tree, b, node)
            low, high = min(low, q), max(high, q)
        if node == ROOT:
            break
        node = tree.parent[b, node]
        tree.visits[b, node] += 1
        if tree.chance[b, node] or is_valued_by_policy(params, node):
            before, own = tree.mean[b, node], tree.value[b, node]
            if tree.chance[b, node]:
                after = expectation(tree, params, b, node)
            else:
                after = own + params.trust * (policy_value(tree, params, b, node) - own)
            value, is_return = before + tree.visits[b, node] * (after - before), False
            tree.mean[b, node] = after
            continue
        if params.trust < 1 and node != ROOT:
            value = tree.value[b, node] + params.trust * (value - tree.value[b, node])
        tree.mean[b, node] += (value - tree.mean[b, node]) / tree.visits[b, node]
    if params.tree_wide and not params.gumbel:  # pUCT's bounds span only the current Q values
        low, high = math.inf, -math.inf
        for other in range(1, leaf + 1):
            if not tree.chance[b, tree.parent[b, other]]:
                q = q_value(tree, b, other)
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
        if bare and not tree.chance[b, node]:  # with no Q to go by, take the likeliest edge
            edge = open_node(tree, params, b, node)
        if tree.chance[b, node]:
            child, edge = chance_step(tree, params, b, node)
        elif params.gumbel and node == ROOT and due == 0:  # the first round
            edge = tree.order[b, new - 1]
        elif params.gumbel and node == ROOT:
            child, edge = _halving_step(tree, params, b, due, rerank)
        elif params.gumbel and not bare:
            child, edge = gumbel_step(tree, params, b, node)
        elif not bare:
            child, edge, untried_q = puct_step(tree, params, b, node, untried_q)
        if node == ROOT:
            tree.turns[b, edge] += 1
        if child == 0:
            return node, edge
        node = child


@helper
def attach(tree: Tree, b: int, node: int, edge: int, new: int) -> None:
    tree.parent[b, new], tree.edge[b, new] = node, edge
    tree.next_sibling[b, new], tree.first_child[b, node] = tree.first_child[b, node], new
    tree.prior[b, new], tree.untried[node, b, edge] = tree.untried[node, b, edge], 0


@helper
def pose(tree: Tree, ask: Fields, i: int, row: int, b: int, new: int) -> None:
    """Make question `i` the step to a new node, from its parent's state in `row`."""
    rows, edges, actions, by_chance = ask
    rows[i], edges[i], by_chance[i] = row, tree.edge[b, new], tree.chance[b, tree.parent[b, new]]
    if tree.action.shape[2] and not by_chance[i]:
        _draw_action(tree, b, new)
    for d in range(tree.action.shape[2]):
        actions[i, d] = 0 if by_chance[i] else tree.action[b, new, d]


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
def _halving_step(
    tree: Tree, params: SearchParams, b: int, due: int, rerank: bool
) -> tuple[int, int]:
    """Take the root's best-ranked child among those whose turn it is."""
    scale = gumbel_scale(tree, params, b, ROOT)
    best, top = 0, -math.inf
    child = tree.first_child[b, ROOT]
    while child:
        a = tree.edge[b, child]
        if tree.turns[b, a] == due:
            if rerank:
                tree.rank[b, a] = tree.noisy_logits[b, a] + q_bonus(scale, q_value(tree, b, child))
            if tree.rank[b, a] >= top:
                best, top = child, tree.rank[b, a]
        child = tree.next_sibling[b, child]
    return best, tree.edge[b, best]
