"""Who is attending, where, and how each spends its time."""

import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from mullzero.envs.info import checked_info
from mullzero.errors import InvalidMessageError
from mullzero.rpc.addresses import is_loopback, reachable
from mullzero.rpc.status import merged_metrics
from mullzero.telemetry.catalogue import is_metric
from mullzero.v1 import param_server_pb2 as pb

ROLES = ("replay", "actor", "reanalyzer", "learner", "evaluator")

_SERVERS = ("replay", "learner")
_RATE_HEARTBEATS = 10
_RATE_GAP_SECONDS = 0.9
_LONGEST_TEXT = 300


@dataclass(eq=False)
class Member:
    """A worker, as its latest heartbeats show it."""

    host: str
    """The one that its calls come from."""
    worker: pb.Worker = field(default_factory=pb.Worker)
    history: deque[tuple[float, dict[str, float]]] = field(
        default_factory=lambda: deque(maxlen=_RATE_HEARTBEATS)
    )

    @property
    def heard_at(self) -> float:
        return self.history[-1][0]

    def hear(self, worker: pb.Worker, now: float) -> None:
        if worker.role not in ROLES or self.worker.role not in ("", worker.role):
            raise InvalidMessageError(f"A worker's role is one of {', '.join(ROLES)}, for good.")
        texts = (worker.host, worker.address, worker.metrics_address, worker.waiting_for)
        if not all(text.isprintable() and len(text) <= _LONGEST_TEXT for text in texts):
            raise InvalidMessageError(f"A heartbeat's texts are up to {_LONGEST_TEXT} printables.")
        metrics = {name: value for name, value in worker.metrics.items() if is_metric(name)}
        if not all(map(math.isfinite, metrics.values())):
            raise InvalidMessageError("A heartbeat holds a metric that is not finite.")
        standing = worker.standing
        if standing.HasField("reward_scale") and not 0 < standing.reward_scale < math.inf:
            raise InvalidMessageError("A heartbeat's reward scale is out of range.")
        if not math.isfinite(standing.reward_offset):
            raise InvalidMessageError("A heartbeat's reward offset is not finite.")
        self.worker = pb.Worker(
            role=worker.role,
            host=worker.host,
            pid=worker.pid,
            address=self._placed(worker.address),
            metrics_address=self._placed(worker.metrics_address),
            metrics=metrics,
            waiting_for=worker.waiting_for,
            standing=standing,
            info=checked_info(worker.info),
        )
        if len(self.history) > 1 and self.heard_at - self.history[-2][0] < _RATE_GAP_SECONDS:
            self.history.pop()  # Early heartbeats would shorten the time that rates cover.
        self.history.append((now, metrics))

    def rate(self, name: str) -> float:
        """How much a metric has lately risen each second."""
        (start, old), (end, new) = self.history[0], self.history[-1]
        return (new.get(name, 0) - old.get(name, 0)) / (end - start) if end > start else 0.0

    def mean(self, name: str) -> float:
        """What a gauge has lately shown."""
        return sum(metrics.get(name, 0) for _, metrics in self.history) / len(self.history)

    def _placed(self, address: str) -> str:
        """A worker on this machine keeps "every interface": each caller has its own name for it."""
        placed = address and reachable(address, self.host)
        return address if is_loopback(self.host) else placed


class Members(list[Member]):
    """In order of arrival."""

    def __init__(self, members: Iterable[Member] = ()) -> None:
        super().__init__(members)
        self.lost: set[str] = set()
        """The roles of which one has served and left."""

    def remove(self, member: Member) -> None:
        super().remove(member)
        if member.worker.address:
            self.lost.add(member.worker.role)

    def of(self, role: str) -> list[Member]:
        return [member for member in self if member.worker.role == role]

    def addresses(self) -> dict[str, str]:
        """Of two in one role the later counts: the earlier has died, and will soon be missed."""
        workers = (member.worker for role in _SERVERS for member in self.of(role))
        return {worker.role: worker.address for worker in workers if worker.address}

    def workers(self, now: float) -> list[pb.Worker]:
        workers = []
        for role in ROLES:
            for member in self.of(role):
                workers.append(worker := pb.Worker())
                worker.CopyFrom(member.worker)
                worker.silent_seconds = now - member.heard_at
        return workers

    def metrics(self) -> dict[str, float]:
        return merged_metrics(member.worker for member in self)
