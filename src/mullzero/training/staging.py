"""A batch's fixed place on the device, which one upload fills."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from mullzero.algorithm import BatchTensors
from mullzero.data.frame_cache import CachedFrames, Frames
from mullzero.data.records import Array, Targets
from mullzero.models.encoders.named import each

_ALIGNMENT = 64
_NAMED = "frames."


def batch_arrays(frames: Frames, targets: Targets, weight: Array) -> dict[str, Frames]:
    """The fields of `BatchTensors`, as views of the arrays."""
    names = frames.dtype.names if isinstance(frames, np.ndarray) else None
    named = {_NAMED + name: frames[name] for name in names or ()}
    arrays = (named or {"frames": frames}) | {"weight": weight.astype(np.float32, copy=False)}
    return arrays | {name: x.swapaxes(0, 1) for name, x in vars(targets).items()}


class Staging:
    """Takes arrays of the shapes and dtypes that it was made for.

    Cached frames are on a device already, and are gathered straight into their place.
    """

    def __init__(self, batch: Mapping[str, Frames], device: torch.device) -> None:
        self._forms = _forms(batch)
        arrays = {name: x for name, x in batch.items() if isinstance(x, np.ndarray)}
        sizes = (math.ceil(x.nbytes / _ALIGNMENT) * _ALIGNMENT for x in arrays.values())
        *starts, size = itertools.accumulate(sizes, initial=0)
        self._host = torch.zeros(size, dtype=torch.uint8, pin_memory=device.type == "cuda")
        self._device = self._host.to(device)  # on a CPU, the same memory
        self._slots: dict[str, Array] = {}
        tensors: dict[str, Any] = {}
        for start, (name, x) in zip(starts, arrays.items(), strict=True):
            place = slice(start, start + x.nbytes)
            self._slots[name] = slot = self._host.numpy()[place].view(x.dtype).reshape(x.shape)
            tensors[name] = self._device[place].view(torch.from_numpy(slot).dtype).view(x.shape)
        if isinstance(frames := batch.get("frames"), CachedFrames):
            tensors["frames"] = each(lambda x: x.to(device), frames.tensors())
        named = [name for name in tensors if name.startswith(_NAMED)]
        tensors.setdefault("frames", {n.removeprefix(_NAMED): tensors.pop(n) for n in named})
        self.tensors = BatchTensors(**tensors)

    def fits(self, batch: Mapping[str, Frames]) -> bool:
        return _forms(batch) == self._forms

    def upload(self, batch: Mapping[str, Frames]) -> None:
        """Does not block, so the results of one batch must be read before the next is given."""
        for name, slot in self._slots.items():
            slot[...] = batch[name]
        self._device.copy_(self._host, non_blocking=True)
        if isinstance(frames := batch.get("frames"), CachedFrames):
            frames.tensors(out=self.tensors.frames)


def _forms(batch: Mapping[str, Frames]) -> list[object]:
    return [(x.shape, x.dtype) if isinstance(x, np.ndarray) else len(x) for x in batch.values()]
