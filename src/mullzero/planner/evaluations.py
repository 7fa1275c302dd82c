"""Asks the network about each position once, for as long as its weights stay the same."""

import math
from typing import cast

import numpy as np

from mullzero.data.records import Array
from mullzero.models.inference import SearchModel
from mullzero.planner.batches import mini_batches
from mullzero.search.model import as_array
from mullzero.spec import EnvSpec

_CACHE_BYTES = 128 << 20
_ENTRY_BYTES = 150  # of Python's own
_CPU_BATCH = 256  # a larger one is no faster, and is one more size for oneDNN to keep


class Evaluations:
    """A cache by what the network sees. When it is full it starts afresh."""

    def __init__(self, model: SearchModel, spec: EnvSpec, batch_limit: int, is_cuda: bool) -> None:
        self._model, self._is_cuda, self._dtype = model, is_cuda, np.dtype(spec.frame_dtype)
        self._batch_limit = batch_limit if is_cuda else min(batch_limit, _CPU_BATCH)
        self._key = np.dtype((np.void, math.prod(spec.input_shape) * self._dtype.itemsize))
        self._rows: dict[bytes, int] = {}
        self.width = width = 1 + spec.action_size * (2 if spec.continuous else 1)
        capacity = _CACHE_BYTES // (self._key.itemsize + 4 * width + _ENTRY_BYTES)
        self._table = np.empty((capacity, width), np.float32)

    def clear(self) -> None:
        self._rows.clear()

    def keys(self, inputs: Array) -> list[bytes]:
        flat = np.ascontiguousarray(inputs, self._dtype).reshape(-1).view(np.uint8)
        return cast("list[bytes]", flat.view(self._key).tolist())

    def __call__(self, inputs: Array, keys: list[bytes], rng: np.random.Generator) -> Array:
        """Each input's value and then its policy, [N, 1 + width], in an array of the caller's."""
        known = self._rows
        if len(known) + len(keys) > len(self._table):
            known.clear()
            if len(keys) > len(self._table):
                self._table = np.empty((len(keys), self._table.shape[1]), np.float32)
        start = len(known)
        new = {key: i for i, key in enumerate(keys) if key not in known}
        if new:
            unseen = inputs if len(new) == len(keys) else inputs[list(new.values())]
            self._evaluate(unseen.astype(self._dtype, copy=False), self._table[start:], rng)
            known.update(zip(new, range(start, start + len(new)), strict=True))
        return self._table.take([known[key] for key in keys], 0)

    def _evaluate(self, inputs: Array, out: Array, rng: np.random.Generator) -> None:
        model, limit = self._model, self._batch_limit
        for rows, padded in mini_batches(
            len(inputs), limit, model.needs_padding, coarsely=self._is_cuda
        ):
            _, root = model.begin(inputs[padded], rng)
            count = rows.stop - rows.start
            out[rows, 0], out[rows, 1:] = (
                as_array(root.value)[:count],
                as_array(root.policy)[:count],
            )
