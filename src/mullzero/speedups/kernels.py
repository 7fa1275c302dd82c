"""Linear layers and convolutions for inference, with bias and ReLU in the same pass if possible."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from mullzero.models.layers import pad_channels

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


def _onednn(name: str, weight: Tensor) -> Any:
    """The operator that `torch.compile` uses on x86 CPUs, or None where it cannot serve."""
    feature = "avx512_bf16" if weight.dtype == torch.bfloat16 else "avx2"
    usable = weight.is_cpu and torch.cpu.get_capabilities().get(feature, False)
    return getattr(torch.ops.mkldnn, name, None) if usable else None
