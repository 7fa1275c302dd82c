"""A grid's `Pairs` from its lit cells alone, which on a CPU is faster than by matrix products."""

from typing import NamedTuple

import numpy as np

from mullzero.base.compiled import helper, kernel
from mullzero.data.records import Array

_GRIDS_PROBED = 4


class Scratch(NamedTuple):
    found: Array  # the features that a grid lit
    starts: Array  # for each cell, how many lights come before it
    places: Array  # the row, column and plane of each light
    lights: Array


def suit_the_kernels(grids: Array) -> bool:
    """They are faster up to one lit plane for each cell, and safe only if no cell is negative."""
    probed = grids[:_GRIDS_PROBED]
    return bool(np.count_nonzero(probed) <= probed[:, 0].size and grids.min(initial=0) >= 0)


@kernel
def pairs_of(grids: Array, reach: int, size: int) -> Array:
    features, scratch = np.zeros((len(grids), size), np.float32), _scratch(grids, size)
    for n in range(len(grids)):
        total = _add_up(grids[n], reach, features[n], scratch)
        for feature in scratch.found[:total]:
            features[n, feature] = min(features[n, feature], np.float32(1))
    return features


@kernel
def weighed_pairs_of(grids: Array, reach: int, rows: Array, bias: Array) -> Array:
    """With the linear layer that follows: `rows` [features, outputs] is its weight, transposed."""
    outputs = np.empty((len(grids), len(bias)), np.float32)
    features, scratch = np.zeros(len(rows), np.float32), _scratch(grids, len(rows))
    for n in range(len(grids)):
        total = _add_up(grids[n], reach, features, scratch)
        _weigh_and_clear(features, scratch.found[:total], rows, bias, outputs[n])
    return outputs


@kernel
def _scratch(grids: Array, features: int) -> Scratch:
    _, planes, height, width = grids.shape
    cells = planes * height * width
    found, starts = np.empty(features + 1, np.int64), np.empty(height * width + 1, np.int64)
    return Scratch(found, starts, np.empty((3, cells), np.int64), np.empty(cells, np.float32))


@helper
def _add_up(grid: Array, reach: int, features: Array, scratch: Scratch) -> int:
    """Adds to `features`, which are 0, lists those it lit in `scratch.found`, and says how many."""
    found, starts, places, lights = scratch
    (planes, height, width), side = grid.shape, 2 * reach + 1
    ys, xs, kinds = places[0], places[1], places[2]
    # The lit cells in reading order, so that those of a stretch of a row lie together.
    lit = 0
    for y in range(height):
        for x in range(width):
            starts[y * width + x] = lit
            for plane in range(planes):
                light = grid[plane, y, x]
                if light != 0:
                    ys[lit], xs[lit], kinds[lit], lights[lit] = y, x, plane, light
                    found[lit] = (plane * height + y) * width + x
                    features[found[lit]] = light
                    lit += 1
    starts[-1], total = lit, lit
    for lower in range(lit):
        y, x = ys[lower], xs[lower]
        left, right = max(0, x - reach), min(width, x + reach + 1)
        for down in range(min(reach, y) + 1):
            row = (y - down) * width
            first = grid.size + ((down * planes + kinds[lower]) * side + reach - x) * planes
            for upper in range(starts[row + left], starts[row + right]):
                found[total] = feature = first + xs[upper] * planes + kinds[upper]
                before = features[feature]
                features[feature] += lights[lower] * lights[upper]
                total += (before == 0) & (features[feature] != 0)
    return total


@helper
def _weigh_and_clear(features: Array, found: Array, rows: Array, bias: Array, out: Array) -> None:
    for i in range(len(out)):
        out[i] = bias[i]
    for feature in found:
        amount, row = min(features[feature], np.float32(1)), rows[feature]
        features[feature] = 0
        for i in range(len(out)):
            out[i] += amount * row[i]
