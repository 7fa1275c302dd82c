"""`Pairs` and the linear layer after it in one pass over the lit cells, for inference on a CPU."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from mullzero.base.compiled import helper, kernel
from mullzero.data.records import Array
from mullzero.models.pairs import Pairs

_GRIDS_PROBED = 4


def pairs_then_linear(pairs: Pairs, rows: Tensor, bias: Tensor) -> Callable[[Tensor], Tensor]:
    """`rows` [features, outputs] is the layer's weight, transposed. All is float32."""
    weights = rows.numpy(), bias.numpy()

    def run(x: Tensor) -> Tensor:
        grids = x.contiguous().numpy()
        # With more than one lit plane for each cell, matrix products are faster.
        if np.count_nonzero(grids[:_GRIDS_PROBED]) > grids[:_GRIDS_PROBED, 0].size:
            return torch.addmm(bias, pairs.forward(x), rows)
        return torch.from_numpy(_pairs_then_linear(grids, pairs.reach, *weights))

    return run


@kernel
def _pairs_then_linear(grids: Array, reach: int, rows: Array, bias: Array) -> Array:
    count, planes, height, width = grids.shape
    cells, side = planes * height * width, 2 * reach + 1
    outputs = np.empty((count, len(bias)), np.float32)
    features, found = np.zeros(len(rows), np.float32), np.empty(len(rows) + 1, np.int64)
    # The lit cells in reading order, so that those of a stretch of a row lie together.
    starts = np.empty(height * width + 1, np.int64)
    ys, xs = np.empty(cells, np.int64), np.empty(cells, np.int64)
    kinds, lights = np.empty(cells, np.int64), np.empty(cells, np.float32)
    for n in range(count):
        lit = 0
        for y in range(height):
            for x in range(width):
                starts[y * width + x] = lit
                for plane in range(planes):
                    light = grids[n, plane, y, x]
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
                first = cells + ((down * planes + kinds[lower]) * side + reach - x) * planes
                for upper in range(starts[row + left], starts[row + right]):
                    found[total] = feature = first + xs[upper] * planes + kinds[upper]
                    before = features[feature]
                    features[feature] += lights[lower] * lights[upper]
                    total += (before == 0) & (features[feature] != 0)
        _weigh_and_clear(features, found[:total], rows, bias, outputs[n])
    return outputs


@helper
def _weigh_and_clear(features: Array, found: Array, rows: Array, bias: Array, out: Array) -> None:
    for i in range(len(out)):
        out[i] = bias[i]
    for feature in found:
        amount, row = min(features[feature], np.float32(1)), rows[feature]
        features[feature] = 0
        for i in range(len(out)):
            out[i] += amount * row[i]
