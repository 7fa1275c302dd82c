"""Searches the requests that wait together as one batch, with long ones out of the way."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial

from mullzero.agent.episodes import Position
from mullzero.agent.searcher import Searcher, simulations_of
from mullzero.data.versions import update_of
from mullzero.runs.stored_agent import StoredAgent
from mullzero.telemetry import Meter

_LONG_THREADS = 4
_MOST_ROWS, _MOST_SIMULATIONS = 256, 1 << 16  # of a batch, unless one request has more
_MOST_QUICK_ROWS = 16  # of a request
_MODEST_SECONDS, _MODEST_SIMULATIONS = 1, 1024  # of a request, in all
_QUARANTINE_SECONDS = 600
_QUIET_TURNS = 3  # of the event loop, in which a message gets from gRPC to `decide`


@dataclass(eq=False, slots=True)
class Job:
    """One request's positions."""

    positions: list[Position]
    simulations: int | None  # None for the server's own count
    seconds: float | None
    connection: str
    arrived: float
    done: asyncio.Future[int] = field(default_factory=asyncio.Future)
    is_alone: bool = False  # whether it may be what makes a search fail

    @property
    def kind(self) -> object:
        """Jobs of one kind can share a search."""
        kind = self.simulations, self.seconds, self.positions[0].env is None
        return self if self.is_alone else kind


class _Lane:
    """A thread, and the searcher that only it uses. That is built when it is first needed."""

    def __init__(self, build: Callable[[StoredAgent], Searcher]) -> None:
        self.thread, self._build = ThreadPoolExecutor(1, "search"), build
        self.searcher: Searcher | None = None
        self.jobs: list[Job] = []

    def search(self, stored: StoredAgent, usual: int) -> Exception | None:
        first = self.jobs[0]
        positions = [position for job in self.jobs for position in job.positions]
        try:
            self.searcher = self.searcher or self._build(stored)
            if self.searcher.stored is not stored:
                self.searcher.load(stored)
            left = first.seconds and max(1e-3, first.arrived + first.seconds - time.monotonic())
            simulations = usual if first.simulations is None else first.simulations
            self.searcher.decide(positions, simulations, left)
        except Exception as error:
            return error
        return None


class Batcher:
    """One thread takes the requests for the usual search or less, and a few take all others.

    A connection holds up only one of those few at a time, and the last is kept for modest requests.
    The jobs of a search that fails are tried again alone, and so are the next ones of a connection
    whose job fails then. Use it on the event loop.
    """

    def __init__(
        self,
        stored: StoredAgent,
        simulations: int | None,
        build: Callable[[bool, StoredAgent], Searcher],
        meter: Meter,
    ) -> None:
        """`build` is also told whether it is for the thread of the usual search."""
        self._simulations, self._meter, self._loop = simulations, meter, asyncio.get_running_loop()
        self._quick = _Lane(partial(build, True))
        self._long = [_Lane(partial(build, False)) for _ in range(_LONG_THREADS)]
        self._quarantined: set[str] = set()
        self._quick_jobs: dict[Job, None] = {}  # ordered sets
        self._long_jobs: dict[Job, None] = {}
        self._is_gathering = False
        self.use(stored)

    def use(self, stored: StoredAgent) -> None:
        """From the next batch on."""
        self.stored, self.usual = stored, simulations_of(stored, self._simulations)
        self._meter.record({"weights_updates": update_of(stored.version)})

    async def decide(self, job: Job) -> int:
        """Returns the version of the weights that did."""
        is_brief = not job.seconds and (job.simulations or 0) <= self.usual
        job.is_alone = job.connection in self._quarantined
        is_quick = is_brief and len(job.positions) <= _MOST_QUICK_ROWS and not job.is_alone
        (self._quick_jobs if is_quick else self._long_jobs)[job] = None
        timer = self._loop.call_later(job.seconds / 2, self._hurry, job) if job.seconds else None
        self._gather()
        try:
            return await job.done
        finally:  # Its client may have gone.
            self._quick_jobs.pop(job, None)
            self._long_jobs.pop(job, None)
            if timer:
                timer.cancel()

    async def close(self) -> None:
        for lane in (self._quick, *self._long):
            if lane.searcher and not lane.jobs:
                await self._loop.run_in_executor(lane.thread, lane.searcher.close)
            lane.thread.shutdown(wait=False)

    def _hurry(self, job: Job) -> None:
        """A deadline is kept even while others hold the threads for long searches."""
        if job in self._long_jobs and len(job.positions) <= _MOST_QUICK_ROWS and not job.is_alone:
            job.simulations, job.seconds = min(self.usual, self.stored.simulations), None
            self._quick_jobs[job] = self._long_jobs.pop(job)
            self._gather()

    def _gather(self) -> None:
        if not self._is_gathering:
            self._is_gathering = True
            self._loop.call_soon(self._start, -1, 0)

    def _start(self, before: int, quiet_turns: int) -> None:
        """Once no more requests are coming in. It waits for none that has yet to arrive."""
        waiting = len(self._quick_jobs) + len(self._long_jobs)
        quiet_turns = quiet_turns + 1 if waiting == before else 0
        if quiet_turns < _QUIET_TURNS and 1 < waiting < _MOST_ROWS:
            self._loop.call_soon(self._start, waiting, quiet_turns)
            return
        self._is_gathering = False
        if self._quick_jobs and not self._quick.jobs:
            self._run(self._quick, self._quick_jobs, [*self._quick_jobs])
        for lane in self._long if self._long_jobs else ():
            served = {job.connection for each in self._long for job in each.jobs}
            fair = [job for job in self._long_jobs if job.connection not in served]
            if lane is self._long[-1]:
                fair = [*filter(self._is_modest, fair)]
            if fair and not lane.jobs:
                self._run(lane, self._long_jobs, fair)

    def _is_modest(self, job: Job) -> bool:
        if job.connection in self._quarantined:
            return False
        if job.seconds:
            return job.seconds <= _MODEST_SECONDS
        return len(job.positions) * self._count(job) <= max(_MODEST_SIMULATIONS, self.usual)

    def _count(self, job: Job) -> int:
        return self.usual if job.simulations is None else job.simulations

    def _run(self, lane: _Lane, queue: dict[Job, None], candidates: list[Job]) -> None:
        """The oldest job, and those that can go with it."""
        kind, rows = candidates[0].kind, 0
        room = min(_MOST_ROWS, 1 + _MOST_SIMULATIONS // (1 + self._count(candidates[0])))
        for job in candidates:
            if rows < room and job.kind == kind:
                del queue[job]
                lane.jobs.append(job)
                rows += len(job.positions)
        lane.thread.submit(self._search, lane, self.stored, self.usual)

    def _search(self, lane: _Lane, stored: StoredAgent, usual: int) -> None:
        """On the lane's thread."""
        with self._meter.timing("busy_seconds_total") if lane is self._quick else nullcontext():
            error = lane.search(stored, usual)
        self._loop.call_soon_threadsafe(self._finish, lane, stored.version, error)

    def _finish(self, lane: _Lane, version: int, error: Exception | None) -> None:
        jobs, lane.jobs = lane.jobs, []
        now, rows, seconds = time.monotonic(), 0, 0.0
        for job in jobs:
            if error:
                self._fail(job, error, is_its_own=len(jobs) == 1 and lane is not self._quick)
            elif not job.done.cancelled():
                job.done.set_result(version)
                rows += len(job.positions)
                seconds += len(job.positions) * (now - job.arrived)
        counts = {
            "agent_searches_total": 1,
            "agent_decisions_total": rows,
            "agent_delay_seconds_total": seconds,
        }
        self._meter.record(counts)
        if self._quick_jobs or self._long_jobs:
            self._gather()

    def _fail(self, job: Job, error: Exception, *, is_its_own: bool) -> None:
        if is_its_own and job.connection not in self._quarantined:
            self._quarantined.add(job.connection)
            self._loop.call_later(_QUARANTINE_SECONDS, self._quarantined.remove, job.connection)
        if job.done.cancelled():
            return
        if is_its_own:
            job.done.set_exception(error)
        else:
            job.is_alone, self._long_jobs[job] = True, None
