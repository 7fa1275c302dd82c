"""Faster forms of single layers: with bias and ReLU in the same pass, padded, or sparse."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from mullzero.models.encoders.pairs import Pairs, pairs, pairs_size
from mullzero.speedups.sparse_pairs import pairs_of, suit_the_kernels, weighed_pairs_of

# oneDNN compiles a kernel for every new shape and is slow to call. From this many
# multiplications on it repays that, being up to twice as fast as the default in float32.
_LEAST_WORK_FOR_ONEDNN = 4_000_000


def linear(weight: Tensor, bias: Tensor, relu: bool) -> Callable[[Tensor], Tensor]:
    fused = _onednn("_linear_pointwise", weight)
    least_values = _LEAST_WORK_FOR_ONEDNN // len(weight)
    activation = "relu" if relu else "none"

    def run(x: Tensor) -> Tensor:
        if fused and x.numel() >= least_values:
            y: Tensor = fused(x, weight, bias, activation, [], "")
            return y
        y = functional.linear(x, weight, bias)
        return y.relu_() if relu else y

    return run


def convolution(
    layer: nn.Conv2d, weight: Tensor, bias: Tensor, relu: bool
) -> Callable[[Tensor], Tensor]:
    stride, padding, dilation, groups = layer.stride, layer.padding, layer.dilation, layer.groups
    fused = relu and _onednn("_convolution_pointwise", weight)

    def run(x: Tensor) -> Tensor:
        if fused:
            y: Tensor = fused(x, weight, bias, padding, stride, dilation, groups, "relu", [], "")
            return y
        y = functional.conv2d(*pad_channels(x, weight), bias, stride, padding, dilation, groups)
        return y.relu_() if relu else y

    return run


class PaddedConvolution(nn.Conv2d):
    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        output: Tensor = super()._conv_forward(*pad_channels(input, weight), bias)
        return output


def pad_channels(x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """cuDNN's fast kernels take channels in eights, and four colour frames make twelve.

    Only in compiled code, where the zeros cost no pass of their own over the pictures.
    """
    channels = weight.shape[1]
    if not torch.compiler.is_compiling() or channels < 8 or not channels % 8:
        return x, weight
    zeros = (0, 0, 0, 0, 0, -channels % 8)
    return functional.pad(x, zeros), functional.pad(weight, zeros)


def pairs_then_linear(reach: int, rows: Tensor, bias: Tensor) -> Callable[[Tensor], Tensor]:
    """For inference on a CPU, in float32. `rows` is the layer's weight, transposed."""
    weights = rows.numpy(), bias.numpy()

    def run(x: Tensor) -> Tensor:
        if suit_the_kernels(grids := x.contiguous().numpy()):
            return torch.from_numpy(weighed_pairs_of(grids, reach, *weights))
        return torch.addmm(bias, pairs(x, reach), rows)

    return run


def use_sparse_pairs(network: nn.Module) -> None:
    for layer in network.modules():
        if type(layer) is Pairs:
            layer.__class__ = _SparsePairs


class _SparsePairs(Pairs):
    def forward(self, x: Tensor) -> Tensor:
        # The operator has no gradient, and neither an export nor a compiler can look into it.
        is_learning = self.training and not torch.compiler.is_compiling()
        if is_learning and x.is_cpu and x.dtype == torch.float32 and not x.requires_grad:
            features: Tensor = torch.ops.mullzero.pairs(x, self.reach)
            return features
        return super().forward(x)


def _faster_pairs(x: Tensor, reach: int) -> Tensor:
    if suit_the_kernels(grids := x.contiguous().numpy()):
        return torch.from_numpy(pairs_of(grids, reach, pairs_size(grids.shape[1:], reach)))
    # A recording runs without autocast, and must give the same bits.
    with torch.autocast("cpu", enabled=False):
        return pairs(x, reach)


# A recorded update repeats operators only. `torch.library.custom_op` would import the compiler.
_LIBRARY = torch.library.Library("mullzero", "FRAGMENT")  # type: ignore[no-untyped-call]
torch.library.define("mullzero::pairs", "(Tensor x, int reach) -> Tensor", lib=_LIBRARY)
torch.library.impl("mullzero::pairs", "cpu", _faster_pairs, lib=_LIBRARY)


def _onednn(name: str, weight: Tensor) -> Any:
    """The operator that `torch.compile` uses on x86 CPUs, or None where it cannot serve."""
    feature = "avx512_bf16" if weight.dtype == torch.bfloat16 else "avx2"
    usable = weight.is_cpu and torch.cpu.get_capabilities().get(feature, False)
    return getattr(torch.ops.mkldnn, name, None) if usable else None
