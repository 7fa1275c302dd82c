"""Replay over gRPC."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import TypeVar

from google.protobuf.message import Message

from mullzero.base.waiting import Changes, first_of
from mullzero.data.frame_ids import Recipient, Window
from mullzero.data.records import Chunk, Lease, Priorities, Refresh
from mullzero.data.versions import epoch_of
from mullzero.errors import InvalidMessageError
from mullzero.rpc.codec import decode, encode
from mullzero.rpc.guard import Call
from mullzero.rpc.server import Api
from mullzero.rpc.worker import Service, Worker
from mullzero.store.backup import keep_ticking
from mullzero.v1 import replay_pb2 as pb
from mullzero.v1.replay_pb2_grpc import add_ReplayServiceServicer_to_server

from .replay import Replay
from .sizing import context_bytes

_LEASE_WAIT_SECONDS = 1.0
_TICK_SECONDS = 0.25
_LAST_EPOCH = epoch_of(2**63 - 1)
_LIGHT_BYTES = 2**20
"""Of a context that takes about a millisecond to make."""

T = TypeVar("T")


class ReplayService(Service):
    """Requests take turns with replay, in order."""

    role = "replay"
    reports_when_late = True

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker)
        recorded = worker.membership.run.env_steps
        self._replay = Replay(worker.config, worker.spec, worker.folder, worker.run_id, recorded)
        self._meter, self._layout, self._changes = worker.meter, worker.layout, Changes()
        self._turn, self._large_batches = asyncio.Lock(), context_bytes(self._layout) > _LIGHT_BYTES
        self._note_metrics()
        self._note_standing()
        self.api = Api("mullzero.v1.ReplayService", self, add_ReplayServiceServicer_to_server)

    async def run(self) -> None:
        uploading = keep_ticking(self._replay.backup, self._meter)
        await first_of(self._keep_time(), self._keep_saving(), uploading)

    async def close(self) -> None:
        await self._do(self._replay.close, heavy=True)
        self._note_metrics()

    async def Lease(self, request: pb.LeaseRequest, _: Call) -> pb.LeaseResponse:
        _check_actor(request.actor_id)

        def lease() -> Lease:
            return self._replay.lease(request.actor_id, request.wanted, time.monotonic())

        if not (held := await self._do(lease)).steps and request.wanted:
            patience = min(_LEASE_WAIT_SECONDS, self.worker.config.replay.lease_seconds / 3)
            await self._changes.until(lambda: self._replay.leasable(request.wanted), patience)
            held = await self._do(lease)
        return pb.LeaseResponse(**vars(held))

    async def Append(self, request: pb.AppendRequest, _: Call) -> pb.AppendResponse:
        _check_actor(request.actor_id)

        def append() -> None:
            chunk = decode(request.chunk, Chunk, self._layout)
            self._replay.append(
                request.actor_id, request.token, request.sequence, chunk, request.abandoned
            )
            self._note_standing()

        await self._do(append, heavy=True)
        self._changes.notify()
        return pb.AppendResponse()

    async def Sample(self, requests: AsyncIterator[pb.SampleRequest], call: Call) -> None:
        reanalyzer = Recipient(self.worker.config)
        async for request in requests:
            if not request.WhichOneof("request"):
                raise InvalidMessageError("A request for samples holds a claim or a refresh.")
            if request.HasField("refresh"):
                await self._do(partial(self._refresh, request.refresh), self._large_batches)
                continue
            if not self._replay.can_sample:
                await self._changes.until(lambda: self._replay.can_sample)
            await self._until_played(request.claim.ticket)
            answer = partial(self._answer, request.claim, reanalyzer)
            await call.write(await self._do(answer, self._large_batches))

    async def Train(self, requests: AsyncIterator[pb.TrainRequest], call: Call) -> None:
        if (first := await anext(requests, None)) is not None:
            await self._hear(first)
            await first_of(self._hear_all(requests), self._tell_allowance(call))

    async def _do(self, work: Callable[[], T], heavy: bool = False) -> T:
        """One thing at a time. A thread is worth its cost only for the disk and for bulk."""

        async def elsewhere() -> T:
            async with self._turn:
                return await self.worker.compute(work)

        if heavy:  # shielded, or a caller that hangs up would end the turn before the work
            return await asyncio.shield(elsewhere())
        async with self._turn:
            with self._meter.timing("busy_seconds_total"):
                return work()

    async def _until_played(self, ticket: int) -> None:
        """The learner's credits outlive a replay that has lost steps."""
        if self._replay.awaits_steps(ticket):
            await self._changes.until(lambda: not self._replay.awaits_steps(ticket))

    def _refresh(self, message: Message) -> None:
        self._replay.refresh(decode(message, Refresh, self._layout))

    def _answer(self, claim: pb.Claim, reanalyzer: Recipient) -> pb.SampleResponse:
        if claim.HasField("refresh"):
            self._refresh(claim.refresh)
        response = pb.SampleResponse(ticket=claim.ticket)
        select = partial(reanalyzer.select, Window(claim.window.start, claim.window.stop))
        encode(self._replay.assign(claim.ticket, claim.version, select), response.assignment)
        self._meter.record({"contexts_total": 1})
        return response

    def _note_metrics(self) -> None:
        metrics = self._replay.metrics()
        del metrics["env_steps"]
        self._meter.record(metrics)

    def _note_standing(self) -> None:
        """Only of what is on disk: memory runs ahead when a write fails."""
        self._meter.record({"env_steps": self._replay.env_steps})
        self.worker.standing.env_steps = self._replay.env_steps
        for name, unit in self._replay.reward_units.items():
            setattr(self.worker.standing, name, unit)

    async def _hear(self, request: pb.TrainRequest) -> None:
        if not 0 < request.epoch <= _LAST_EPOCH:
            raise InvalidMessageError(f"A learner's epoch must be 1 to {_LAST_EPOCH:,}.")
        await self.worker.membership.confirm_epoch(request.epoch)  # or it would lock learners out
        given = request.HasField("priorities")
        priorities = decode(request.priorities, Priorities, self._layout) if given else None
        await self._do(
            partial(self._replay.note_updates, request.epoch, request.updates, priorities)
        )
        self._changes.notify()

    async def _hear_all(self, requests: AsyncIterator[pb.TrainRequest]) -> None:
        async for request in requests:
            await self._hear(request)

    async def _tell_allowance(self, call: Call) -> None:
        allowed = self._replay.updates_allowed
        while True:
            await call.write(pb.TrainResponse(updates_allowed=allowed))
            allowed = await self._changes.from_value(allowed, lambda: self._replay.updates_allowed)

    async def _keep_time(self) -> None:
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            await self._do(lambda: self._replay.expire_leases(time.monotonic()))
            self._note_metrics()
            self._changes.notify()

    async def _keep_saving(self) -> None:
        while True:
            await asyncio.sleep(self.worker.config.learner.checkpoint_seconds)
            await self._do(self._replay.save, heavy=True)


def _check_actor(actor_id: str) -> None:
    if not 0 < len(actor_id) <= 64:
        raise InvalidMessageError("An actor's id must have 1 to 64 characters.")
