"""Turns a network into a faster form of itself, for inference only.

Modules become plain functions over weights in the chosen dtype, with batch norms folded into the
layer before. A module of an unknown kind, such as a user's, is called as it is.
"""

import copy
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from mullzero.models import kernels
from mullzero.models.inputs import Pixels, Standardizer
from mullzero.models.layers import Composite
from mullzero.models.network import Network

Function = Callable[..., Any]
M = TypeVar("M", bound=nn.Module)
BatchNorm = nn.BatchNorm1d | nn.BatchNorm2d


class Lowering:
    """`network` has the methods and parts of the source, which must be in eval mode."""

    def __init__(self, source: Network, dtype: torch.dtype) -> None:
        self._dtype = dtype
        self._derived: list[tuple[Tensor, Callable[[], Tensor]]] = []
        self.network = self._lower_children(source)
        self._adapt_inputs(source)

    def refresh(self) -> None:
        """Follow a change in the source's weights. Every tensor keeps its address."""
        for tensor, derive in self._derived:
            tensor.copy_(derive())

    def _adapt_inputs(self, source: Network) -> None:
        """Frames and actions are where data enters, and so where it takes on the dtype."""
        dtype, parts = self._dtype, vars(self.network)
        if isinstance(source.inputs, Pixels):
            parts["inputs"] = partial(source.inputs.forward, dtype=dtype)
        else:
            parts["inputs"] = lambda x: source.inputs.forward(x).to(dtype)
        if source.spec.continuous:
            encode = parts["action_encoder"]
            parts["encode_action"] = lambda action: encode(action.to(dtype))
        else:
            device = next(source.parameters()).device
            actions = torch.arange(source.spec.action_size, device=device)
            parts["encode_action"] = self._derive(lambda: source.encode_action(actions)).__getitem__

    def _lower(self, module: nn.Module) -> Any:
        kind = type(module)
        if kind is nn.Sequential or _is_product(module):
            return _chain(list(self._lower_layers(_flatten(module))))
        if kind is nn.ModuleList:
            return [self._lower(child) for child in module.children()]
        if isinstance(module, Composite):
            lowered = self._lower_children(module)
            return lowered.forward if kind.forward is not nn.Module.forward else lowered
        return self._simple(module) or self._unknown(module)

    def _lower_children(self, module: M) -> M:
        lowered = copy.copy(module)
        for name, child in module.named_children():
            if name != "consistency":
                vars(lowered)[name] = self._lower(child)
        return lowered

    def _lower_layers(self, layers: list[nn.Module]) -> Iterator[Function]:
        while layers:
            layer = layers.pop(0)
            if _is_product(layer):
                norm = layers.pop(0) if layers and _is_foldable(layers[0]) else None
                relu = layers.pop(0) if layers and type(layers[0]) is nn.ReLU else None
                yield self._product(layer, norm, relu is not None)
            else:
                yield self._lower(layer)

    def _product(self, layer: Any, norm: Any, relu: bool) -> Function:
        """A linear layer or a convolution, with the batch norm and the ReLU that may follow it."""
        weight = self._derive(lambda: _fold_weight(layer, norm))
        bias = self._derive(lambda: _fold_bias(layer, norm))
        if isinstance(layer, nn.Linear):
            return kernels.linear(weight, bias, relu)
        return kernels.convolution(layer, weight, bias, relu)

    def _simple(self, layer: Any) -> Function | None:
        kind = type(layer)
        if kind is nn.ReLU:
            return torch.relu_ if layer.inplace else torch.relu
        if kind in (nn.Tanh, nn.ELU, nn.AvgPool2d, nn.Identity, Pixels, Standardizer):
            return layer.forward
        if kind is nn.LayerNorm:
            shape, affine = layer.normalized_shape, self._cast(layer.weight, layer.bias)
            return lambda x: torch.layer_norm(x, shape, *affine, layer.eps)
        if kind is nn.GroupNorm:
            affine = self._cast(layer.weight, layer.bias)
            return lambda x: torch.group_norm(x, layer.num_groups, *affine, layer.eps)
        if kind is nn.LSTMCell:
            weights = self._cast(layer.weight_ih, layer.weight_hh, layer.bias_ih, layer.bias_hh)
            return lambda x, memory: torch.lstm_cell(x, memory, *weights)
        if _is_foldable(layer):
            return layer.forward
        return None

    def _unknown(self, module: nn.Module) -> Function:
        dtype = self._dtype
        if dtype == torch.float32:
            return module

        def autocast(*inputs: Tensor) -> Tensor:
            with torch.autocast(inputs[0].device.type, dtype, cache_enabled=False):
                output: Tensor = module(*(x.float() for x in inputs))
            return output.to(dtype)

        return autocast

    def _cast(self, *weights: Tensor | None) -> list[Any]:
        return [None if weight is None else self._derive(weight.detach) for weight in weights]

    def _derive(self, derive: Callable[[], Tensor]) -> Tensor:
        """A tensor computed from the source's weights, now and at each refresh."""
        exact = derive()
        layout = torch.channels_last if exact.ndim == 4 else torch.contiguous_format
        tensor = exact.to(self._dtype, memory_format=layout, copy=True)
        self._derived.append((tensor, derive))
        return tensor


def _chain(functions: list[Function]) -> Function:
    def run(x: Tensor) -> Tensor:
        for function in functions:
            x = function(x)
        return x

    return functions[0] if len(functions) == 1 else run


def _flatten(module: nn.Module) -> list[nn.Module]:
    if type(module) is not nn.Sequential:
        return [module]
    return [layer for child in module for layer in _flatten(child)]


def _is_product(layer: nn.Module) -> bool:
    return type(layer) is nn.Linear or (type(layer) is nn.Conv2d and layer.padding_mode == "zeros")


def _is_foldable(layer: nn.Module) -> bool:
    return isinstance(layer, BatchNorm) and layer.affine and layer.track_running_stats


def _gain(norm: Any) -> Tensor:
    return norm.weight * torch.rsqrt(norm.running_var + norm.eps)


def _fold_weight(layer: Any, norm: Any) -> Tensor:
    return (
        layer.weight if norm is None else (layer.weight.movedim(0, -1) * _gain(norm)).movedim(-1, 0)
    )


def _fold_bias(layer: Any, norm: Any) -> Tensor:
    bias = layer.weight.new_zeros(len(layer.weight)) if layer.bias is None else layer.bias
    return bias if norm is None else (bias - norm.running_mean) * _gain(norm) + norm.bias
