"""The loops of kernels.py and solver.py, compiled for CUDA with a thread for each tree.

They are not cached on disk, as that cache would miss edits in those files.
"""
# mypy: disable-error-code="untyped-decorator"

import warnings
from functools import partial
from typing import Any

import torch
from torch import Tensor

from mullzero.data.records import Array
from mullzero.search import solver
from mullzero.search.cuda_target import cuda
from mullzero.search.device import Kernels
from mullzero.search.kernels import Fields, advance_tree, summarize_tree
from mullzero.search.proofs import Proofs
from mullzero.search.tree import SearchParams, Tree

_TYPES = {
    torch.bool: "|b1",
    torch.int32: "<u4",  # the trees' links
    torch.int64: "<i8",
    torch.float32: "<f4",
    torch.float64: "<f8",
}

# Few trees need few threads. Numba's own switch for this does not last.
warnings.filterwarnings("ignore", ".*Grid size .* low occupancy")


@cuda.jit
def advance(
    finite: Array,
    trees: Fields,
    settings: Fields,
    schedule: Fields,
    answer: Fields,
    ask: Fields,
    first: int,
) -> None:
    b = cuda.grid(1)
    if b < len(finite) and finite[b]:
        finite[b] = advance_tree(
            Tree(*trees), SearchParams(*settings), schedule, answer, ask, first, b
        )


@cuda.jit
def summarize(
    finite: Array, trees: Fields, settings: Fields, q: Array, weights: Array, chosen: Array
) -> None:
    b = cuda.grid(1)
    if b < len(finite) and finite[b]:
        chosen[b] = summarize_tree(Tree(*trees), SearchParams(*settings), q, weights, b)


@cuda.jit
def advance_exact(
    finite: Array,
    trees: Fields,
    settings: Fields,
    solved: Fields,
    answer: Fields,
    ask: Fields,
    first: int,
) -> None:
    """One simulation of each tree. One that has finished leaves its last question standing."""
    b = cuda.grid(1)
    if b < len(finite) and finite[b]:
        tree, params, proofs = Tree(*trees), SearchParams(*settings), Proofs(*solved)
        row = first * len(finite)
        finite[b] = solver.advance_tree(tree, params, proofs, answer, ask, row, b, 1, b) >= 0


@cuda.jit
def summarize_exact(
    finite: Array,
    trees: Fields,
    settings: Fields,
    solved: Fields,
    q: Array,
    weights: Array,
    chosen: Array,
) -> None:
    b = cuda.grid(1)
    if b < len(finite) and finite[b]:
        tree, params, proofs = Tree(*trees), SearchParams(*settings), Proofs(*solved)
        chosen[b] = solver.summarize_tree(tree, params, proofs, q, weights, b)


def launch(kernel: Any, finite: Tensor, trees: Fields, *arguments: Any) -> None:
    """On torch's current stream, so that it is ordered with the model and recorded with it."""
    batch, nodes = trees[0].shape
    # The threads of a block wait for each other where their walks part. So deep trees, while
    # there is room for them all, are better off in pairs.
    threads = 2 if batch <= 2048 and nodes > 50 else 32
    with torch.cuda.device(finite.device):
        stream = cuda.external_stream(torch.cuda.current_stream().cuda_stream)
        kernel[-(-batch // threads), threads, stream](*_view((finite, trees, *arguments)))


def _view(argument: Any) -> Any:
    """Tensors as Numba's arrays. It would wait for the stream of one that it converted itself."""
    if isinstance(argument, tuple):
        return tuple(map(_view, argument))
    if not isinstance(argument, Tensor):
        return argument
    assert argument.is_contiguous()
    interface = {
        "shape": tuple(argument.shape),
        "typestr": _TYPES[argument.dtype],
        "data": (argument.data_ptr(), False),
        "version": 2,
    }
    return cuda.from_cuda_array_interface(interface, owner=argument, sync=False)


KERNELS = Kernels(partial(launch, advance), partial(launch, summarize))
EXACT_KERNELS = Kernels(partial(launch, advance_exact), partial(launch, summarize_exact))
