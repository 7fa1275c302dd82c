"""Replays a function of tensors as a CUDA graph, once that is seen to give the same answer."""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

Tensors = tuple[Tensor, ...]
TensorFunction = Callable[[Tensors], Tensors]

POOLED_STREAMS = 32
"""torch hands out this many streams of a GPU in turn, which bounds the recordings alive at once.

Other threads must take streams of a higher priority, or their work could end up in a recording.
"""

_streams: "WeakKeyDictionary[torch.cuda.CUDAGraph, torch.cuda.Stream]" = WeakKeyDictionary()
_capture_lock = threading.Lock()  # torch allows a process one capture at a time


def capture_cuda_graph(function: TensorFunction, inputs: Tensors) -> TensorFunction:
    """Run `function` once, then record it. Each replay overwrites the outputs of the one before."""
    slots, device = tuple(tensor.clone() for tensor in inputs), inputs[0].device
    graph = torch.cuda.CUDAGraph()
    # Cached casts would freeze the weights into the graph.
    uncached_autocast = torch.autocast(
        "cuda", enabled=torch.is_autocast_enabled("cuda"), cache_enabled=False
    )
    with _capture_lock, torch.cuda.device(device), uncached_autocast:
        stream = _streams[graph] = _unused_stream()
        stream.wait_stream(torch.cuda.current_stream())
        # Around the capture too, which does not leave the stream when it fails.
        with torch.cuda.stream(stream):
            try:
                with _never_waiting():
                    function(slots)  # libraries set up a stream on first use, unrecordably
            finally:
                stream.synchronize()  # or a refusal would free the slots while they are read
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                outputs = function(slots)

    def replay(fresh: Tensors) -> Tensors:
        for slot, tensor in zip(slots, fresh, strict=True):
            slot.copy_(tensor)
        with torch.cuda.device(device):
            graph.replay()
        return outputs

    return replay


def _unused_stream() -> torch.cuda.Stream:
    """Graphs of one stream share a cuBLAS workspace, which dies with any one (pytorch#193402)."""
    for _ in range(POOLED_STREAMS):
        if (stream := torch.cuda.Stream()) not in _streams.values():  # type: ignore[no-untyped-call]
            return stream
    raise RuntimeError(f"All {POOLED_STREAMS} streams hold a graph already.")


@contextmanager
def _never_waiting() -> Iterator[None]:
    """Finds a wait before it breaks a capture, which up to torch 2.12 breaks the allocator too."""
    mode, thread = torch.cuda.get_sync_debug_mode(), threading.get_ident()
    places = []

    def note(message: object, _category: object, file: str, line: int, *_rest: object) -> None:
        # Other threads may wait as they like, and the mode is that of the whole process.
        if "called a synchronizing" in str(message) and threading.get_ident() == thread:
            places.append(f"{file}:{line}")

    with warnings.catch_warnings(action="always"):
        warnings.showwarning = note  # type: ignore[assignment]
        torch.cuda.set_sync_debug_mode("warn")  # "error" would raise in other threads as well
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode(mode)
    if places:
        raise RuntimeError(f"{places[0]} waits for the GPU.")


class CheckedGraph:
    """Calls `function` eagerly the first time, and from then on a recording.

    If none can be made that matches, later calls return None.
    """

    def __init__(
        self,
        function: TensorFunction,
        capture: Callable[[TensorFunction, Tensors], TensorFunction] = capture_cuda_graph,
    ) -> None:
        self._function, self._capture = function, capture
        self._is_new = True
        self._replay: TensorFunction | None = None
        self._lock = threading.Lock()  # a recording has one set of buffers

    def __call__(self, inputs: Tensors) -> Tensors | None:
        with self._lock:
            if self._is_new:
                inputs = tuple(tensor.clone() for tensor in inputs)  # a model may reuse buffers
                outputs = self._function(inputs)
                self._replay, self._is_new = self._record(inputs, outputs), False
                return outputs
            if self._replay is None:
                return None
            return tuple(output.clone() for output in self._replay(inputs))

    def _record(self, inputs: Tensors, expected: Tensors) -> TensorFunction | None:
        try:
            replay = self._capture(self._function, inputs)
            torch.testing.assert_close(replay(inputs), expected, equal_nan=True)
        except (RuntimeError, AssertionError) as error:
            warnings.warn(
                "The search keeps its trees on the host, which is slower. A CUDA graph needs a "
                f"model that is deterministic and never waits for the GPU. Cause: {error}",
                RuntimeWarning,
                stacklevel=2,
            )
            return None
        return replay
