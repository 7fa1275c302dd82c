"""Replays a function of tensors as a CUDA graph, once that is seen to give the same answer."""

import threading
import warnings
from collections.abc import Callable

import torch
from torch import Tensor

Tensors = tuple[Tensor, ...]
TensorFunction = Callable[[Tensors], Tensors]


def capture_cuda_graph(function: TensorFunction, inputs: Tensors) -> TensorFunction:
    """Record `function`. Each replay overwrites the outputs of the one before."""
    slots, device = tuple(tensor.clone() for tensor in inputs), inputs[0].device
    graph = torch.cuda.CUDAGraph()
    # Cached casts would freeze the weights into the graph.
    uncached_autocast = torch.autocast(
        "cuda", enabled=torch.is_autocast_enabled("cuda"), cache_enabled=False
    )
    with torch.cuda.device(device), uncached_autocast:
        stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            function(slots)  # libraries set a stream up on first use, which cannot be recorded
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            outputs = function(slots)

    def replay(fresh: Tensors) -> Tensors:
        for slot, tensor in zip(slots, fresh, strict=True):
            slot.copy_(tensor)
        with torch.cuda.device(device):
            graph.replay()
        return outputs

    return replay


class CheckedGraph:
    """Calls `function` eagerly the first time, and from then on a recording, if one matches."""

    def __init__(
        self,
        function: TensorFunction,
        capture: Callable[[TensorFunction, Tensors], TensorFunction] = capture_cuda_graph,
    ) -> None:
        self._function, self._capture = function, capture
        self._fastest: TensorFunction | None = None
        self._lock = threading.Lock()  # a recording has one set of buffers

    def __call__(self, inputs: Tensors) -> Tensors:
        with self._lock:
            if self._fastest is not None:
                return tuple(output.clone() for output in self._fastest(inputs))
            outputs = self._function(inputs)
            self._fastest = self._record(inputs, outputs)
            return outputs

    def _record(self, inputs: Tensors, expected: Tensors) -> TensorFunction:
        try:
            replay = self._capture(self._function, inputs)
            torch.testing.assert_close(replay(inputs), expected, equal_nan=True)
        except (RuntimeError, AssertionError) as error:
            warnings.warn(
                "The search runs without a CUDA graph, which is slower. A graph needs a model "
                f"that is deterministic and never waits for the GPU. Cause: {error}",
                RuntimeWarning,
                stacklevel=2,
            )
            return self._function
        return replay
