"""Sequential halving for solver.py. Until an edge closes, its phases are those of halving.py."""

from mullzero.base.compiled import helper
from mullzero.search.proofs import Proofs
from mullzero.search.selection import ROOT, gumbel_scale, q_bonus, q_value
from mullzero.search.tree import SearchParams, Tree

_VISITS_FOR_A_TURN = 6


@helper
def plan_round(tree: Tree, params: SearchParams, proofs: Proofs, b: int) -> None:
    """Queue a phase's edges again. Those that have closed leave their share to the others.

    In larger subtrees each gets several turns, which saves calls of the model and changes little.
    """
    count = 0
    for i in range(proofs.queued[b] if proofs.quota[b] > 0 else 0):
        if _is_open(tree, proofs, b, proofs.queue[b, i]):
            proofs.queue[b, count] = proofs.queue[b, i]
            count += 1
    if count == 0:
        count = _begin_phase(tree, params, proofs, b)
    turns = min(proofs.most_turns, (proofs.quota[b] + count - 1) // max(count, 1))
    for i in range(count):
        turns = min(turns, 1 + tree.turns[b, proofs.queue[b, i]] // _VISITS_FOR_A_TURN)
    proofs.queued[b], proofs.due[b], proofs.served[b] = count, count * turns, 0


@helper
def _begin_phase(tree: Tree, params: SearchParams, proofs: Proofs, b: int) -> int:
    """Queue the best-ranked of the edges that lasted longest, and return their number."""
    scale, width, count = gumbel_scale(tree, params, b, ROOT), len(tree.rank[b]), 0
    for a in range(width):
        child = proofs.child[b, a]
        q = q_value(tree, b, child) if child else scale.mixed
        tree.rank[b, a] = tree.noisy_logits[b, a] + q_bonus(scale, q)
        count += 1 if _is_open(tree, proofs, b, a) else 0
    if count == 0:
        return 0
    if proofs.phase[b] == 0:
        proofs.compared[b] = min(count, proofs.candidates)
    compared, phases = proofs.compared[b], 1
    while 1 << phases < compared:
        phases += 1
    count = min(count, compared, max(2, compared >> min(proofs.phase[b], phases)))
    proofs.quota[b] = max(1, proofs.simulations // (phases * count)) * count
    proofs.phase[b] += 1
    count = min(count, proofs.simulations - proofs.spent[b])
    level, rank = proofs.level[b], tree.rank[b]
    for i in range(count):
        best = -1
        for a in range(width):
            if level[a] == proofs.phase[b] or not _is_open(tree, proofs, b, a):
                continue
            if (
                best < 0
                or level[a] > level[best]
                or (level[a] == level[best] and rank[a] > rank[best])
            ):
                best = a
        proofs.queue[b, i], level[best] = best, proofs.phase[b]
    return count


@helper
def _is_open(tree: Tree, proofs: Proofs, b: int, a: int) -> bool:
    """A proven root still tries each edge once, unless it wins at once, in case one does."""
    child = proofs.child[b, a]
    if child:
        return not tree.closed[b, child]
    is_over = tree.closed[b, ROOT] != 0 and proofs.plies[b, ROOT] == 1
    return bool(tree.untried[ROOT, b, a] > 0) and not is_over
