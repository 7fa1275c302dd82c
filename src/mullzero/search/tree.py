"""B search trees as arrays, and the parameters by which they grow.

N nodes: 0 is the root, and simulation n adds node n
W edges of a node    P edges of the root    D dimensions of an action; 0 if discrete

The edges of a chance node are its outcomes, and their priors are probabilities.
"""

from typing import NamedTuple

import numpy as np

from mullzero.data.records import Array
from mullzero.search.arrays import library
from mullzero.search.options import Options
from mullzero.search.roots import Roots

PRIOR_FLOOR = 1e-30  # so that a prior of 0 can mean "no such action"


class SearchParams(NamedTuple):
    gumbel: bool  # or else pUCT
    tree_wide: bool  # Q is scaled by its range in the tree, or else at each node
    inner_width: int  # edges of a node below the root
    outcomes: int  # edges of a chance node
    sampled: bool  # whether those are only samples
    discount: float
    trust: float
    q_range_floor: float
    c_visit: float
    c_scale: float
    puct_c_init: float
    puct_c_base: float


class Tree(NamedTuple):
    """A node lists only the children it has, which are far fewer than its edges."""

    parent: Array  # [B, N]
    first_child: Array  # [B, N] the node's newest child, or 0
    next_sibling: Array  # [B, N] the sibling added before the node, or 0
    edge: Array  # [B, N] by which of its parent's edges the node is reached
    visits: Array  # [B, N] of that edge; at the root, 1 + the simulations
    closed: Array  # [B, N] whether simulations have no more to learn there; see solver.py
    chance: Array  # [B, N] whether chance moves there
    prior: Array  # [B, N] of that edge
    reward: Array  # [B, N] earned on that edge
    discount: Array  # [B, N] the model's, on that edge
    gamma: Array  # [B, N] that times the search's, which an edge to a chance node is spared
    value: Array  # [B, N] as the model predicted it
    mean: Array  # [B, N] of that value and of every return backed up; at a chance node, expected
    untried: Array  # [N, B, W] logits until the node has a child; then priors, 0 once tried
    bounds: Array  # [B, 2] the lowest and highest Q of the tree

    noisy_logits: Array  # [B, P] the root's logits plus Gumbel noise
    order: Array  # [B, P] the root's edges, from the highest of those down
    rank: Array  # [B, P] noisy logits plus the Q bonus, as of the last ranking
    turns: Array  # [B, P] the simulations sent down each root edge, finished or not

    candidates: Array  # [B, P, D]
    choices: Array  # the sizes of the one-hots in which an action ends
    gaussian: Array  # [N, B, 2D] the node's policy
    action: Array  # [B, N, D] that leads to the node; until then, the noise that will pick it


def make_params(options: Options, roots: Roots) -> SearchParams:
    config, (_, width, dimensions) = options.config, roots.candidates.shape
    return SearchParams(
        gumbel=config.algorithm == "gumbel",
        tree_wide=config.q_normalization == "tree",
        inner_width=config.inner_candidates if dimensions else width,
        outcomes=options.outcomes,
        sampled=options.sampled,
        discount=options.discount,
        trust=1.0 if options.exact else config.trust,
        q_range_floor=config.q_range_floor,
        c_visit=config.c_visit,
        c_scale=config.c_scale,
        puct_c_init=config.puct_c_init,
        puct_c_base=config.puct_c_base,
    )


def init_tree(roots: Roots, params: SearchParams, choices: Array) -> Tree:
    """Trees that hold only their roots, on the device of those."""
    xp, device = library(roots.value), roots.value.device
    batch, nodes, dimensions = roots.draws.shape
    width, f32, f64 = roots.logits.shape[1], xp.float32, xp.float64
    # An unsigned index needs no check for wrapping round, but torch can do little with one.
    links = xp.zeros((7, batch, nodes), dtype=np.uint32 if xp is np else xp.int32, device=device)
    numbers = xp.zeros((4, batch, nodes), dtype=f32, device=device)
    edges = max(width, params.inner_width, params.outcomes)
    # Sampled actions all have logit 0; a model writes those of discrete ones.
    blank = xp.zeros if dimensions else xp.empty
    tree = Tree(
        parent=links[0],
        first_child=links[1],
        next_sibling=links[2],
        edge=links[3],
        visits=links[4],
        closed=links[5],
        chance=links[6],
        prior=numbers[0],
        reward=numbers[1],
        discount=numbers[2],
        gamma=xp.zeros((batch, nodes), dtype=f64, device=device),
        value=numbers[3],
        mean=xp.zeros((batch, nodes), dtype=f64, device=device),
        untried=blank((nodes, batch, edges), dtype=f32, device=device),
        bounds=xp.empty((batch, 2), dtype=f64, device=device),
        noisy_logits=roots.noisy_logits,
        order=roots.order,
        rank=xp.asarray(roots.noisy_logits, copy=True),
        turns=xp.zeros((batch, width), dtype=xp.int64, device=device),
        candidates=roots.candidates,
        choices=choices,
        gaussian=xp.empty((nodes, batch, 2 * dimensions), dtype=f32, device=device),
        action=roots.draws,
    )
    tree.value[:, 0] = tree.mean[:, 0] = roots.value
    tree.visits[:, 0], tree.gamma[:, 0] = 1, params.discount
    tree.untried[0, :, :width] = roots.logits
    tree.bounds[:, 0], tree.bounds[:, 1] = np.inf, -np.inf
    return tree
