"""B search trees as arrays, and the rules by which they grow.

    N nodes: 0 is the root, and simulation n adds node n
    W edges of a node    P edges of the root    D dimensions of an action; 0 if discrete

Both are named tuples, which compiled kernels can read.
"""

from typing import NamedTuple

import numpy as np

from mullzero.config.search import SearchConfig
from mullzero.records import Array
from mullzero.search.halving import halving_schedule
from mullzero.search.roots import Roots

PRIOR_FLOOR = 1e-37  # so that a prior of 0 can mean "no such action"


class Rules(NamedTuple):
    gumbel: bool  # or else pUCT
    tree_wide: bool  # Q is scaled by its range in the tree, or else at each node
    inner_width: int  # edges of a node below the root
    discount: float
    q_range_floor: float
    c_visit: float
    c_scale: float
    puct_c_init: float
    puct_c_base: float


class Tree(NamedTuple):
    parent: Array  # [B, N]
    edge: Array  # [B, N] by which of its parent's edges the node is reached
    reward: Array  # [B, N] earned on that edge
    value: Array  # [B, N] as the model predicted it
    mean: Array  # [B, N] of that value and of every return backed up through the node
    visits: Array  # [B, N] the terms in that mean
    child: Array  # [B, N, W] 0 where the edge is untried
    prior: Array  # [B, N, W] logits until a simulation passes through, as most never need more
    bounds: Array  # [B, 2] the lowest and highest Q of the tree

    noisy_logits: Array  # [B, P] the root's logits plus Gumbel noise
    rank: Array  # [B, P] those plus the Q bonus, as of the last ranking
    due: Array  # [B, N-1] the halving schedule
    rerank: Array  # [B, N-1]

    candidates: Array  # [B, P, D]
    gaussian: Array  # [B, N, 2D] the node's policy
    action: Array  # [B, N, D] that leads to the node; until then, the normal draw that will pick it


def make_rules(config: SearchConfig, roots: Roots, discount: float) -> Rules:
    _, width, dimensions = roots.candidates.shape
    return Rules(
        gumbel=config.algorithm == "gumbel",
        tree_wide=config.q_normalization == "tree",
        inner_width=config.inner_candidates if dimensions else width,
        discount=float(discount),
        q_range_floor=config.q_range_floor,
        c_visit=config.c_visit,
        c_scale=config.c_scale,
        puct_c_init=config.puct_c_init,
        puct_c_base=config.puct_c_base,
    )


def plant(config: SearchConfig, roots: Roots, rules: Rules) -> Tree:
    """Trees that hold only their roots."""
    batch, width, dimensions = roots.candidates.shape
    nodes = (batch, 1 + config.simulations)
    edges = (*nodes, max(width, rules.inner_width))
    most = min(config.candidates, width)
    row = np.minimum((roots.logits > -np.inf).sum(1), most) - 1
    due, rerank = halving_schedule(most, config.simulations, not rules.tree_wide)
    noisy_logits = np.add(roots.logits, roots.gumbel, order="C")
    tree = Tree(
        parent=np.zeros(nodes, np.uint32),
        edge=np.zeros(nodes, np.uint32),
        reward=np.zeros(nodes, np.float32),
        value=np.zeros(nodes, np.float32),
        mean=np.zeros(nodes, np.float64),
        visits=np.ones(nodes, np.int32),
        child=np.zeros(edges, np.uint32),
        prior=np.zeros(edges, np.float32),
        bounds=np.empty((batch, 2), np.float64),
        noisy_logits=noisy_logits,
        rank=noisy_logits.copy(),
        due=due[row],
        rerank=rerank[row],
        candidates=np.ascontiguousarray(roots.candidates),
        gaussian=np.zeros((*nodes, 2 * dimensions), np.float32),
        action=roots.draws,
    )
    tree.value[:, 0] = tree.mean[:, 0] = roots.value
    tree.prior[:, 0, :width] = roots.logits
    tree.bounds[:] = np.inf, -np.inf
    return tree
