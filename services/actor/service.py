"""An actor over gRPC."""

import asyncio
import logging
import time
import uuid

import grpc

from mullzero.base.waiting import first_of
from mullzero.data.records import Lease
from mullzero.data.versions import update_of
from mullzero.rpc.channels import Peer
from mullzero.rpc.codec import encode
from mullzero.rpc.receiver import Receiver
from mullzero.rpc.shared_env import SharedEnv
from mullzero.rpc.worker import Service, Worker
from mullzero.v1 import param_server_pb2 as run_pb
from mullzero.v1 import replay_pb2 as pb
from mullzero.v1.replay_pb2_grpc import ReplayServiceStub

from .actor import Actor

log = logging.getLogger(__name__)

_CHUNK_SECONDS = 1.0


class ActorService(Service):
    """Lease, play, append."""

    role = "actor"
    leaves_at = run_pb.PHASE_FINAL_EVALUATION

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker)
        self._shared_env = worker.shared_env or SharedEnv()
        first = worker.shared_env.instance if worker.shared_env else None
        self._actor = Actor(worker.config, worker.spec, worker.number, first)
        self._weights = Receiver(run_pb.SLOT_SELF_PLAY, worker, self._actor.planner.device)
        self._id, self._sequence = uuid.uuid4().hex, 0
        # Outlasts a broken connection, so that its chunk is sent again and never skipped.
        self._playing: asyncio.Task[pb.AppendRequest] | None = None

    async def run(self) -> None:
        self._shared_env.has_actor.set()
        await first_of(self._weights.run(), self.worker.membership.with_peers(self._act, "replay"))

    async def close(self) -> None:
        if self._playing:
            self._playing.cancel()
        await self.worker.compute(self._actor.close)

    async def _act(self, replay: Peer) -> None:
        await self._weights.wait_for(lambda _: True)
        self.worker.standing.ready = True
        while True:
            if self._playing is None:
                lease = await self._lease(replay, self._actor.wanted)
                if not lease.steps:
                    continue
                self._playing = asyncio.create_task(self._play(lease))
            while not await self._ends_before_renewal(self._playing):
                await self._lease(replay, wanted=0)
            await self._append(replay, self._playing.result())
            self._playing = None

    async def _ends_before_renewal(self, playing: asyncio.Task[pb.AppendRequest]) -> bool:
        lease_seconds, started = self.worker.config.replay.lease_seconds, time.monotonic()
        await asyncio.wait([playing], timeout=lease_seconds / 3)
        if (frozen := time.monotonic() - started) > lease_seconds:
            # Were it always a slow reset, replay would never see an episode end.
            log.warning(
                f"The actor could not renew its lease for {frozen:.1f} s, and loses the steps in "
                "its hands. Unless it was suspended, the environment blocks all threads for that "
                "long: set env.subprocesses=true, or raise replay.lease_seconds."
            )
        return playing.done()

    async def _lease(self, replay: Peer, wanted: int) -> Lease:
        response = await replay.stub(ReplayServiceStub).Lease(
            pb.LeaseRequest(actor_id=self._id, wanted=wanted)
        )
        return Lease(**{name: getattr(response, name) for name in Lease.__annotations__})

    async def _play(self, lease: Lease) -> pb.AppendRequest:
        weights = await self._weights.wait_for(lambda v: update_of(v) >= lease.weights_update)
        self._sequence += 1
        shared_env = self._shared_env
        request = pb.AppendRequest(actor_id=self._id, token=lease.token, sequence=self._sequence)

        def play() -> None:
            self._actor.planner.use(weights)
            chunk, metrics = self._actor.play(lease, _CHUNK_SECONDS, lambda: shared_env.is_awaited)
            self.worker.meter.record(metrics)
            encode(chunk, request.chunk)
            request.abandoned.extend(self._actor.abandoned)

        async with shared_env.training(lambda: self._actor.can_lend):
            await self.worker.compute(play)
        info = self.worker.membership.identity.info
        info.clear()
        info.update(self._actor.info.means())
        return request

    async def _append(self, replay: Peer, request: pb.AppendRequest) -> None:
        try:
            await replay.stub(ReplayServiceStub).Append(request)
        except grpc.aio.AioRpcError as error:
            if error.code() != grpc.StatusCode.ABORTED:
                raise
            log.info("The lease ended before its steps were stored. They will be played anew.")
