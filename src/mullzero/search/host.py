"""The search with its trees in the CPU's memory. The model and its states may be on any device."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from mullzero.data.records import Array
from mullzero.search.arrays import all_true
from mullzero.search.draws import Draws
from mullzero.search.growth import grow
from mullzero.search.halving import Schedule, make_schedule
from mullzero.search.kernels import advance, summarize
from mullzero.search.loop import grow_compiled
from mullzero.search.model import (
    ArrayRoot,
    CompiledModel,
    Model,
    Prediction,
    as_answer,
    as_array,
    blank_answer,
    blank_question,
    moves,
    not_finite,
)
from mullzero.search.options import Options
from mullzero.search.result import SearchResult, read_summary
from mullzero.search.roots import prepare_roots
from mullzero.search.solving import solve_on_host
from mullzero.search.subtree import Subtree
from mullzero.search.tree import SearchParams, Tree, init_tree, make_params

_NO_ANSWER = blank_answer(0, 0)


def search_on_host(
    model: Model | CompiledModel,
    root: Prediction | ArrayRoot,
    options: Options,
    draws: Draws,
    subtrees: Sequence[Subtree | None] = (),
) -> SearchResult:
    value, policy = as_array(root.value), as_array(root.policy)
    _check_finite(value, policy)
    if isinstance(root, Prediction) and root.outcomes is not None:
        _check_decides(as_array(root.outcomes))
    roots = prepare_roots(value, policy, options, draws)
    params = make_params(options, roots)
    if options.exact and len(value) > 0:
        assert isinstance(root, Prediction)
        assert not isinstance(model, CompiledModel)
        with torch.no_grad():
            return solve_on_host(model, root, roots, params, options, draws.final, subtrees)
    tree = init_tree(roots, params, np.array(options.choices, np.int64))
    if options.config.simulations > 0 and len(value) > 0:
        legal = roots.logits.shape[1] if draws.counts is None else draws.counts
        schedule = make_schedule(options.config, len(value), legal)
        if isinstance(model, CompiledModel):
            assert isinstance(root, ArrayRoot)
            grow_compiled(tree, params, schedule, model, root)
        else:
            assert isinstance(root, Prediction)
            trees = _HostTrees(tree, params, schedule, root.value.device)
            with torch.no_grad():
                grow(trees, schedule.calls, model, root, options.outcomes)
    return read_summary(tree, params, draws.final, summarize).result(tree)


class _HostTrees:
    def __init__(
        self, tree: Tree, params: SearchParams, schedule: Schedule, device: torch.device
    ) -> None:
        """device: where the model takes its actions."""
        self._fixed = tuple(tree), tuple(params), schedule[:3]
        self._batch, _, self._dimensions = tree.action.shape
        self._device, self._size, self._outcomes = device, -1, params.outcomes
        self._moves_are_views = device.type == "cpu" and not params.outcomes

    def ask(self, answer: Prediction | None, new: range) -> tuple[Tensor, tuple[Tensor, ...]]:
        if self._size != len(new):
            self._size = len(new)
            self._question = blank_question(len(new) * self._batch, self._dimensions)
            self._rows = torch.from_numpy(self._question[0])
            self._moves: tuple[Tensor, ...] = ()
        arrays = _NO_ANSWER if answer is None else as_answer(answer, self._outcomes)
        if (failed := advance(*self._fixed, arrays, self._question, new.start)) >= 0:
            raise not_finite(failed)
        if new and not (self._moves and self._moves_are_views):
            self._moves = moves(self._question, self._outcomes, self._device)
        return self._rows, self._moves


def _check_decides(outcomes: Array) -> None:
    if outcomes.any():
        root = outcomes.any(1).argmax()
        raise ValueError(
            f"Root {root} has outcomes other than 0, but a search starts at a decision."
        )


def _check_finite(value: Array, policy: Array) -> None:
    if not (all_true(np.isfinite(value)) and all_true(np.isfinite(policy))):
        raise not_finite(int((np.isfinite(value) & np.isfinite(policy).all(1)).argmin()))
