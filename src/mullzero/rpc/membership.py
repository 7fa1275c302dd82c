"""A worker's place in a run: its heartbeats, what it is told, and its links to other services."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from dataclasses import replace
from typing import Any, NoReturn, TypeVar

import grpc

from mullzero.base.machine import idle_cores
from mullzero.base.waiting import Changes, first_of
from mullzero.errors import DivergenceError, FatalError, MullZeroError, PrematureError, UsageError
from mullzero.rpc.access import Access
from mullzero.rpc.addresses import reachable, split_address
from mullzero.rpc.channels import Peer, connect
from mullzero.rpc.status import STRIDE_STEPS, this_process
from mullzero.telemetry import Meter
from mullzero.v1 import param_server_pb2 as pb
from mullzero.v1.param_server_pb2_grpc import ParamServerServiceStub

log = logging.getLogger(__name__)

T = TypeVar("T")

HEARTBEAT_SECONDS = 1.0
PARAM_SERVER = "param_server"

_RETRY_SECONDS = 0.2
_MOST_BEATS = 10  # in the time of one
_FAREWELL_SECONDS = 2.0
_TLS_HINT = ". If the run uses TLS, give --tls-authority"
_TURNED_AWAY = (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.FAILED_PRECONDITION)
_REJECTED = (
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.RESOURCE_EXHAUSTED,
    grpc.StatusCode.ABORTED,
)
# The second is what a write raises on a call that has ended.
BROKEN = (grpc.aio.AioRpcError, asyncio.InvalidStateError)


class Membership:
    """Attends the parameter server, and attends it again after every break."""

    def __init__(self, address: str, access: Access, meter: Meter) -> None:
        self.access = access
        self.run = pb.AttendResponse()
        self.identity = this_process(meter.role)
        self.changes = Changes()
        self._address, self._meter = address, meter
        self._attendance: int | None = None  # tells one connection from the next
        self._waiting_for: set[str] = set()
        self._beat_now = asyncio.Event()
        self._leaving = False

    async def attend(self) -> None:
        """Runs until `leave` has been heard. Raises if the worker is turned away."""
        while True:
            try:
                async with self.param_server() as peer:
                    call = peer.stub(ParamServerServiceStub).Attend()
                    await first_of(self._listen(call), self._beat(call))
            except grpc.aio.AioRpcError as error:
                if error.code() in _TURNED_AWAY:
                    raise UsageError(f"{self._address} turned us away. {error.details()}") from None
                hint = "" if self.run.run_id or self.access.authority else _TLS_HINT
                self._note_waiting(PARAM_SERVER, f" at {self._address} ({error.details()}){hint}")
            self._attendance = None
            self.changes.notify()
            if self._leaving:
                return
            await asyncio.sleep(_RETRY_SECONDS)

    def param_server(self) -> AbstractAsyncContextManager[Peer]:
        return connect(self._address, self.access)

    def announce(self, address: str) -> None:
        self.identity.address = address
        self.beat_now()

    def beat_now(self) -> None:
        self._beat_now.set()

    async def leave(self, attending: Awaitable[None]) -> None:
        """Send a last heartbeat, so that the run's counts are exact."""
        self._leaving = True
        self.beat_now()
        with suppress(TimeoutError, MullZeroError):
            await asyncio.wait_for(attending, _FAREWELL_SECONDS)

    async def confirm_epoch(self, epoch: int) -> None:
        """Raise unless the parameter server has given it out. That news may be on its way."""
        if epoch <= self.run.epoch:
            return
        if not await self.changes.until(lambda: epoch <= self.run.epoch, HEARTBEAT_SECONDS):
            raise PrematureError(f"The parameter server has announced no epoch {epoch}.")

    async def report_failure(self, error: FatalError) -> None:
        diverged = isinstance(error, DivergenceError)
        request = pb.ReportFailureRequest(cause=f"{self._meter.role}: {error}", diverged=diverged)
        with suppress(*BROKEN):
            async with self.param_server() as peer:
                await peer.stub(ParamServerServiceStub).ReportFailure(
                    request, timeout=_FAREWELL_SECONDS
                )

    async def with_peers(self, session: Callable[..., Awaitable[None]], *roles: str) -> NoReturn:
        """Run `session(*peers)` for ever: anew whenever a call breaks or a service moves."""
        while True:
            for role in roles:
                if not self._whereabouts(role):
                    self._note_waiting(role)
            await self.changes.until(lambda: all(map(self._whereabouts, roles)))
            try:
                await self._hold_session(session, roles)
            except BROKEN as error:
                if isinstance(error, grpc.aio.AioRpcError) and error.code() in _REJECTED:
                    raise MullZeroError(f"{' or '.join(roles)} said: {error.details()}") from None
                for role in roles:
                    self._note_waiting(role)
            await asyncio.sleep(_RETRY_SECONDS)

    async def once(self, session: Callable[..., Awaitable[T]], *roles: str) -> T:
        """As `with_peers`, until the session has run to its end. Returns its result."""
        done, results = asyncio.Event(), list[T]()

        async def to_the_end(*peers: Peer) -> None:
            results.append(await session(*peers))
            done.set()

        await first_of(self.with_peers(to_the_end, *roles), done.wait())
        return results[0]

    async def _hold_session(
        self, session: Callable[..., Awaitable[None]], roles: tuple[str, ...]
    ) -> None:
        places = [place for role in roles if (place := self._whereabouts(role))]
        moved = self.changes.until(lambda: any(map(self._has_moved, roles, places)))
        async with AsyncExitStack() as stack:
            peers = [await stack.enter_async_context(connect(at, self.access)) for at, _ in places]
            await first_of(session(*peers), moved, self._note_arrival(peers, roles))

    def _whereabouts(self, role: str) -> tuple[str, int] | None:
        if role == PARAM_SERVER:
            return None if self._attendance is None else (self._address, self._attendance)
        if role not in self.run.addresses:
            return None
        return reachable(self.run.addresses[role], split_address(self._address)[0]), 0

    def _has_moved(self, role: str, place: tuple[str, int]) -> bool:
        # Absence is no move: a restarted parameter server has yet to hear from everyone.
        return self._whereabouts(role) not in (None, place)

    async def _note_arrival(self, peers: list[Peer], roles: tuple[str, ...]) -> None:
        for peer in peers:
            await peer.channel.channel_ready()
        self._note_reached(*roles)
        await asyncio.Future()

    def _note_waiting(self, name: str, detail: str = "") -> None:
        if name not in self._waiting_for and not self._leaving:
            self._waiting_for.add(name)
            log.info("Waiting for %s%s.", name, detail)

    def _note_reached(self, *names: str) -> None:
        for name in self._waiting_for.intersection(names):
            self._waiting_for.remove(name)
            log.info("Reached %s.", name)

    async def _listen(self, call: Any) -> None:
        async for run in call:
            if self.run.run_id and (run.config, run.spec) != (self.run.config, self.run.spec):
                raise MullZeroError("The run's config has changed. Restart this worker.")
            self.run, self._attendance = run, run.number
            self.access = replace(self.access, run_id=run.run_id)
            self._note_reached(PARAM_SERVER)
            self.changes.notify()

    async def _beat(self, call: Any) -> None:
        with suppress(*BROKEN):  # the listener hears why
            while True:
                last = self._leaving
                self._beat_now.clear()
                self._meter.record({"idle_cores": idle_cores()})
                request = pb.AttendRequest(worker=self.identity)
                request.worker.metrics.update(self._meter.snapshot())
                request.worker.waiting_for = ", ".join(sorted(self._waiting_for))
                await call.write(request)
                if last:
                    await call.done_writing()
                    break
                await self._rest(request.worker.standing)
        await asyncio.Future()

    async def _rest(self, told: pb.WorkerState) -> None:
        """Until the next heartbeat, which comes early when the run's steps have made a stride."""
        looks = _MOST_BEATS if told.HasField("env_steps") else 1
        for _ in range(looks):
            with suppress(TimeoutError):
                # Not `wait_for`, which on Python 3.11 can swallow a cancellation.
                async with asyncio.timeout(HEARTBEAT_SECONDS / looks):
                    await self._beat_now.wait()
                    return
            if self.identity.standing.env_steps // STRIDE_STEPS != told.env_steps // STRIDE_STEPS:
                return
