"""When to compute in bfloat16."""

import math
from typing import Literal

import torch

from mullzero.models.network import Network

Precision = Literal["auto", "fp32", "bf16"]

# Below these sizes, conversions and norms cost more than the faster products save.
_LEAST_STEP_WEIGHTS = 100_000
_LEAST_TRAINING_STEP_PRODUCTS = 4_000_000


def inference_dtype(precision: Precision, network: Network, device: torch.device) -> torch.dtype:
    """`auto` goes by the network alone, so that no value depends on what it was batched with."""
    cells = math.prod(network.state_shape[1:]) if network.encodes_each_step else 1
    is_large = cells * _step_weights(network) >= _LEAST_STEP_WEIGHTS
    return _choose(precision, network, device, is_large)


def training_dtype(
    precision: Precision, network: Network, device: torch.device, batch: int
) -> torch.dtype:
    products = batch * _step_weights(network) * math.prod(network.state_shape[1:])
    return _choose(precision, network, device, products >= _LEAST_TRAINING_STEP_PRODUCTS)


def has_bf16(device: torch.device) -> bool:
    """Whether bfloat16 products are native. Emulated ones are slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return bool(torch.cpu.get_capabilities().get("avx512_bf16", False))


def _choose(
    precision: Precision, network: Network, device: torch.device, is_large: bool
) -> torch.dtype:
    if precision == "auto":
        # A symlog head has one output, which bfloat16 would round to steps of 3% of the value.
        pays = is_large and network.config.scalar_head != "symlog"
        precision = "bf16" if pays and has_bf16(device) else "fp32"
    return {"fp32": torch.float32, "bf16": torch.bfloat16}[precision]


def _step_weights(network: Network) -> int:
    return sum(x.numel() for part in network.stepping_parts() for x in part.parameters())
