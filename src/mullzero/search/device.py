"""The search with its trees on a GPU: one upload, one replay of a graph, and one download."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mullzero.data.records import Array
from mullzero.search.draws import Draws
from mullzero.search.graph import POOLED_STREAMS, CheckedGraph, Tensors
from mullzero.search.growth import grow
from mullzero.search.halving import make_schedule
from mullzero.search.kernels import Fields
from mullzero.search.model import Model, Prediction, exact_parts, moves, not_finite
from mullzero.search.options import Options
from mullzero.search.packing import Layout, pack, unpack, upload
from mullzero.search.proofs import init_proofs
from mullzero.search.result import SearchResult, Summary, read_summary, tabulate
from mullzero.search.roots import prepare_roots
from mullzero.search.tree import SearchParams, Tree, init_tree, make_params


class Kernels(NamedTuple):
    """Those of kernels.py or solver.py, for tensors. They first take flags of the trees to grow."""

    advance: Callable[..., None]
    """Clears the flag of a tree whose answer is not finite."""
    summarize: Callable[..., None]


@dataclass(unsafe_hash=True)
class WholeSearch:
    """From the roots to the result, as a function of tensors. Equal ones can share a recording."""

    model: Model = field(compare=False)
    model_identity: Hashable
    options: Options
    calls: tuple[range, ...]
    kernels: Kernels
    uploaded: Layout
    packed: Layout = field(default=(), compare=False)  # of its first output, once it has run

    def __call__(self, inputs: Tensors) -> Tensors:
        """Takes the upload and the root. Returns the packed summary, and the table of nodes."""
        flat, *parts = inputs
        value, policy = (_as_float32(part, flat.device) for part in parts[:2])
        # The trees overwrite only float32 draws, which are copies: a replay needs `flat` intact.
        choices, row, due, rerank, *drawn = unpack(flat, self.uploaded)
        draws, finite = Draws(*drawn), value.isfinite() & policy.isfinite().all(1)
        if self.options.outcomes:
            finite &= ~parts.pop().any(1)
        roots = prepare_roots(value, policy, self.options, draws)
        params = make_params(self.options, roots)
        tree = init_tree(roots, params, choices)
        proofs = init_proofs(tree, self.options, parts.pop()) if self.options.exact else None
        schedule = (row, due, rerank) if proofs is None else tuple(proofs)
        trees = _DeviceTrees(tree, params, schedule, finite, self.kernels, self.options.exact)
        root = Prediction(state=tuple(parts[2:]), value=value, policy=policy, reward=value)
        grow(trees, self.calls, self.model, root, params.outcomes)
        summary = read_summary(tree, params, draws.final, trees.summarize, proofs)
        packed, self.packed = pack((finite, *(part for part in summary if part is not None)))
        lines = tree if proofs is None else proofs.for_lines(tree)
        return packed, torch.as_tensor(tabulate(lines, slice(None)))

    def download(self, outputs: Tensors, batch: int) -> SearchResult:
        """The result for the first `batch` roots."""
        packed, nodes = outputs
        finite, *summary = (array[:batch] for array in unpack(packed.cpu().numpy(), self.packed))
        if not finite.all():
            raise not_finite(int(finite.argmin()))
        return Summary(*summary).result(nodes[:batch])


class _DeviceTrees:
    def __init__(
        self,
        tree: Tree,
        params: SearchParams,
        schedule: Fields,
        finite: Tensor,
        kernels: Kernels,
        exact: bool,
    ) -> None:
        self._fixed, self._finite = (tuple(tree), tuple(params), schedule), finite
        self._batch, _, self._dimensions = tree.action.shape
        self._kernels, self._size, self._exact = kernels, -1, exact
        self._outcomes = params.outcomes
        nothing = torch.zeros(0, dtype=torch.float32, device=finite.device)
        self._no_answer: Tensors = nothing, nothing, nothing.view(0, 0), nothing, nothing.view(0, 0)
        if exact:
            self._no_answer += nothing.view(0, 2), nothing

    def ask(self, answer: Prediction | None, new: range) -> tuple[Tensor, Tensors]:
        arrays = self._no_answer if answer is None else self._as_answer(answer)
        if self._size != len(new):
            self._size, count = len(new), len(new) * self._batch
            # Zeros, so that the rows of a tree that has stopped asking are within bounds.
            rows, edges = self._finite.new_zeros((2, count), dtype=torch.int64)
            actions = self._finite.new_zeros((count, self._dimensions), dtype=torch.float32)
            self._question = rows, edges, actions, actions.new_zeros(count)
            self._ones = actions.new_ones(count)
            self._no_chance = actions.new_zeros((count, self._outcomes))
        self._kernels.advance(self._finite, *self._fixed, arrays, self._question, new.start)
        return self._question[0], moves(self._question, self._outcomes, self._finite.device)

    def summarize(self, *arguments: Any) -> None:
        self._kernels.summarize(self._finite, *arguments)

    def _as_answer(self, answer: Prediction) -> Tensors:
        discount = self._ones if answer.discount is None else answer.discount
        outcomes = self._no_chance if answer.outcomes is None else answer.outcomes
        parts = answer.reward, answer.value, answer.legal_policy(), discount, outcomes
        more = exact_parts(answer) if self._exact else ()
        return tuple(_as_float32(part, self._finite.device) for part in (*parts, *more))


def _as_float32(output: Tensor, device: torch.device) -> Tensor:
    """A model's output in the one form that the kernels are compiled for. Usually not a copy."""
    return output.to(device, torch.float32).contiguous()


def search_on_device(
    model: Model, root: Prediction, options: Options, draws: Draws, kernels: Kernels
) -> SearchResult | None:
    """None if the model has proved impossible to record."""
    with torch.no_grad():
        whole, inputs = stage(model, root, options, draws, kernels)
        layout = tuple((t.shape, t.stride(), t.dtype, t.device) for t in inputs)
        autocast = torch.is_autocast_enabled("cuda") and torch.get_autocast_dtype("cuda")
        whole, graph = _graph(whole, layout, autocast, torch.is_inference_mode_enabled())
        outputs = graph(inputs)
    return None if outputs is None else whole.download(outputs, len(root.value))


def stage(
    model: Model, root: Prediction, options: Options, draws: Draws, kernels: Kernels
) -> tuple[WholeSearch, Tensors]:
    """The search, and its inputs on the root's device."""
    config, parts = options.config, (root.value, root.policy, *root.state)
    if options.exact:
        parts += exact_parts(root)[:1]
    if root.outcomes is not None:
        parts += (root.outcomes,)
    if (rows := _padding(len(root.value))) is not None:
        draws = Draws(*(None if array is None else array[rows] for array in draws))
        index = torch.arange(len(rows), device=root.value.device).clamp(max=len(root.value) - 1)
        parts = tuple(part[index] for part in parts)
    width = config.candidates if options.continuous else root.policy.shape[1]
    legal = width if draws.counts is None else draws.counts
    row, due, rerank, calls = make_schedule(config, len(parts[0]), legal)
    # Each mix of legal counts has its own rounds, too many to record, and proofs change rounds.
    if len(due) > 1 or options.exact:
        calls = tuple(range(node, node + 1) for node in range(1, calls[-1].stop))
        largest = min(width, config.candidates), config.simulations
        due, rerank = np.resize(due, largest), np.resize(rerank, largest)
    choices = np.array(options.choices, np.int64)
    flat, layout = upload((choices, row, due, rerank, *draws), root.value.device)
    # A bound method is a new object each time it is looked up.
    identity = id(getattr(model, "__self__", model)), getattr(model, "__func__", None)
    return WholeSearch(model, identity, options, calls, kernels, layout), (flat, *parts)


def _padding(batch: int) -> Array | None:
    """Repeat the last root up to 2ⁿ, 1.5 * 2ⁿ or a multiple of 256, so that few recordings serve.

    The sizes to which a planner has padded are among these.
    """
    step = min(256, 1 << max(0, batch.bit_length() - 2))
    return np.minimum(np.arange(batch + -batch % step), batch - 1) if batch % step else None


@lru_cache(maxsize=POOLED_STREAMS - 8)  # the rest are for a learner in the same process
def _graph(whole: WholeSearch, *_conditions: Hashable) -> tuple[WholeSearch, CheckedGraph]:
    """The cache keeps the model alive, so no other can take on its identity."""
    return whole, CheckedGraph(whole)
