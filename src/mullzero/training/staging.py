"""A batch's fixed place on the device, which one upload fills."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mullzero.data.records import Array, Targets
from mullzero.models.named import Stacks

_ALIGNMENT = 64
_NAMED = "frames."


@dataclass(frozen=True, kw_only=True)
class BatchTensors:
    """A batch on the device. The targets have the unroll axis first: [K, B] or [K+1, B]."""

    frames: Stacks  # [B, S+K, *frame_shape], or each array of a record so
    weight: Tensor  # [B]
    action: Tensor
    reward: Tensor
    value: Tensor
    policy: Tensor
    candidates: Tensor
    chosen: Tensor
    reward_mask: Tensor
    consistency_mask: Tensor
    value_mask: Tensor
    policy_mask: Tensor
    turn: Tensor | None = None
    legal: Tensor | None = None


def batch_arrays(frames: Array, targets: Targets, weight: Array) -> dict[str, Array]:
    """The fields of `BatchTensors`, as views of the arrays."""
    named = {_NAMED + name: frames[name] for name in frames.dtype.names or ()}
    arrays = (named or {"frames": frames}) | {"weight": weight.astype(np.float32, copy=False)}
    return arrays | {name: x.swapaxes(0, 1) for name, x in vars(targets).items()}


class Staging:
    """Takes arrays of the shapes and dtypes that it was made for."""

    def __init__(self, arrays: Mapping[str, Array], device: torch.device) -> None:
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
        named = [name for name in tensors if name.startswith(_NAMED)]
        tensors.setdefault("frames", {n.removeprefix(_NAMED): tensors.pop(n) for n in named})
        self.tensors = BatchTensors(**tensors)

    def fits(self, arrays: Mapping[str, Array]) -> bool:
        return all(
            (arrays[name].shape, arrays[name].dtype) == (slot.shape, slot.dtype)
            for name, slot in self._slots.items()
        )

    def upload(self, arrays: Mapping[str, Array]) -> None:
        """Does not block, so the results of one batch must be read before the next is given."""
        for name, slot in self._slots.items():
            slot[...] = arrays[name]
        self._device.copy_(self._host, non_blocking=True)
