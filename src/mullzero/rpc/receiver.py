"""A worker's weights: by the learner's broadcasts while in a group, else from the server."""

import asyncio
import logging
from contextlib import closing
from zlib import crc32

import torch

from mullzero.base.waiting import drain, first_of
from mullzero.data.versions import epoch_of
from mullzero.data.weights import Published
from mullzero.rpc.addresses import is_loopback, own_host, split_address
from mullzero.rpc.channels import Peer
from mullzero.rpc.collective import BrokenGroupError, Collective, gpu_name
from mullzero.rpc.membership import PARAM_SERVER
from mullzero.rpc.weights import MAX_WEIGHTS_BYTES, Subscription
from mullzero.rpc.worker import Worker
from mullzero.v1 import learner_pb2 as pb
from mullzero.v1.learner_pb2_grpc import LearnerServiceStub
from mullzero.v1.param_server_pb2 import Slot

log = logging.getLogger(__name__)


class Receiver(Subscription):
    """Whichever way is behind, the version never goes back."""

    def __init__(self, slot: Slot.ValueType, worker: Worker, device: torch.device) -> None:
        super().__init__(slot)
        self._worker, self._device = worker, device
        self._is_member = False
        worker.meter.record({"direct_weights_total": 0, "served_weights_total": 0})

    async def run(self) -> None:
        with_peers = self._worker.membership.with_peers
        ways = [with_peers(self._follow_the_server, PARAM_SERVER)]
        if self._worker.config.learner.direct_weights:
            ways.append(with_peers(self._follow_the_learner, "learner"))
        await first_of(*ways)

    async def _follow_the_server(self, server: Peer) -> None:
        await self._changes.until(lambda: not self._is_member)
        await first_of(self.follow(server), self._changes.until(lambda: self._is_member))

    async def _follow_the_learner(self, learner: Peer) -> None:
        """For the life of one group."""
        if not (host := await self._choose_host(learner)):
            return
        call = learner.stub(LearnerServiceStub).Broadcast()
        application = pb.Application(slot=self._slot, host=host, gpu=gpu_name(self._device))
        await call.write(pb.BroadcastRequest(application=application))
        responses, outbox = aiter(call), asyncio.Queue[pb.BroadcastRequest]()
        shipments = asyncio.Queue[pb.Shipment]()
        if (first := await anext(responses, None)) is None:
            return

        def post(note: pb.Note) -> None:
            outbox.put_nowait(pb.BroadcastRequest(note=note))

        async def listen() -> None:
            async for response in responses:
                if response.HasField("note"):
                    group.hear(response.note)
                else:
                    shipments.put_nowait(response.shipment)

        async def take_part() -> None:
            await group.form()
            while True:
                outbox.put_nowait(pb.BroadcastRequest(done=True))
                await self._receive(group, await shipments.get())

        try:
            with closing(group := Collective(first.place, host, self._device, post)):
                await first_of(listen(), take_part(), drain(outbox, call.write))
        except BrokenGroupError as error:
            log.info("The parameter server stands in for the learner's broadcasts: %s", error)
        finally:
            self._is_member = False
            self._changes.notify()

    async def _choose_host(self, learner: Peer) -> str | None:
        """Where to listen for the group. None if there is no route to the learner for now."""
        listen, _ = split_address(self._worker.options.listen)
        theirs, _ = split_address(learner.address)
        try:
            host, theirs = await own_host(listen, theirs), await own_host(theirs, theirs)
        except OSError:
            return None
        if is_loopback(host) and not is_loopback(theirs):
            log.warning(
                f"This {self._worker.meter.role} listens on loopback alone and the learner is at "
                f"{theirs}, so its weights come from the parameter server. For direct weights, "
                "start it with --listen 0.0.0.0:0."
            )
            await asyncio.Future()
        return host

    async def _receive(self, group: Collective, shipment: pb.Shipment) -> None:
        if not 0 < shipment.size <= MAX_WEIGHTS_BYTES:
            raise BrokenGroupError(f"No weights have {shipment.size:,} bytes.")
        data = await group.receive(shipment.size)
        if await asyncio.to_thread(crc32, data) != shipment.crc32:
            raise BrokenGroupError("The bytes are not those that the learner announced.")
        if epoch_of(shipment.version) < self._worker.membership.run.epoch:
            raise BrokenGroupError("Another learner has replaced this one.")
        self._is_member = True
        self._take(Published(shipment.version, data), "direct_weights_total")
        self._changes.notify()

    def _take(self, weights: Published, counter: str = "served_weights_total") -> None:
        if not self.newest or weights.version > self.newest.version:
            self._worker.meter.record({counter: 1})
            super()._take(weights)
