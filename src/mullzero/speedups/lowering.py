"""Turns a network into a faster form of itself, for inference only.

Modules become plain functions over weights in the chosen dtype, with batch norms folded into the
layer before. A user's body, and any layer of a kind not known here, is called as it is.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from mullzero.models.chance import Posterior
from mullzero.models.encoders.inputs import Inputs, Pixels
from mullzero.models.encoders.named import Stacks, each
from mullzero.models.encoders.pairs import Pairs
from mullzero.models.heads import Consistency
from mullzero.models.network import Network
from mullzero.models.reconstruction import Reconstruction
from mullzero.speedups import kernels

Function = Callable[..., Any]
M = TypeVar("M", bound=nn.Module)
Recipe = Callable[[], Sequence[Tensor]]
BatchNorm = nn.BatchNorm1d | nn.BatchNorm2d
AnyDtype = BatchNorm | nn.Tanh | nn.ELU | nn.Identity | nn.Unflatten


class Lowering:
    """`network` has the methods and parts of the source, which must be in eval mode."""

    def __init__(self, source: Network, dtype: torch.dtype) -> None:
        self._dtype, self._device = dtype, next(source.parameters()).device
        body = [source.encoder]
        if source.has_dynamics:
            body += [source.action_encoder, source.dynamics]
        self._foreign = body if source.config.factory else []
        self._derived: list[tuple[list[Tensor], Recipe]] = []
        self.network = self._lower_children(source)
        self._adapt_inputs(source)

    def refresh(self) -> None:
        """Follow a change in the source's weights. Every tensor keeps its address."""
        for tensors, recipe in self._derived:
            for tensor, fresh in zip(tensors, recipe(), strict=True):
                tensor.copy_(fresh)

    def _adapt_inputs(self, source: Network) -> None:
        """Frames and actions are where data enters, and so where it takes on the dtype."""
        dtype, parts = self._dtype, vars(self.network)
        if isinstance(source.inputs, Pixels):
            parts["inputs"] = partial(source.inputs.forward, dtype=dtype)
        else:
            parts["inputs"] = lambda x: each(lambda y: y.to(dtype), source.inputs.forward(x))
        if not source.has_dynamics:
            return
        if source.spec.continuous:
            encode = parts["action_encoder"]
            parts["encode_action"] = lambda action: encode(action.to(dtype))
        else:
            actions = torch.arange(source.spec.action_size, device=self._device)
            [table] = self._derive(lambda: [source.encode_action(actions)])
            parts["encode_action"] = table.__getitem__
        if source.chance:
            outcomes = torch.arange(source.config.outcomes, device=self._device)
            [table] = self._derive(lambda: [source.encode_outcome(outcomes)])
            parts["encode_outcome"] = table.__getitem__

    def _lower(self, module: nn.Module) -> Any:
        kind = type(module)
        if module in self._foreign:
            return self._as_it_is(module)
        if kind is nn.Sequential or isinstance(module, nn.Linear | nn.Conv2d):
            return _chain(list(self._lower_layers(_flatten(module))))
        if kind is nn.ModuleList:
            return [self._lower(child) for child in module.children()]
        if _only_composes(module):
            lowered = self._lower_children(module)
            return lowered.forward if kind.forward is not nn.Module.forward else lowered
        return self._simple(module) or self._as_it_is(module)

    def _lower_children(self, module: M) -> M:
        lowered = copy.copy(module)
        for name, child in module.named_children():
            if not isinstance(child, Consistency | Posterior | Reconstruction | Inputs):
                vars(lowered)[name] = self._lower(child)
        return lowered

    def _lower_layers(self, layers: list[nn.Module]) -> Iterator[Function]:
        while layers:
            layer = layers.pop(0)
            if isinstance(layer, nn.Linear | nn.Conv2d):
                norm = layers.pop(0) if layers and isinstance(layers[0], BatchNorm) else None
                relu = layers.pop(0) if layers and type(layers[0]) is nn.ReLU else None
                yield self._product(layer, norm, relu is not None)
            elif isinstance(layer, Pairs) and layers and self._can_be_sparse(layers[0]):
                yield self._sparse_pairs(layer, layers.pop(0))
            else:
                yield self._lower(layer)

    def _product(self, layer: Any, norm: Any, relu: bool) -> Function:
        """A linear layer or a convolution, with the batch norm and the ReLU that may follow it."""
        weight, bias = self._derive(lambda: _fold(layer, norm))
        if isinstance(layer, nn.Linear):
            return kernels.linear(weight, bias, relu)
        return kernels.convolution(layer, weight, bias, relu)

    def _can_be_sparse(self, layer: nn.Module) -> bool:
        is_plain = self._device.type == "cpu" and self._dtype == torch.float32
        return is_plain and isinstance(layer, nn.Linear)

    def _sparse_pairs(self, pairs: Pairs, linear: Any) -> Function:
        return kernels.pairs_then_linear(
            pairs.reach, *self._derive(lambda: (linear.weight.T, linear.bias))
        )

    def _simple(self, layer: Any) -> Any:
        """A function for any other layer of a known kind, or None."""
        kind = type(layer)
        if kind is nn.ReLU:
            return torch.relu_
        if isinstance(layer, AnyDtype):
            return layer.forward
        if kind in (nn.LayerNorm, nn.GroupNorm):
            norm: Function = torch.layer_norm if kind is nn.LayerNorm else torch.group_norm
            over = layer.normalized_shape if kind is nn.LayerNorm else layer.num_groups
            weight, bias = self._derive(lambda: (layer.weight, layer.bias))
            return lambda x: norm(x, over, weight, bias, layer.eps)
        if kind is nn.LSTMCell:
            weights = self._derive(lambda: list(layer.parameters()))
            return lambda x, memory: torch.lstm_cell(x, memory, *weights)
        return None

    def _as_it_is(self, module: nn.Module) -> Function:
        dtype = self._dtype
        if dtype == torch.float32:
            return module

        def autocast(*inputs: Stacks) -> Tensor:
            with torch.autocast(self._device.type, dtype, cache_enabled=False):
                output: Tensor = module(*(each(Tensor.float, x) for x in inputs))
            return output.to(dtype)

        return autocast

    def _derive(self, recipe: Recipe) -> list[Tensor]:
        """Tensors computed from the source's weights, now and at each refresh."""
        tensors = [self._convert(exact) for exact in recipe()]
        self._derived.append((tensors, recipe))
        return tensors

    def _convert(self, exact: Tensor) -> Tensor:
        layout = torch.channels_last if exact.ndim == 4 else torch.contiguous_format
        return exact.to(self._dtype, memory_format=layout, copy=True)


def _only_composes(module: nn.Module) -> bool:
    """Whether it is built in, and has no weights but its children's."""
    is_built_in = type(module).__module__.startswith("mullzero.")
    return is_built_in and not list(module.parameters(recurse=False))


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


def _fold(layer: Any, norm: Any) -> tuple[Tensor, Tensor]:
    """The weight and bias of one layer that does the work of both."""
    weight = layer.weight
    bias = weight.new_zeros(len(weight)) if layer.bias is None else layer.bias
    if norm is None:
        return weight, bias
    gain = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
    folded = (weight.movedim(0, -1) * gain).movedim(-1, 0)
    return folded, (bias - norm.running_mean) * gain + norm.bias
