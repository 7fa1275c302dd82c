"""Counts the crashes of workers in containers, whose engine would restart them for ever."""

import logging

from mullzero.errors import InvalidMessageError, MullZeroError
from mullzero.runs.crashes import Crashes
from mullzero.runs.record import RunRecord
from mullzero.v1 import param_server_pb2 as pb

from .members import ROLES, Members

log = logging.getLogger(__name__)


class Containers:
    def __init__(self, record: RunRecord, members: Members) -> None:
        self._record, self._members = record, members
        self._crashes: dict[str, Crashes] = {}  # of those that have not ended in order

    def hear(self, news: pb.ReportProcessRequest) -> str:
        """Why the run has to stop, if it has to."""
        if news.role not in ROLES or not news.host.isprintable():
            raise InvalidMessageError(f"A process has a host, and a role of {', '.join(ROLES)}.")
        name = f"The {news.role} on {news.host}"
        reached = self._record.env_steps + self._record.updates
        if not news.HasField("exit_code"):
            return self._start(name, reached)
        if news.exit_code == MullZeroError.exit_code:
            self._crashes.setdefault(name, Crashes(reached)).cause = news.cause
            return ""
        self._crashes.pop(name, None)
        if not news.exit_code:
            return ""
        failure = f"{name} has given up. {news.cause}"
        if any(each.worker.host != news.host for each in self._members.of(news.role)):
            log.warning(failure)
            return ""
        return failure

    def _start(self, name: str, reached: int) -> str:
        is_first = name not in self._crashes
        crashes = self._crashes.setdefault(name, Crashes(reached))
        if is_first or self._record.outcome:
            return ""
        cause = crashes.add_restart(reached)
        if crashes.in_a_row > self._record.config.watchdog.max_restarts:
            return f"{name} keeps crashing. {cause}"
        log.warning("%s has restarted. %s", name, cause.splitlines()[0])
        return ""
