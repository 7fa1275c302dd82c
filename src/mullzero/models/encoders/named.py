"""Stacks of frames as named tensors, each of which has layers of its own."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from urllib.parse import quote

import torch
from torch import Tensor, nn

from mullzero.data.frame_cache import CachedFrames, Frames
from mullzero.models.arrays import to_tensor
from mullzero.models.encoders.inputs import Inputs
from mullzero.spec import ArraySpec, EnvSpec

Named = dict[str, Tensor]
Stacks = Tensor | Named
"""[B, *spec.input_shape], or if frames are records, each array's [B, S·depth, ...] by name."""


def to_stacks(inputs: Frames, device: torch.device) -> Stacks:
    if isinstance(inputs, CachedFrames):  # [B, S] of them
        return each(lambda x: x.flatten(1, 2), inputs.tensors())
    if names := inputs.dtype.names:
        # Copied, since even the one row of a record has a stride that torch cannot take.
        return {name: to_tensor(inputs[name].copy(), device).flatten(1, 2) for name in names}
    return to_tensor(inputs, device)


def blank_stacks(spec: EnvSpec, count: int) -> Stacks:
    """Zeros, as `to_stacks` would give them, on torch's default device."""

    def blank(dtype: str, shape: tuple[int, ...]) -> Tensor:
        return torch.zeros(
            count, spec.frame_stack * shape[0], *shape[1:], dtype=getattr(torch, dtype)
        )

    if spec.is_record:
        return {array.name: blank(array.dtype, array.shape) for array in spec.parts}
    return blank(str(spec.frame_dtype), spec.frame_shape)


def each(function: Callable[[Tensor], Tensor], stacks: Stacks) -> Stacks:
    if isinstance(stacks, Tensor):
        return function(stacks)
    return {name: function(x) for name, x in stacks.items()}


class ByName(nn.Module):
    """Like `nn.ModuleDict`, for names that may be any text."""

    def __init__(self, modules: Mapping[str, nn.Module]) -> None:
        super().__init__()
        self._keys = {name: "of_" + quote(name).replace(".", "%2E") for name in modules}
        for name, module in modules.items():
            self.add_module(self._keys[name], module)

    def items(self) -> Iterator[tuple[str, Any]]:
        return ((name, getattr(self, key)) for name, key in self._keys.items())


class NamedInputs(Inputs):
    """Gives the tensors of `spec.input_shapes`, or if `joined` one vector of all their numbers.

    In a history, each frame goes through the layers alone, so all share the same moments.
    """

    def __init__(self, spec: EnvSpec, layers: Mapping[str, Inputs], *, joined: bool) -> None:
        super().__init__()
        self.layers, self._joined = ByName(layers), joined
        self._stack, self._is_history = spec.frame_stack, spec.has_history
        self._depths = [part.shape[0] for part in spec.parts]
        self._sizes = [math.prod(layer.moments_shape) for layer in layers.values()]
        self.moments_shape = (sum(self._sizes),)

    def forward(self, x: Stacks) -> Stacks:  # type: ignore[override]
        named = {}
        for name, layer, array in self._arrays(x):
            if self._is_history:
                named[name] = layer(array.flatten(0, 1)).unflatten(0, (-1, self._stack))
            else:
                named[name] = layer(array.flatten(1, 2))
        if not self._joined:
            return named
        frames = [array.flatten(1).unflatten(1, (self._stack, -1)) for array in named.values()]
        return torch.cat(frames, 2).flatten(1)

    def moments(self, x: Stacks) -> Tensor:
        sums = [
            layer.moments(array[:, -1] if self._is_history else array.flatten(1, 2)).flatten()
            for _, layer, array in self._arrays(x)
        ]
        return torch.cat(sums)

    def merge(self, moments: Tensor) -> None:
        parts = torch.split(moments, self._sizes)
        for (_, layer), part in zip(self.layers.items(), parts, strict=True):
            layer.merge(part.view(layer.moments_shape))

    def background(self, array: ArraySpec) -> Tensor | None:
        layer: Inputs = dict(self.layers.items())[array.name]
        return layer.background(array)

    def _arrays(self, x: Stacks) -> Iterator[tuple[str, Inputs, Tensor]]:
        """Each as [B, S, *shape]."""
        frames = (self._stack, -1)
        if isinstance(x, Tensor):
            arrays = list(torch.split(torch.unflatten(x, 1, frames), self._depths, 2))
        else:
            arrays = [torch.unflatten(x[name], 1, frames) for name, _ in self.layers.items()]
        for (name, layer), array in zip(self.layers.items(), arrays, strict=True):
            yield name, layer, array
