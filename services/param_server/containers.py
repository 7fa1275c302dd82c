"""Counts the crashes of workers in containers, whose engine would restart them for ever."""

import logging
import time
from dataclasses import dataclass, field

from mullzero.errors import InvalidMessageError, MullZeroError
from mullzero.runs.crashes import KILLED, Crashes
from mullzero.runs.record import RunRecord
from mullzero.v1 import param_server_pb2 as pb

from .members import ROLES, Members

log = logging.getLogger(__name__)


@dataclass
class _Process:
    crashes: Crashes
    started_at: float = field(default_factory=time.monotonic)
    cause: str = ""


class Containers:
    def __init__(self, record: RunRecord, members: Members) -> None:
        self._record, self._members = record, members
        self._processes: dict[str, _Process] = {}  # those that have not ended in order

    def hear(self, news: pb.ReportProcessRequest) -> str:
        """Why the run has to stop, if it has to."""
        if news.role not in ROLES or not news.host.isprintable():
            raise InvalidMessageError(f"A process has a host, and a role of {', '.join(ROLES)}.")
        name = f"The {news.role} on {news.host}"
        if not news.HasField("exit_code"):
            return self._start(name)
        if news.exit_code == MullZeroError.exit_code:
            self._processes.setdefault(name, _Process(Crashes(self._reached))).cause = news.cause
            return ""
        self._processes.pop(name, None)
        if not news.exit_code:
            return ""
        failure = f"{name} has given up. {news.cause}"
        if any(each.worker.host != news.host for each in self._members.of(news.role)):
            log.warning(failure)
            return ""
        return failure

    @property
    def _reached(self) -> int:
        return self._record.env_steps + self._record.updates

    def _start(self, name: str) -> str:
        last = self._processes.get(name)
        self._processes[name] = _Process(last.crashes if last else Crashes(self._reached))
        if not last or self._record.outcome:
            return ""
        lived = time.monotonic() - last.started_at
        last.crashes.add(self._reached, lived, blameless=not last.cause)
        cause = last.cause or KILLED
        if last.crashes.in_a_row > self._record.config.watchdog.max_restarts:
            return f"{name} keeps crashing. {cause}"
        log.warning("%s has restarted. %s", name, cause.splitlines()[0])
        return ""
