"""The forward and backward pass over batches of one shape."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from mullzero.data.frame_cache import Frames
from mullzero.data.records import Array
from mullzero.training.objective import Objective
from mullzero.training.optimizer import FlatOptimizer
from mullzero.training.routine import Routine
from mullzero.training.staging import Staging

_GPU_TOLERANCE = {torch.float32: 0.01, torch.bfloat16: 0.1}
_MOST_METRICS = 64


class Backprop:
    """Uploads once, works on tensors that stay in place, and waits for the device once."""

    def __init__(
        self,
        objective: Objective,
        optimizer: FlatOptimizer,
        moments: Tensor,
        running: list[Tensor],
        arrays: Mapping[str, Frames],
    ) -> None:
        """`running` is what a forward pass may change in the network."""
        self._objective, self._optimizer, self._moments = objective, optimizer, moments
        self._running = [(tensor, tensor.clone()) for tensor in running]
        device = moments.device
        self.staging = Staging(arrays, device)
        shapes = objective.noise_shapes(self.staging.tensors)
        self._noise = {use: torch.zeros(shape, device=device) for use, shape in shapes.items()}
        self._samples = len(arrays["weight"])
        self._report = torch.zeros(self._samples + _MOST_METRICS, device=device)
        self._names: list[str] = []
        written = [optimizer.gradient, self._report, moments, *running]
        self.routine = Routine(self._work, written, _GPU_TOLERANCE[objective.dtype])
        self._run = self._work if _has_foreign_code(objective.network) else self.routine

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

    def _work(self) -> None:
        for tensor, before in self._running:
            before.copy_(tensor)
        verdict, inputs = self._objective(self.staging.tensors, self._noise)
        self._optimizer.differentiate(verdict.loss)
        with torch.no_grad():
            if self._moments.numel():
                self._moments.copy_(self._objective.network.inputs.moments(inputs))  # type: ignore[arg-type]
            metrics = verdict.metrics | {"gradient_norm": self._optimizer.gradient_norm()}
            self._names = list(metrics)
            report = torch.cat([verdict.priorities, torch.stack(list(metrics.values()))])
            self._report[: len(report)] = report


def _has_foreign_code(network: nn.Module) -> bool:
    """A user's class may count its calls, or act only now and then, which no check can see."""
    homes = (type(module).__module__ for module in network.modules())
    return not all(home.startswith(("torch.nn.", "mullzero.")) for home in homes)
