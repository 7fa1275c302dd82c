"""The Broadcast streams: who applies for direct weights, and which group each can be in."""

import asyncio
import ipaddress
from collections.abc import AsyncIterator, Callable
from functools import partial

import grpc
import torch

from mullzero.base.waiting import Changes, drain, first_of
from mullzero.data.weights import Published
from mullzero.errors import InvalidMessageError
from mullzero.rpc.addresses import own_host, split_address
from mullzero.rpc.guard import Call
from mullzero.rpc.worker import Worker
from mullzero.v1 import learner_pb2 as pb
from mullzero.v1.param_server_pb2 import SLOT_REANALYZE, SLOT_SELF_PLAY

from .broadcast_group import BroadcastGroup, Member
from .slots import REANALYZE, SELF_PLAY

_SLOTS = {SLOT_SELF_PLAY: SELF_PLAY, SLOT_REANALYZE: REANALYZE}


class Broadcaster:
    """Keeps a group for each slot, and each of this machine's addresses that workers reach."""

    def __init__(
        self,
        worker: Worker,
        device: torch.device,
        weights: Callable[[str], Published],
        changes: Changes,
    ) -> None:
        """`changes` must be notified when the `weights` of a slot may have changed."""
        self._worker, self._device, self._weights, self._changes = worker, device, weights, changes
        self._groups: dict[tuple[str, str], BroadcastGroup] = {}
        self._new_groups = asyncio.Queue[BroadcastGroup]()
        if worker.config.learner.direct_weights:
            worker.meter.record({"broadcast_members": 0, "broken_groups_total": 0})

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            if self._worker.config.learner.direct_weights:
                tasks.create_task(self._keep_counting())
            while True:
                tasks.create_task((await self._new_groups.get()).run())

    async def Broadcast(self, requests: AsyncIterator[pb.BroadcastRequest], call: Call) -> None:
        if not self._worker.config.learner.direct_weights:
            await call.abort(grpc.StatusCode.FAILED_PRECONDITION, "learner.direct_weights is off.")
        if (first := await anext(requests, None)) is None:
            return
        group = await self._group_of(first.application, call)
        member = Member(first.application.gpu)

        async def listen() -> None:
            async for request in requests:
                group.hear(member, request)

        with group.admitting(member):
            await first_of(listen(), drain(member.outbox, call.write), member.dismissed.wait())

    async def _group_of(self, application: pb.Application, call: Call) -> BroadcastGroup:
        if not (slot := _SLOTS.get(application.slot)):
            raise InvalidMessageError("A stream starts with an application for a broadcast slot.")
        try:
            ipaddress.ip_address(application.host)
            host = await own_host(split_address(self._worker.options.listen)[0], application.host)
        except ValueError:
            raise InvalidMessageError("An application's host must be an IP address.") from None
        except OSError as error:
            await call.abort(grpc.StatusCode.UNAVAILABLE, f"No route to that host: {error}")
        if (slot, host) not in self._groups:
            weights, meter = partial(self._weights, slot), self._worker.meter
            group = BroadcastGroup(slot, host, self._device, weights, self._changes, meter)
            self._groups[slot, host] = group
            self._new_groups.put_nowait(group)
        return self._groups[slot, host]

    async def _keep_counting(self) -> None:
        def members() -> int:
            return sum(group.size for group in self._groups.values())

        count = 0
        while True:
            count = await self._changes.from_value(count, members)
            self._worker.meter.record({"broadcast_members": count})
