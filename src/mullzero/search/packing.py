"""Arrays end to end in one tensor, since each transfer to or from a GPU has a fixed cost."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mullzero.data.records import Array
from mullzero.search.arrays import library

Layout = tuple[tuple[tuple[int, ...], np.dtype[Any]] | None, ...]
"""The shape and dtype of each array, or None for one that is absent."""


def upload(arrays: Sequence[Array | None], device: torch.device) -> tuple[Tensor, Layout]:
    """As float64, which holds them all exactly. It does not wait for the device."""
    present = [array for array in arrays if array is not None]
    size, is_cuda = sum(array.size for array in present), device.type == "cuda"
    flat = torch.empty(size, dtype=torch.float64, device="cpu", pin_memory=is_cuda)
    np.concatenate(present, axis=None, out=flat.numpy())
    layout = tuple(None if array is None else (array.shape, array.dtype) for array in arrays)
    return flat.to(device, non_blocking=True), layout


def pack(tensors: Sequence[Any]) -> tuple[Tensor, Layout]:
    """For a download. As float32, which holds counts and indices exactly up to 2²⁴."""
    layout = tuple((tuple(t.shape), np.dtype(str(t.dtype).removeprefix("torch."))) for t in tensors)
    return torch.cat([tensor.flatten().float() for tensor in tensors]), layout


def unpack(flat: Any, layout: Layout) -> Iterator[Any]:
    """The arrays or tensors, on the device of `flat`. They may be views of it."""
    xp, stop = library(flat), 0
    for entry in layout:
        if entry is None:
            yield None
        else:
            shape, dtype = entry
            start, stop = stop, stop + math.prod(shape)
            kind = dtype if xp is np else getattr(torch, dtype.name)
            yield xp.asarray(flat[start:stop].reshape(shape), dtype=kind)
