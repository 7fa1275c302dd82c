"""How busy the GPUs are with all processes together, as their driver tells."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import pynvml
import torch

_IDLE_BELOW = 0.1


@dataclass(frozen=True, kw_only=True)
class Load:
    number: int  # as nvidia-smi counts
    busy: float  # the share of the last second or less in which a kernel ran
    free_bytes: int
    total_bytes: int

    @property
    def is_idle(self) -> bool:
        """One whose memory is taken is in use, though it may rest just now."""
        return max(self.busy, 1 - self.free_bytes / self.total_bytes) < _IDLE_BELOW


@dataclass(frozen=True)
class Gpus:
    """Those that torch sees, by its indices. Reading them makes no CUDA call."""

    uuids: list[str]

    @classmethod
    def visible(cls) -> Self:
        with suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
        cards = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
        return cls([f"GPU-{card.uuid}" for card in cards])

    def loads(self) -> dict[int, Load]:
        """Without those of which the driver tells nothing, such as a slice under MIG."""
        loads = {}
        for index, uuid in enumerate(self.uuids):
            with suppress(pynvml.NVMLError):
                handle = pynvml.nvmlDeviceGetHandleByUUID(uuid)
                memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
                loads[index] = Load(
                    number=pynvml.nvmlDeviceGetIndex(handle),
                    busy=pynvml.nvmlDeviceGetUtilizationRates(handle).gpu / 100,
                    free_bytes=memory.free,
                    total_bytes=memory.total,
                )
        return loads

    def idle(self) -> list[int]:
        return [index for index, load in self.loads().items() if load.is_idle]

    def metrics(self, index: int) -> dict[str, float]:
        """The metrics of a service on that GPU."""
        loads = self.loads()
        if not (own := loads.pop(index, None)):
            return {}
        return {
            "gpu_number": own.number,
            "gpu_busy_ratio": own.busy,
            "gpu_free_bytes": own.free_bytes,
            "idle_gpus": sum(load.is_idle for load in loads.values()),
        }
