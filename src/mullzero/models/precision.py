"""When to compute in bfloat16."""

from typing import Literal

import torch

from mullzero.models.network import Network

Precision = Literal["auto", "fp32", "bf16"]

# Below this many multiplications a step, calls cost more than arithmetic, and bf16 adds to them.
_LEAST_COST_FOR_BF16 = 100_000


def choose_dtype(precision: Precision, network: Network, device: torch.device) -> torch.dtype:
    """`auto` is bfloat16 if the hardware computes in it and the network is large enough to gain."""
    if precision == "auto":
        pays = network.step_cost() >= _LEAST_COST_FOR_BF16 and has_bf16(device)
        return torch.bfloat16 if pays else torch.float32
    return {"fp32": torch.float32, "bf16": torch.bfloat16}[precision]


def has_bf16(device: torch.device) -> bool:
    """Whether bfloat16 products are native. Emulated ones are slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return bool(torch.cpu.get_capabilities().get("avx512_bf16", False))
