"""Work that is repeated on the same tensors, and soon as a recording."""

import math
import time
from collections.abc import Sequence

import torch
from torch import Tensor

from mullzero.search.graph import capture_cuda_graph
from mullzero.speedups import Repeated, Work
from mullzero.speedups.compiling import are_close, warn_of_fallback
from mullzero.speedups.recording import record

NOT_RECORDED = "Updates are not recorded, so they are slower."
PLAIN_CALLS = 16
"""So many calls of a small update take about as long as recording it does."""
_LONGEST_SECONDS = 1.0
"""Longer work on a CPU is all arithmetic, which a recording does not shorten."""
_COMPILED_ROUNDING = 5
"""Compiled work rounds at other places, so it may differ so many times more than a graph."""


class RecordedCall(Repeated):
    """Calls `work` as it is at first, and then a recording of it: on a GPU, a CUDA graph.

    The recording is used only if it writes what `work` does, on other data than it was made from.
    """

    def __init__(
        self,
        work: Work,
        written: Sequence[Tensor],
        gpu_tolerance: float,
        compiled: Work | None = None,
    ) -> None:
        """`compiled` takes the place of `work` before the recording, if it writes the same."""
        self._work, self._written, self._compiled = work, written, compiled
        self._compiled_tolerance = _COMPILED_ROUNDING * gpu_tolerance
        self._on_gpu = written[0].is_cuda
        self._tolerance = gpu_tolerance if self._on_gpu else 0.0
        self._calls, self._least_seconds = 0, math.inf
        self._on_trial: Work | None = None
        self._replay: Work | None = None

    def __call__(self) -> None:
        self._calls += 1
        if self._compiled and self._calls == PLAIN_CALLS + 1:
            try:
                self._work = self._checked(self._compiled, self._compiled_tolerance)
                self.is_compiled = True
            except Exception as error:
                warn_of_fallback("Updates are not compiled, so they are slower.", error)
        try:
            self._prepare()
        except Exception as error:  # whatever is wrong with the work itself shows again below
            warn_of_fallback(NOT_RECORDED, error)
        start = time.thread_time()
        (self._replay or self._work)()
        self._least_seconds = min(self._least_seconds, time.thread_time() - start)

    def _prepare(self) -> None:
        if candidate := self._on_trial:
            self._on_trial = None
            self._replay = self._checked(candidate, self._tolerance)
            self.is_recorded = True
        elif self._calls == PLAIN_CALLS + 1 and (
            self._on_gpu or self._least_seconds <= _LONGEST_SECONDS
        ):
            self._rehearse(self._record)

    def _checked(self, candidate: Work, tolerance: float) -> Work:
        expected = self._rehearse(self._work)
        if not are_close(self._rehearse(candidate), expected, tolerance):
            raise RuntimeError("The results differ. Does the network draw random numbers?")
        return candidate

    def _record(self) -> None:
        device = self._written[0].device
        self._on_trial = _capture(self._work, device) if self._on_gpu else record(self._work)

    def _rehearse(self, work: Work) -> list[Tensor]:
        """What `work` would write."""
        before = [tensor.clone() for tensor in self._written]
        try:
            work()
            return [tensor.clone() for tensor in self._written]
        finally:
            for tensor, kept in zip(self._written, before, strict=True):
                tensor.copy_(kept)


def _capture(work: Work, device: torch.device) -> Work:
    def function(_: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        work()
        return ()

    unused = (torch.zeros(1, device=device),)  # says where to record
    graph = capture_cuda_graph(function, unused)

    def replay() -> None:
        graph(unused)

    return replay
