"""The learner over gRPC."""

import asyncio
from contextlib import suppress
from types import SimpleNamespace

from mullzero.base.waiting import Changes, drain, first_of
from mullzero.data.weights import Published
from mullzero.rpc.addresses import split_address
from mullzero.rpc.channels import Peer
from mullzero.rpc.codec import encode
from mullzero.rpc.collective import bind_nccl
from mullzero.rpc.membership import BROKEN, PARAM_SERVER
from mullzero.rpc.server import Api
from mullzero.rpc.weights import publish
from mullzero.rpc.worker import Service, Worker
from mullzero.store.backup import keep_ticking
from mullzero.v1 import param_server_pb2 as run_pb
from mullzero.v1.learner_pb2_grpc import add_LearnerServiceServicer_to_server
from mullzero.v1.param_server_pb2_grpc import ParamServerServiceStub
from mullzero.v1.replay_pb2 import TrainRequest
from mullzero.v1.replay_pb2_grpc import ReplayServiceStub

from .broadcaster import Broadcaster
from .intake import BatchIntake, GradientIntake
from .learner import Learner
from .processes import is_under_torchrun
from .readiness import until_all_are_ready
from .slots import LATEST, REANALYZE, SLOTS


class LearnerService(Service):
    """Trains on what reanalyzers send, at replay's pace, and publishes the weights."""

    role = "learner"
    reports_when_late = is_under_torchrun()  # the other ranks wait to be dismissed

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker)
        if worker.config.learner.direct_weights and worker.config.learner.replicas > 1:
            bind_nccl(split_address(worker.options.listen)[0])  # before the ranks take loopback
        self._learner = Learner(worker.config, worker.spec, worker.folder, worker.run_id)
        self._meter, self._changes = worker.meter, Changes()
        intake = GradientIntake if worker.config.learner.async_gradients else BatchIntake
        self._intake = intake(worker, self._learner, lambda: self._weights(REANALYZE).version)
        self._to_replay: asyncio.Queue[TrainRequest] = asyncio.Queue()
        self._epoch = 0
        self._all_are_ready = worker.config.pace.scheme != "rounds"
        counters = ("starved_seconds_total", "paced_seconds_total", "clipped_targets_total")
        self._meter.record(dict.fromkeys(counters, 0) | {"updates": self._learner.updates})
        worker.standing.updates = self._learner.updates
        self._broadcaster = Broadcaster(worker, self._learner.device, self._weights, self._changes)
        servicer = SimpleNamespace(Feed=self._intake.Feed, Broadcast=self._broadcaster.Broadcast)
        self.api = Api("mullzero.v1.LearnerService", servicer, add_LearnerServiceServicer_to_server)

    async def run(self) -> None:
        with_peers = self.worker.membership.with_peers
        await first_of(
            self._train(),
            self._broadcast(),
            keep_ticking(self._learner.backup, self._meter),
            with_peers(self._keep_publishing, PARAM_SERVER),
            with_peers(self._keep_pace, "replay"),
        )

    async def close(self) -> None:
        await self.worker.compute(self._learner.finish)
        self.worker.standing.updates = self._learner.updates
        if self._epoch:
            with suppress(*BROKEN, TimeoutError):
                async with self.worker.membership.param_server() as peer:
                    await asyncio.wait_for(self._publish(peer, LATEST), 2)
        await self.worker.compute(self._learner.close)

    async def _train(self) -> None:
        while True:
            priorities = await self._intake.next_update()
            self.worker.standing.updates = self._learner.updates
            request = TrainRequest(epoch=self._epoch, updates=self._learner.updates)
            encode(priorities, request.priorities)
            self._to_replay.put_nowait(request)
            self._changes.notify()

    async def _broadcast(self) -> None:
        await self._changes.until(lambda: self._epoch)
        await self._broadcaster.run()

    async def _keep_pace(self, replay: Peer) -> None:
        await self._changes.until(lambda: self._epoch)
        if not self._all_are_ready:  # replay leases no step of a round before it hears from us
            async with self.worker.membership.param_server() as peer:
                await until_all_are_ready(peer, self.worker.config)
            self._all_are_ready = True
        call = replay.stub(ReplayServiceStub).Train()
        if self._to_replay.empty():
            self._to_replay.put_nowait(
                TrainRequest(epoch=self._epoch, updates=self._learner.updates)
            )

        async def listen() -> None:
            async for response in call:
                self._intake.allow(response.updates_allowed)

        await first_of(listen(), drain(self._to_replay, call.write))

    async def _keep_publishing(self, peer: Peer) -> None:
        """A new connection may be to a restarted server, so it starts with every slot."""
        if not self._epoch:
            response = await peer.stub(ParamServerServiceStub).BeginEpoch(
                run_pb.BeginEpochRequest()
            )
            self._epoch = response.epoch
            self._changes.notify()
        sent: dict[str, int] = {}

        def outdated() -> list[str]:
            return [slot for slot in SLOTS if sent.get(slot) != self._weights(slot).version]

        while True:
            await self._changes.until(outdated)
            for slot in outdated():
                sent[slot] = await self._publish(peer, slot)

    async def _publish(self, peer: Peer, slot: str) -> int:
        weights = self._weights(slot)
        await publish(peer, run_pb.Slot.Value(f"SLOT_{slot.upper()}"), weights)
        return weights.version

    def _weights(self, slot: str) -> Published:
        return self._learner.slots[slot].published(self._epoch)
