"""Pictures [C, H, W] at another size, or in grey."""

from functools import cache

import numpy as np
from PIL import Image

from mullzero.data.records import Array

_LUMINANCE = np.array([0.299, 0.587, 0.114], np.float32)


def fit(planes: Array, shape: tuple[int, ...], *, by_area: bool) -> Array:
    """A fresh copy, turned to grey and resized as far as `shape` asks for it.

    Unless `by_area`, each pixel counts wholly towards the one that holds its centre.
    """
    channels, height, width = shape
    if channels < len(planes):
        planes = _grey(planes)[None]
    if planes.shape == shape:
        return planes.copy()
    if not by_area:
        size, box = (width, height), Image.Resampling.BOX
        return np.stack([np.asarray(Image.fromarray(plane).resize(size, box)) for plane in planes])
    # Each pass runs along the slowest axis in memory, and so on long rows.
    columns = _resample(planes.transpose(1, 2, 0), height).transpose(1, 2, 0)
    resized = _resample(np.ascontiguousarray(columns), width).transpose(1, 2, 0)
    return (np.rint(resized) if planes.dtype == np.uint8 else resized).astype(planes.dtype, "C")


def _grey(planes: Array) -> Array:
    if planes.dtype == np.uint8:
        return np.asarray(Image.fromarray(planes.transpose(1, 2, 0)).convert("L"))
    return np.asarray(np.einsum("c,chw->hw", _LUMINANCE, planes))


def _resample(rows: Array, count: int) -> Array:
    """Along the first of three axes."""
    sources, shares = _overlaps(len(rows), count, np.promote_types(rows.dtype, np.float32).name)
    return np.asarray(np.einsum("ok,okab->oab", shares, rows[sources].astype(shares.dtype)))


@cache
def _overlaps(size: int, count: int, dtype: str) -> tuple[Array, Array]:
    """For each of `count` new pixels, the old ones under it and their shares of its area."""
    # In units that make every edge a whole number: an old pixel is `count` wide, a new one `size`.
    starts = np.arange(count)[:, None] * size
    first, last = starts // count, (starts + size - 1) // count
    sources = first + np.arange((last - first).max() + 1)
    covered = np.minimum((sources + 1) * count, starts + size) - np.maximum(sources * count, starts)
    return sources.clip(max=size - 1), (covered.clip(min=0) / size).astype(dtype)
