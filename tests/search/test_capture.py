"""The care around a capture, against a stand-in for CUDA. scripts/check-gpu meets the real one."""

import itertools
import threading
import warnings
from contextlib import contextmanager, nullcontext

import pytest
import torch

from mullzero.search.graph import POOLED_STREAMS, capture_cuda_graph

INPUTS = (torch.ones(1),)


class Stream:
    def wait_stream(self, other):
        pass

    def synchronize(self):
        pass


class Graph:
    def replay(self):
        pass


class Cuda:
    """As in torch, streams come round again, and a failed capture stays on its stream."""

    def __init__(self):
        self.current, self.captured_on, self.mode = Stream(), [], 0
        self.Stream = itertools.cycle([Stream() for _ in range(POOLED_STREAMS)]).__next__
        self.CUDAGraph, self.device = Graph, nullcontext

    def current_stream(self):
        return self.current

    def get_sync_debug_mode(self):
        return self.mode

    def set_sync_debug_mode(self, mode):
        self.mode = mode

    @contextmanager
    def stream(self, stream):
        before, self.current = self.current, stream
        try:
            yield
        finally:
            self.current = before

    @contextmanager
    def graph(self, graph, stream, capture_error_mode):
        assert capture_error_mode == "thread_local"
        before, self.current = self.current, stream
        self.captured_on.append(stream)
        yield
        self.current = before


@pytest.fixture
def cuda(monkeypatch):
    fake = Cuda()
    for name in dir(fake):
        if not name.startswith("_") and hasattr(torch.cuda, name):
            monkeypatch.setattr(torch.cuda, name, getattr(fake, name))
    return fake


def test_a_failed_capture_leaves_the_thread_on_its_own_stream(cuda):
    def unrecordable(inputs):
        if cuda.captured_on:
            raise RuntimeError("operation not permitted when stream is capturing")
        return inputs

    before = cuda.current
    with pytest.raises(RuntimeError, match="not permitted"):
        capture_cuda_graph(unrecordable, INPUTS)
    assert cuda.current is before


def test_a_function_that_waits_is_refused_before_its_capture_begins(cuda):
    def waiting(inputs):
        if cuda.mode == "warn":
            warnings.warn("called a synchronizing CUDA operation", stacklevel=1)
        return inputs

    with pytest.raises(RuntimeError, match=r"test_capture.py:\d+ waits for the GPU"):
        capture_cuda_graph(waiting, INPUTS)
    assert (cuda.captured_on, cuda.mode) == ([], 0)


def test_a_wait_in_another_thread_does_not_prevent_a_capture(cuda):
    def beside_an_upload(inputs):
        if cuda.mode == "warn":
            words = ("called a synchronizing CUDA operation",)
            (uploader := threading.Thread(target=warnings.warn, args=words)).start()
            uploader.join()
        return inputs

    capture_cuda_graph(beside_an_upload, INPUTS)
    assert len(cuda.captured_on) == 1


def test_no_recording_shares_the_stream_of_one_that_lives(cuda):
    kept = capture_cuda_graph(tuple, INPUTS)
    for _ in range(2 * POOLED_STREAMS):
        capture_cuda_graph(tuple, INPUTS)
    assert cuda.captured_on.count(cuda.captured_on[0]) == 1
    del kept
    alive = [capture_cuda_graph(tuple, INPUTS) for _ in range(POOLED_STREAMS)]
    assert len(set(cuda.captured_on[-len(alive) :])) == POOLED_STREAMS
    with pytest.raises(RuntimeError, match="streams hold a graph already"):
        capture_cuda_graph(tuple, INPUTS)
