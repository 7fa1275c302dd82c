"""The forward and backward pass over batches of one shape."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from mullzero.data.frame_cache import Frames
from mullzero.data.records import Array
from mullzero.speedups import recorded_call
from mullzero.speedups.compiling import compiled_for_training, warn_of_fallback
from mullzero.speedups.foreign import foreign_modules, python_state
from mullzero.training.objective import Objective
from mullzero.training.optimizer import FlatOptimizer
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
        self._plain, compiled = partial(self._work, objective), None
        if compiles:
            network = compiled_for_training(objective.network, device)
            compiled = partial(self._work, replace(objective, network=network))
        tolerance = _GPU_TOLERANCE[objective.dtype]
        self.recorded_call = recorded_call.RecordedCall(self._plain, written, tolerance, compiled)
        self._foreign, self._calls = foreign_modules(objective.network), 0
        # No check sees all that a user's class may do, and a CPU gains too little to risk it.
        self._is_plain = bool(self._foreign) and not moments.is_cuda

    @property
    def is_recorded(self) -> bool:
        return self.recorded_call.is_recorded

    @property
    def is_compiled(self) -> bool:
        return self.recorded_call.is_compiled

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

    def _run(self) -> None:
        self._calls += 1
        if self._is_plain:
            self._plain()
        elif self._foreign and 1 < self._calls <= recorded_call.PLAIN_CALLS:
            # The first call is left out, since it may fill caches.
            self._run_watching()
        else:
            self.recorded_call()

    def _run_watching(self) -> None:
        """A user's class may count its calls or act now and then, which a recording would not."""
        before = python_state(self._foreign)
        self.recorded_call()
        for name, marks in python_state(self._foreign).items():
            if marks != before.get(name):
                self._is_plain, cause = True, f"An update changes {name}. Keep state in buffers."
                warn_of_fallback(recorded_call.NOT_RECORDED, RuntimeError(cause))
                return

    def _work(self, objective: Objective) -> None:
        for tensor, before in self._running:
            before.copy_(tensor)
        output, inputs = objective(self.staging.tensors, self._noise)
        self._optimizer.differentiate(output.loss)
        with torch.no_grad():
            if self._moments.numel():
                self._moments.copy_(objective.network.inputs.moments(inputs))  # type: ignore[arg-type]
            metrics = output.metrics | {"gradient_norm": self._optimizer.gradient_norm()}
            self._names = list(metrics)
            report = torch.cat([output.priorities, torch.stack(list(metrics.values()))])
            self._report[: len(report)] = report
