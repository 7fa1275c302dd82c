"""What the solver keeps beside B trees, as arrays in the notation of tree.py."""

from typing import Any, NamedTuple

from mullzero.data.records import Array
from mullzero.search.arrays import library
from mullzero.search.options import Options
from mullzero.search.tree import Tree


class Proofs(NamedTuple):
    """Proofs end simulations early, so each tree has its own size and its own rounds of halving."""

    low: Array  # [B, N] the least that the node is worth to its mover
    high: Array  # [B, N] and the most. Where they meet, it is proven
    plies: Array  # [B, N] the length of the line that secures `low`
    lead: Array  # [B, N] 2 for the child that its parent expects to play, 1 for the others
    row: Array  # [B, N] of the node's state

    child: Array  # [B, P] the node to which each edge of the root leads, or 0
    level: Array  # [B, P] the last phase of halving that the edge was in, from 1
    queue: Array  # [B, P] the edges of this round
    proven: Array  # [B, P + 1] in the end, whether each edge is, and then the root

    size: Array  # [B] nodes
    stored: Array  # [B] those of them that the model has answered for
    spent: Array  # [B] simulations
    compared: Array  # [B] the edges in the first phase
    phase: Array  # [B] those begun
    quota: Array  # [B] the simulations left in this one
    queued: Array  # [B] the length of `queue`
    due: Array  # [B] the turns of this round, which go round the queue
    served: Array  # [B] those taken

    simulations: int
    candidates: int
    most_turns: int  # of an edge in one round

    def for_lines(self, tree: Tree) -> Tree:
        """A principal line follows the most visits, but a proven move gets no more of them."""
        return tree._replace(visits=self.lead)


def init_proofs(tree: Tree, options: Options, bounds: Any, most_turns: int = 1) -> Proofs:
    """For trees that hold only their roots, whose `bounds` are [B, 2]."""
    xp, device = library(tree.mean), tree.mean.device
    (batch, nodes), width = tree.mean.shape, tree.rank.shape[1]
    low, high = xp.zeros((2, batch, nodes), dtype=xp.float64, device=device)
    plies, lead, row = xp.zeros((3, batch, nodes), dtype=xp.int64, device=device)
    child, level, queue = xp.zeros((3, batch, width), dtype=xp.int64, device=device)
    counters = xp.zeros((9, batch), dtype=xp.int64, device=device)
    low[:, 0], high[:, 0] = bounds[:, 0], bounds[:, 1]
    row[:, 0], counters[:2] = xp.arange(batch, device=device), 1
    return Proofs(
        low=low,
        high=high,
        plies=plies,
        lead=lead,
        row=row,
        child=child,
        level=level,
        queue=queue,
        proven=xp.zeros((batch, width + 1), dtype=xp.bool, device=device),
        size=counters[0],
        stored=counters[1],
        spent=counters[2],
        compared=counters[3],
        phase=counters[4],
        quota=counters[5],
        queued=counters[6],
        due=counters[7],
        served=counters[8],
        simulations=options.config.simulations,
        candidates=options.config.candidates,
        most_turns=most_turns,
    )
