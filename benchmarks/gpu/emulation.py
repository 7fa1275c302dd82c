"""Sends searches on a CPU down a GPU's path, with the CPU's kernels and no graph."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import numpy as np
from torch import Tensor

from mullzero.search import device, kernels, run


def as_arrays(argument: Any) -> Any:
    """Views of tensors, of the types that CUDA's kernels get."""
    if isinstance(argument, tuple):
        return tuple(map(as_arrays, argument))
    if not isinstance(argument, Tensor):
        return argument
    assert argument.is_contiguous()
    array = argument.numpy()
    return array.view(np.uint32) if array.dtype == np.int32 else array


def _advance(finite: Tensor, *arguments: Any) -> None:
    if finite.all() and (failed := kernels.advance(*as_arrays(arguments))) >= 0:
        finite[failed] = False


def _summarize(finite: Tensor, *arguments: Any) -> None:
    if finite.all():
        kernels.summarize(*as_arrays(arguments))


KERNELS = device.Kernels(_advance, _summarize)


@contextmanager
def as_on_a_gpu() -> Iterator[None]:
    device._graph.cache_clear()
    with (
        patch.object(run, "_is_on_one_gpu", lambda root: len(root.value) > 0),
        patch.object(run, "trusted_kernels", lambda _, exact: None if exact else KERNELS),
        patch.object(device, "CheckedGraph", lambda function: function),
    ):
        yield
