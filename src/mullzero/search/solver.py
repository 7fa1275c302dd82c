"""The search of an exact model as compiled loops: those of kernels.py, with score bounds.

Each node has a least and a most that it can be worth, backed up by expectiminimax. It is closed,
and gets no more simulations, once those meet, once it cannot beat a sibling, or once it has nothing
left to expand. A truncated leaf is closed, but its value stays an estimate.
"""

import math

from mullzero.base.compiled import helper, lean_kernel
from mullzero.data.records import Array
from mullzero.search.chance import chance_step
from mullzero.search.kernels import Fields, attach, pose, store
from mullzero.search.proofs import Proofs
from mullzero.search.rounds import plan_round
from mullzero.search.score_bounds import back_up, limits, revalue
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

# In a game, a sure win or loss counts this many times over against estimates, which can overshoot.
# Under chance a bound above 0 is no sure win.
_CERTAINTY = 1.1


@lean_kernel
def advance(
    trees: Fields,
    settings: Fields,
    solved: Fields,
    answer: Fields,
    ask: Fields,
    first: int,
    most: int,
) -> int:
    """`advance_tree` for each tree. Returns the questions, or ~b if b's answer is not finite."""
    tree, params, proofs = Tree(*trees), SearchParams(*settings), Proofs(*solved)
    count = 0
    for b in range(len(tree.parent)):
        asked = advance_tree(tree, params, proofs, answer, ask, first, count, most, b)
        if asked < 0:
            return ~b
        count += asked
    return count


@lean_kernel
def summarize(
    trees: Fields, settings: Fields, solved: Fields, q: Array, weights: Array, chosen: Array
) -> None:
    """`summarize_tree` for each tree."""
    tree, params, proofs = Tree(*trees), SearchParams(*settings), Proofs(*solved)
    for b in range(len(q)):
        chosen[b] = summarize_tree(tree, params, proofs, q, weights, b)


@helper
def advance_tree(
    tree: Tree,
    params: SearchParams,
    proofs: Proofs,
    answer: Fields,
    ask: Fields,
    first: int,
    start: int,
    most: int,
    b: int,
) -> int:
    """Back up the model's `answer`, then ask at `most` the rest of a round, from question `start`.

    answer: that of kernels.py, then bounds and truncation flags; empty in the first call.
    first: the row that the state after question 0 will have. The answer's rows end there.
    Returns the number of questions, or -1 if the answer is not finite.
    """
    if len(answer[0]) == 0:
        _open_root(tree, params, proofs, b)
    for leaf in range(proofs.stored[b], proofs.size[b]):
        row = proofs.row[b, leaf] - first + len(answer[0])
        if not _store(tree, params, proofs, answer, row, b, leaf):
            return -1
    for leaf in range(proofs.stored[b], proofs.size[b]):
        back_up(tree, params, proofs, b, leaf)
    proofs.stored[b] = proofs.size[b]
    count, most = 0, min(most, proofs.simulations - proofs.spent[b])
    if params.gumbel and most and proofs.served[b] == proofs.due[b]:
        plan_round(tree, params, proofs, b)
    while count < most and (
        proofs.served[b] < proofs.due[b] if params.gumbel else tree.closed[b, ROOT] == 0
    ):
        node, edge = _walk(tree, params, proofs, b)
        if edge >= 0:
            new = _add_leaf(tree, proofs, b, node, edge)
            pose(tree, ask, start + count, proofs.row[b, node], b, new)
            proofs.row[b, new] = first + start + count
            count += 1
    proofs.spent[b] += count
    proofs.quota[b] -= count
    return count


@helper
def summarize_tree(
    tree: Tree, params: SearchParams, proofs: Proofs, q: Array, weights: Array, b: int
) -> int:
    """As that of kernels.py, among the edges that are in doubt.

    A prior adds nothing to what is known, so the other edges compete by their worth alone: the
    best of them take all the weight if they are worth as much as that policy, and otherwise none.
    """
    scale, is_game, secured = gumbel_scale(tree, params, b, ROOT), False, -math.inf
    for node in range(1, proofs.size[b]):
        is_game |= tree.gamma[b, node] < 0 and not params.outcomes
        if tree.parent[b, node] == ROOT:
            secured = max(secured, limits(tree, proofs, b, node)[0])
    best, top, most, sure, worth, pace = 0, -math.inf, -1, -1, -math.inf, 0
    for a in range(q.shape[1]):
        child, value, prior = proofs.child[b, a], scale.mixed, tree.untried[ROOT, b, a]
        if child:
            value, prior = q_value(tree, b, child), tree.prior[b, child]
            is_known, its_worth, its_pace = _appraise(tree, proofs, b, a, is_game, secured)
            prior *= not is_known
            is_better = its_worth > worth or (its_worth == worth and its_pace > pace)
            is_equal = sure >= 0 and its_worth == worth and its_pace == pace
            if is_better or (is_equal and tree.noisy_logits[b, a] > tree.noisy_logits[b, sure]):
                sure, worth, pace = a, its_worth, its_pace
        q[b, a], weights[b, a] = value, prior * q_boost(scale, value)
        rank = tree.noisy_logits[b, a] + q_bonus(scale, value)
        level = proofs.level[b, a] if params.gumbel else tree.turns[b, a]
        if prior and (level > most or (level == most and rank > top)):
            best, most, top = a, level, rank
    total, expected = 0.0, 0.0
    for a in range(q.shape[1]):
        if most > 0 and not params.gumbel and weights[b, a]:
            weights[b, a] = tree.turns[b, a]
        total, expected = total + weights[b, a], expected + weights[b, a] * q[b, a]
    proofs.proven[b, q.shape[1]] = is_proven = proofs.low[b, ROOT] >= proofs.high[b, ROOT]
    if sure >= 0 and (is_proven or total == 0 or worth >= expected / total):
        best, total = sure, 0.0
        for a in range(q.shape[1]):
            weights[b, a], child = 0, proofs.child[b, a]
            if child and _appraise(tree, proofs, b, a, is_game, secured)[1:] == (worth, pace):
                weights[b, a] = tree.prior[b, child]
            total += weights[b, a]
    for a in range(q.shape[1]):
        weights[b, a] /= total
    return best


@helper
def _appraise(
    tree: Tree, proofs: Proofs, b: int, a: int, is_game: bool, secured: float
) -> tuple[bool, float, int]:
    """Whether a root's edge is out of doubt, and then its worth and what breaks a tie in that.

    secured: the most that any edge is sure to give.
    """
    child = proofs.child[b, a]
    (lower, upper), q = limits(tree, proofs, b, child), q_value(tree, b, child)
    proofs.proven[b, a] = lower >= upper
    pace = proofs.plies[b, child] * (-1 if lower > 0 else 1 if upper < 0 else 0)
    if lower < secured and upper <= secured:
        return True, -math.inf, 0
    if is_game and lower > 0:
        return True, max(q, _CERTAINTY * lower), pace
    if is_game and upper < 0:
        return True, min(q, _CERTAINTY * upper), pace
    if tree.closed[b, child] or q <= lower:
        return True, q, pace
    return False, -math.inf, 0


@helper
def _open_root(tree: Tree, params: SearchParams, proofs: Proofs, b: int) -> None:
    """Children that were kept from an earlier search take this one's priors."""
    open_node(tree, params, b, ROOT)
    child = tree.first_child[b, ROOT]
    while child:
        a = tree.edge[b, child]
        tree.prior[b, child], tree.untried[ROOT, b, a] = tree.untried[ROOT, b, a], 0
        proofs.child[b, a], tree.turns[b, a] = child, tree.visits[b, child]
        child = tree.next_sibling[b, child]
    if tree.first_child[b, ROOT]:
        revalue(tree, params, proofs, b, ROOT)


@helper
def _store(
    tree: Tree, params: SearchParams, proofs: Proofs, answer: Fields, row: int, b: int, leaf: int
) -> bool:
    _, values, _, discounts, _, bounds, truncated = answer
    finite = store(tree, params, answer[:5], row, b, leaf)
    low, high = (bounds[row, 0], bounds[row, 1]) if discounts[row] else (0.0, 0.0)
    proofs.low[b, leaf], proofs.high[b, leaf] = low, high
    tree.mean[b, leaf] = min(max(values[row], low), high)
    if tree.chance[b, leaf] or tree.chance[b, tree.parent[b, leaf]]:  # `expectation` starts from it
        tree.value[b, leaf] = tree.mean[b, leaf]
    tree.closed[b, leaf] = low >= high or truncated[row] != 0
    return finite and low <= high


@helper
def _walk(tree: Tree, params: SearchParams, proofs: Proofs, b: int) -> tuple[int, int]:
    """Go down through nodes that are not closed. Returns a node and its untried edge.

    The edge is -1 if the walk meets a leaf that is not yet answered for. Its turn is then given up.
    """
    node, untried_q = ROOT, 0.0
    while True:
        child, edge = 0, 0
        if params.gumbel and node == ROOT:
            edge = proofs.queue[b, proofs.served[b] % proofs.queued[b]]
            child = proofs.child[b, edge]
            proofs.served[b] += 1
        elif tree.chance[b, node]:
            child, edge = chance_step(tree, params, b, node)
        elif node != ROOT and tree.first_child[b, node] == 0:
            edge = open_node(tree, params, b, node)
        elif params.gumbel:
            child, edge = gumbel_step(tree, params, b, node)
        else:
            child, edge, untried_q = puct_step(tree, params, b, node, untried_q)
        if child == 0:
            return node, edge
        if child >= proofs.stored[b]:
            return node, -1
        node = child


@helper
def _add_leaf(tree: Tree, proofs: Proofs, b: int, node: int, edge: int) -> int:
    """Its visit counts at once, so that the next walks part from this one where they would later.

    Until it is answered for, its Q is its parent's mean.
    """
    new: int = proofs.size[b]
    attach(tree, b, node, edge, new)
    proofs.size[b], tree.reward[b, new] = new + 1, tree.mean[b, node]
    below = new
    while tree.parent[b, below] != ROOT:
        tree.visits[b, below] += 1
        below = tree.parent[b, below]
    tree.visits[b, below] += 1
    tree.visits[b, ROOT] += 1
    tree.turns[b, tree.edge[b, below]] += 1
    proofs.child[b, tree.edge[b, below]] = below
    return new
