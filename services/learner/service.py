"""The learner over gRPC."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial

from mullzero.frames import unpack_frames
from mullzero.records import Array, Batch
from mullzero.rpc.channels import DEADLINE_SECONDS, Peer
from mullzero.rpc.codec import decode, encode
from mullzero.rpc.guard import Call
from mullzero.rpc.membership import BROKEN, PARAM_SERVER
from mullzero.rpc.server import Api
from mullzero.rpc.weights import publish
from mullzero.rpc.worker import Service, Worker
from mullzero.v1 import param_server_pb2 as run_pb
from mullzero.v1.learner_pb2 import FeedRequest, FeedResponse
from mullzero.v1.learner_pb2_grpc import add_LearnerServiceServicer_to_server
from mullzero.v1.param_server_pb2_grpc import ParamServerServiceStub
from mullzero.v1.replay_pb2 import TrainRequest
from mullzero.v1.replay_pb2_grpc import ReplayServiceStub
from mullzero.versions import update_of, version_of
from mullzero.waiting import Changes, drain, first_of

from .credits import Credits
from .learner import Learner
from .slots import LATEST, REANALYZE, SLOTS

log = logging.getLogger(__name__)

Outbox = asyncio.Queue[FeedResponse]


class LearnerService(Service):
    """Grants credits as far as replay's pace allows, and trains on the batches that they bring."""

    role = "learner"

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker)
        self._learner = Learner(worker.config, worker.spec, worker.folder, worker.run_id)
        self._meter, self._changes = worker.meter, Changes()
        self._credits = Credits[Outbox](worker.config.learner.credits, self._learner.updates)
        self._batches: asyncio.Queue[tuple[Batch, Array, int]] = asyncio.Queue()
        self._to_replay: asyncio.Queue[TrainRequest] = asyncio.Queue()
        self._epoch = self._updates_allowed = 0
        counters = ("starved_seconds_total", "paced_seconds_total", "clipped_targets_total")
        self._meter.record(dict.fromkeys(counters, 0) | {"updates": self._learner.updates})
        self.api = Api("mullzero.v1.LearnerService", self, add_LearnerServiceServicer_to_server)

    async def run(self) -> None:
        with_peers = self.worker.membership.with_peers
        await first_of(
            self._train(),
            with_peers(self._keep_publishing, PARAM_SERVER),
            with_peers(self._keep_pace, "replay"),
        )

    async def close(self) -> None:
        await self.worker.compute(self._learner.finish)
        self._meter.record({"updates": self._learner.updates})
        if self._epoch:
            with suppress(*BROKEN):
                async with self.worker.membership.param_server() as peer:
                    await asyncio.wait_for(self._publish(peer, LATEST), 2)

    async def Feed(self, requests: AsyncIterator[FeedRequest], call: Call) -> None:
        outbox = Outbox()
        self._credits.join(outbox)
        if 2 * self._credits.holders > (size := self.worker.config.learner.credits):
            log.warning(
                "%d credits cannot keep %d reanalyzers busy. Raise learner.credits to twice that.",
                size,
                self._credits.holders,
            )
        try:
            self._grant()
            await first_of(self._receive(requests, outbox), drain(outbox, call.write))
        finally:
            self._credits.leave(outbox)
            self._grant()

    async def _receive(self, requests: AsyncIterator[FeedRequest], outbox: Outbox) -> None:
        async for request in requests:
            batch = decode(request.batch, Batch, self.worker.layout)
            observations = unpack_frames(batch.frames, self.worker.spec)
            self._credits.redeem(outbox, request.ticket, request.version)
            self._batches.put_nowait((batch, observations, request.version))

    def _grant(self) -> None:
        version = self._version(REANALYZE)
        for outbox, ticket in self._credits.grant(self._updates_allowed, version):
            outbox.put_nowait(FeedResponse(ticket=ticket, version=version))

    async def _train(self) -> None:
        while True:
            paced = self._credits.is_held_back(self._updates_allowed)
            with self._meter.timing("paced_seconds_total" if paced else "starved_seconds_total"):
                batch, observations, version = await self._batches.get()
            staleness = self._learner.updates - update_of(version)
            update = partial(self._learner.update, batch, observations)
            priorities, figures = await self.worker.compute(update)
            figures["queued_batches"] = self._batches.qsize()
            self._meter.record(figures | {"reanalyze_staleness_updates": staleness})
            request = TrainRequest(epoch=self._epoch, updates=self._learner.updates)
            encode(priorities, request.priorities)
            self._to_replay.put_nowait(request)
            self._credits.release()
            self._grant()
            self._changes.notify()

    async def _keep_pace(self, replay: Peer) -> None:
        await self._changes.until(lambda: self._epoch)
        call = ReplayServiceStub(replay.channel).Train(metadata=replay.metadata)
        if self._to_replay.empty():
            self._to_replay.put_nowait(
                TrainRequest(epoch=self._epoch, updates=self._learner.updates)
            )

        async def listen() -> None:
            async for response in call:
                self._updates_allowed = response.updates_allowed
                self._grant()

        await first_of(listen(), drain(self._to_replay, call.write))

    async def _keep_publishing(self, peer: Peer) -> None:
        """A new connection may be to a restarted server, so it starts with every slot."""
        if not self._epoch:
            response = await ParamServerServiceStub(peer.channel).BeginEpoch(
                run_pb.BeginEpochRequest(), metadata=peer.metadata, timeout=DEADLINE_SECONDS
            )
            self._epoch = response.epoch
            self._changes.notify()
        sent: dict[str, int] = {}

        def outdated() -> list[str]:
            return [slot for slot in SLOTS if sent.get(slot) != self._version(slot)]

        while True:
            await self._changes.until(outdated)
            for slot in outdated():
                sent[slot] = await self._publish(peer, slot)

    async def _publish(self, peer: Peer, slot: str) -> int:
        weights = self._learner.slots[slot].published(self._epoch)
        await publish(peer, run_pb.Slot.Value(f"SLOT_{slot.upper()}"), weights)
        return weights.version

    def _version(self, slot: str) -> int:
        return version_of(self._epoch, self._learner.slots[slot].update)
