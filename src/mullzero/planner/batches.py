"""Splits work for a network into batches of few sizes.

oneDNN compiles and keeps a kernel for every size of batch, and a GPU records a graph.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from mullzero.data.records import Array


def mini_batches(
    count: int, limit: int, needs_padding: Callable[[int], bool], *, coarsely: bool
) -> Iterator[tuple[slice, slice | Array]]:
    """The rows of each, and the same with the last repeated up to one of those sizes."""
    for start in range(0, count, limit):
        rows = slice(start, min(start + limit, count))
        size = min(_round_up(rows.stop - start, coarsely=coarsely), limit)
        if size == rows.stop - start or not needs_padding(rows.stop - start):
            yield rows, rows
        else:
            yield rows, np.minimum(start + np.arange(size), rows.stop - 1)


def _round_up(count: int, *, coarsely: bool) -> int:
    """To one of four sizes an octave. Coarsely: to a power of two, or a multiple of 256."""
    power = 1 << (count - 1).bit_length()
    step = min(256, max(8, power)) if coarsely else max(1, power // 8)
    return math.ceil(count / step) * step
