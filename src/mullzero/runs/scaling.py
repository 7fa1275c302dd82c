"""When one more reanalyzer would make a run on this machine faster."""

import socket
from statistics import mean

import psutil

from mullzero.base.machine import available_memory
from mullzero.config import Config
from mullzero.telemetry.catalogue import SATURATED
from mullzero.v1 import param_server_pb2 as pb

_WINDOW_SECONDS = 5.0
_LEAST_STARVED, _LEAST_BUSY = 0.1, 0.5  # shares of the learner's time, and of each reanalyzer's
_CUDA_CONTEXT_BYTES = 2**30

History = tuple[pb.Worker, ...]
"""One worker, in each status of a window."""


def _has_memory_for_another(reanalyzer: pb.Worker, workers: list[pb.Worker]) -> bool:
    """Twice over, since replay and the caches grow."""
    try:
        used = {worker.pid: psutil.Process(worker.pid).memory_info().rss for worker in workers}
    except psutil.Error:
        return False
    free = min(psutil.virtual_memory().available, available_memory() - sum(used.values()))
    return free > 2 * used[reanalyzer.pid]


class Scaling:
    """Goes by what the services measure, so other work on the host counts too."""

    def __init__(self, config: Config, cores: int) -> None:
        self.most = config.reanalyzer.most_replicas(config.learner, cores)
        self.started = config.reanalyzer.first_replicas
        self._may_move = config.reanalyzer.device == "auto"
        self._window: list[list[pb.Worker]] = []
        self._opened = 0.0

    def adds_one(self, status: pb.WatchStatusResponse, now: float) -> bool:
        """Give it every status. Whoever asks must start a reanalyzer if it says so."""
        is_training = status.phase in (pb.PHASE_TRAINING, pb.PHASE_DRAINING)
        if self.started >= self.most or not is_training:
            return False
        local = [worker for worker in status.workers if worker.host == socket.gethostname()]
        if not self._window or _pids(self._window[0]) != _pids(local):
            self._window, self._opened = [], now
        self._window.append(local)
        if now - self._opened < _WINDOW_SECONDS:
            return False
        adds = sum(w.role == "reanalyzer" for w in status.workers) < self.most and self._gains()
        self._window, self.started = [], self.started + adds
        return adds

    def _gains(self) -> bool:
        histories = list(zip(*self._window, strict=True))
        learners, reanalyzers = (
            [each for each in histories if each[0].role == role]
            for role in ("learner", "reanalyzer")
        )
        return (
            len(reanalyzers) >= self.started
            and any(_share(each, "starved_seconds_total") >= _LEAST_STARVED for each in learners)
            and all(map(_is_at_full_speed, reanalyzers))
            and _mean(reanalyzers[0], "idle_cores") >= 1
            and self._has_gpu(reanalyzers)
            and _has_memory_for_another(reanalyzers[0][-1], self._window[-1])
        )

    def _has_gpu(self, reanalyzers: list[History]) -> bool:
        """A new one takes an idle GPU, or else shares one that is in use."""

        def has_room(history: History) -> bool:
            last = history[-1].metrics
            needed = 2 * (last["gpu_memory_bytes"] + _CUDA_CONTEXT_BYTES)
            is_free = last.get("gpu_free_bytes", 0) > needed
            return is_free and _mean(history, "gpu_busy_ratio") < SATURATED

        on_gpus = [each for each in reanalyzers if "gpu_memory_bytes" in each[-1].metrics]
        is_one_idle = self._may_move and any(each[-1].metrics.get("idle_gpus") for each in on_gpus)
        return is_one_idle or all(map(has_room, on_gpus))


def _pids(workers: list[pb.Worker]) -> list[int]:
    return [worker.pid for worker in workers]


def _is_at_full_speed(history: History) -> bool:
    """One that starts or compiles is busy too, but finishes no batches."""
    middle = len(history) // 2
    halves = (history[: middle + 1], history[middle:])
    is_steady = all(_rise(half, "batches_total") for half in halves)
    return is_steady and _share(history, "busy_seconds_total") >= _LEAST_BUSY


def _share(history: History, seconds: str) -> float:
    passed = _rise(history, "busy_seconds_total") + _rise(history, "waiting_seconds_total")
    return _rise(history, seconds) / passed if passed > 0 else 0.0


def _rise(history: History, name: str) -> float:
    return history[-1].metrics.get(name, 0) - history[0].metrics.get(name, 0)


def _mean(history: History, name: str) -> float:
    return mean(worker.metrics.get(name, 0) for worker in history)
