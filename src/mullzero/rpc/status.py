"""The state of a run, for whoever watches it."""

import os
import socket
import time
from collections import defaultdict, deque
from collections.abc import AsyncGenerator, Iterable
from datetime import timedelta

from mullzero.base.numbers import figure
from mullzero.rpc.access import Access
from mullzero.rpc.channels import connect
from mullzero.runs.scalars import under
from mullzero.telemetry.catalogue import SHARED_METRICS
from mullzero.v1 import param_server_pb2 as pb
from mullzero.v1.param_server_pb2_grpc import ParamServerServiceStub

STRIDE_STEPS = 100
"""Whoever follows the steps hears of each multiple of this, and not only once a second."""

_MATCHES = (
    "won {eval_wins:.0%} drew {eval_draws:.0%} lost {eval_losses:.0%}  "
    "rating {rating:.0f} ±{rating_margin:.0f}"
)
_PAIRS = "pairs of games: " + _MATCHES.replace("eval_", "eval_pair_")


async def watch_status(
    address: str, access: Access, *, follow_steps: bool = False
) -> AsyncGenerator[pb.WatchStatusResponse]:
    request = pb.WatchStatusRequest(follow_steps=follow_steps)
    async with connect(address, access) as peer:
        async for status in peer.stub(ParamServerServiceStub).WatchStatus(request):
            yield status


def this_process(role: str) -> pb.Worker:
    return pb.Worker(role=role, host=socket.gethostname(), pid=os.getpid())


def merged_metrics(workers: Iterable[pb.Worker]) -> dict[str, float]:
    """Counters summed and gauges averaged. Shared names get their role."""
    merged: dict[str, list[float]] = {}
    for worker in workers:
        for name, value in {**worker.metrics, **under("train_info", worker.info)}.items():
            key = f"{worker.role}_{name}" if name in SHARED_METRICS else name
            merged.setdefault(key, []).append(value)
    return {
        name: sum(values) / (1 if name.endswith("_total") and "/" not in name else len(values))
        for name, values in sorted(merged.items())
    }


def phase_name(phase: pb.Phase.ValueType) -> str:
    return pb.Phase.Name(phase).removeprefix("PHASE_").lower()


def headline(status: pb.WatchStatusResponse) -> str:
    parts = [
        f"steps {status.env_steps:,}/{status.env_steps_budget:,}",
        f"updates {status.updates:,}/{status.updates_budget:,}",
    ]
    if status.HasField("train_return"):
        parts.append(f"training return {figure(status.train_return)}")
    if status.HasField("score"):
        parts.append(f"score {figure(status.score)}")
    elif status.matches:
        form = _PAIRS if "eval_pair_wins" in status.matches else _MATCHES
        parts.append(form.format_map(defaultdict(float, status.matches)))
    elif status.HasField("eval_return"):
        parts.append(f"eval {figure(status.eval_return)} (best {figure(status.best_return)})")
    return "  ".join(parts)


class Pacer:
    """Adds to the headline how long the budget will last. Reaching the target ends a run sooner."""

    def __init__(self) -> None:
        self._samples: deque[tuple[float, int]] = deque(maxlen=30)

    @property
    def is_stuck(self) -> bool:
        counts = [updates for _, updates in self._samples]
        return not counts or (len(counts) > 2 and counts[-3] == counts[-1])

    def headline(self, status: pb.WatchStatusResponse) -> str:
        """Call it about once a second."""
        if not status.updates:
            return headline(status)
        self._samples.append((now := time.monotonic(), status.updates))
        then, updates = self._samples[0]
        if not updates < status.updates < status.updates_budget:
            return headline(status)
        left = (status.updates_budget - status.updates) * (now - then) / (status.updates - updates)
        return f"{headline(status)}  time left {timedelta(seconds=round(left))}"
