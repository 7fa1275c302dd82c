"""The forward and backward pass over batches of one shape."""

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor

from mullzero import speedups
from mullzero.data.frame_cache import Frames
from mullzero.data.records import Array
from mullzero.models.network import Network
from mullzero.training.objective import Objective
from mullzero.training.optimizer import FlatOptimizer
from mullzero.training.staging import Staging

_MOST_METRICS = 1024


class Backprop:
    """Uploads once, works on tensors that stay in place, and waits for the device once."""

    def __init__(
        self,
        objective: Objective,
        optimizer: FlatOptimizer,
        moments: Tensor,
        running: list[Tensor],
        arrays: Mapping[str, Frames],
        *,
        compiles: bool = False,
    ) -> None:
        """`running` is what a forward pass may change in the network."""
        self._optimizer, self._moments = optimizer, moments
        self._running = [(tensor, tensor.clone()) for tensor in running]
        device = moments.device
        self.staging = Staging(arrays, device)
        shapes = objective.noise_shapes(self.staging.tensors)
        self._noise = {use: torch.zeros(shape, device=device) for use, shape in shapes.items()}
        self._samples = len(arrays["weight"])
        self._report = torch.zeros(self._samples + _MOST_METRICS, device=device)
        self._names: list[str] = []
        written = [optimizer.gradient, self._report, moments, *running]
        self._objective = objective
        self._run = speedups.repeated_update(
            self._work,
            objective.network,
            written,
            objective.dtype,
            compiles=compiles,
            is_users=objective.is_users,
        )

    @property
    def is_recorded(self) -> bool:
        return self._run.is_recorded

    @property
    def is_compiled(self) -> bool:
        return self._run.is_compiled

    def __call__(
        self, arrays: Mapping[str, Frames], generator: torch.Generator
    ) -> tuple[Array, dict[str, float]]:
        """The priorities, and the metrics with the gradient's norm."""
        self.staging.upload(arrays)
        for noise in self._noise.values():
            noise.normal_(generator=generator)
        self._run()
        report = self._report.cpu().numpy()
        metrics = zip(self._names, report[self._samples :].tolist(), strict=False)
        return report[: self._samples].copy(), dict(metrics)

    def undo(self) -> None:
        """Leave the network as it was before the last call."""
        for tensor, before in self._running:
            tensor.copy_(before)

    def _work(self, network: Network) -> None:
        objective = replace(self._objective, network=network)
        for tensor, before in self._running:
            before.copy_(tensor)
        output, inputs = objective(self.staging.tensors, self._noise)
        self._optimizer.differentiate(output.loss)
        with torch.no_grad():
            if self._moments.numel():
                self._moments.copy_(network.inputs.moments(inputs))  # type: ignore[arg-type]
            metrics = output.metrics | {"gradient_norm": self._optimizer.gradient_norm()}
            self._names = list(metrics)
            report = torch.cat([output.priorities, torch.stack(list(metrics.values()))])
            self._report[: len(report)] = report
