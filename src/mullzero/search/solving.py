"""The search of an exact model, with its trees on the host.

Each call of the model gets a round of every tree that is still growing. No tree waits for
another's rounds, so none depends on what it is searched with.
"""

from collections.abc import Sequence

import numpy as np
import torch

from mullzero.data.records import Array
from mullzero.search import solver
from mullzero.search.model import (
    Model,
    Prediction,
    as_answer,
    as_array,
    blank_answer,
    blank_question,
    check_shapes,
    exact_parts,
    moves,
    not_finite,
    shapes_after,
)
from mullzero.search.options import Options
from mullzero.search.proofs import init_proofs
from mullzero.search.result import SearchResult, read_summary
from mullzero.search.roots import Roots
from mullzero.search.states import StatePool
from mullzero.search.subtree import Grown, Subtree
from mullzero.search.tree import SearchParams, init_tree

_MOST_TURNS = 8
_NO_ANSWER = *blank_answer(0, 0), np.empty((0, 2), np.float32), np.empty(0, np.float32)


def solve_on_host(
    model: Model,
    root: Prediction,
    roots: Roots,
    params: SearchParams,
    options: Options,
    final_noise: Array | None,
    subtrees: Sequence[Subtree | None],
) -> SearchResult:
    in_rounds = options.config.batch_rounds and params.gumbel and not params.tree_wide
    turns = _MOST_TURNS if in_rounds else 1
    most = options.config.candidates * turns if in_rounds else 1
    grown, filled = _plant(root, roots, params, options, subtrees, turns)
    tree, proofs, pool = grown
    batch, _, dimensions = tree.action.shape
    ask = blank_question(most * batch, dimensions)
    fixed, answer = (tuple(tree), tuple(params), tuple(proofs)), _NO_ANSWER
    while count := solver.advance(*fixed, answer, ask, filled, most):
        if count < 0:
            raise not_finite(~count)
        asked = [part[:count] for part in ask]
        state = pool.take(torch.from_numpy(asked[0]))
        said = model(state, *moves(asked, params.outcomes, root.value.device))
        check_shapes(said, shapes_after(root, count), params.outcomes)
        pool.append(said.state)
        bounds, truncated = map(as_array, exact_parts(said))
        answer, filled = (*as_answer(said, params.outcomes), bounds, truncated), filled + count
    summary = read_summary(tree, params, final_noise, solver.summarize, proofs)
    return summary.result(proofs.for_lines(tree), None if dimensions else grown)


def _plant(
    root: Prediction,
    roots: Roots,
    params: SearchParams,
    options: Options,
    subtrees: Sequence[Subtree | None],
    turns: int,
) -> tuple[Grown, int]:
    """The trees before any simulation, and the number of their states."""
    kept = {b: each for b, each in enumerate(subtrees) if each and each.fits(roots.logits[b])}
    batch = filled = len(roots.value)
    nodes = max((len(each.untried) for each in kept.values()), default=1)
    nodes += options.config.simulations
    if kept:
        roots = roots._replace(draws=np.empty((batch, nodes, 0), np.float32))
    tree = init_tree(roots, params, np.array(options.choices, np.int64))
    proofs = init_proofs(tree, options, as_array(exact_parts(root)[0]), turns)
    pool = StatePool(root.state, nodes)
    pool.append(root.state)
    for b, subtree in kept.items():
        subtree.plant(tree, proofs, b, filled)
        pool.append(tuple(part[1:] for part in subtree.state))
        filled += len(subtree.untried) - 1
    return Grown(tree, proofs, pool), filled
