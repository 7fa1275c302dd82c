"""B search trees as arrays, and the rules by which they grow.

    N nodes: 0 is the root, and simulation n adds node n
    W edges of a node    P edges of the root    D dimensions of an action; 0 if discrete

The kernels read both by position, and their cache misses edits here: after changing a field,
touch kernels.py.
"""

from typing import NamedTuple

import numpy as np

from mullzero.config.search import SearchConfig
from mullzero.data.records import Array
from mullzero.search.roots import Roots

PRIOR_FLOOR = 1e-30  # so that a prior of 0 can mean "no such action"
_NO_BOUNDS = np.array([np.inf, -np.inf])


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
    """A node lists only the children it has, which are far fewer than its edges."""

    parent: Array  # [B, N]
    youngest: Array  # [B, N] the node's newest child, or 0
    elder: Array  # [B, N] the sibling added before the node, or 0
    edge: Array  # [B, N] by which of its parent's edges the node is reached
    visits: Array  # [B, N] of that edge; at the root, 1 + the simulations
    prior: Array  # [B, N] of that edge
    reward: Array  # [B, N] earned on that edge
    discount: Array  # [B, N] the model's, on that edge
    value: Array  # [B, N] as the model predicted it
    mean: Array  # [B, N] of that value and of every return backed up through the node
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


def plant(roots: Roots, rules: Rules, choices: tuple[int, ...]) -> Tree:
    """Trees that hold only their roots."""
    batch, nodes, dimensions = roots.draws.shape
    width = roots.logits.shape[1]
    links, numbers = np.zeros((5, batch, nodes), np.uint32), np.zeros((3, batch, nodes), np.float32)
    # Sampled actions all have logit 0; a model writes those of discrete ones.
    blank = np.zeros if dimensions else np.empty
    tree = Tree(
        parent=links[0],
        youngest=links[1],
        elder=links[2],
        edge=links[3],
        visits=links[4],
        prior=numbers[0],
        reward=numbers[1],
        discount=np.ones((batch, nodes), np.float32),
        value=numbers[2],
        mean=np.empty((batch, nodes)),
        untried=blank((nodes, batch, max(width, rules.inner_width)), np.float32),
        bounds=np.empty((batch, 2)),
        noisy_logits=roots.noisy_logits,
        order=roots.order,
        rank=roots.noisy_logits.copy(),
        turns=np.zeros((batch, width), np.int64),
        candidates=roots.candidates,
        choices=np.array(choices, np.int64),
        gaussian=np.empty((nodes, batch, 2 * dimensions), np.float32),
        action=roots.draws,
    )
    tree.value[:, 0] = tree.mean[:, 0] = roots.value
    tree.visits[:, 0] = 1
    tree.untried[0, :, :width] = roots.logits
    tree.bounds[:] = _NO_BOUNDS
    return tree
