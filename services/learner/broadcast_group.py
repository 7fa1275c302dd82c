"""The workers that share a slot's broadcasts, in one group after another.

A torch.distributed group can neither grow nor lose a member. So it is dissolved whenever it would,
and whoever is alive applies for the next. Training never waits for any of this.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from zlib import crc32

import torch

from mullzero.base.waiting import Changes, first_of
from mullzero.data.versions import ABSENT
from mullzero.data.weights import Published
from mullzero.errors import InvalidMessageError
from mullzero.rpc.collective import (
    BrokenGroupError,
    Collective,
    forming_seconds,
    gpu_name,
    shipping_seconds,
)
from mullzero.telemetry import Meter
from mullzero.v1 import learner_pb2 as pb

log = logging.getLogger(__name__)

_GATHERING_SECONDS = 2.0
_LONGEST_REST_SECONDS = 60.0
_NCCL_TRIES = 2
_FAILURES_TOLD = 4


@dataclass(eq=False)
class Member:
    """One stream."""

    gpu: str
    outbox: asyncio.Queue[pb.BroadcastResponse] = field(default_factory=asyncio.Queue)
    dismissed: asyncio.Event = field(default_factory=asyncio.Event)
    is_busy: bool = False  # with its place, or with a shipment
    has_left: bool = False


class BroadcastGroup:
    def __init__(
        self,
        slot: str,
        host: str,
        device: torch.device,
        weights: Callable[[], Published],
        changes: Changes,
        meter: Meter,
    ) -> None:
        self._slot, self._host, self._device = slot, host, device
        self._weights, self._changes, self._meter = weights, changes, meter
        self._applicants: list[Member] = []
        self._members: list[Member] = []
        self._group: Collective | None = None
        self._sent = ABSENT  # the version that all members hold
        self._failures = 0  # since the last broadcast that reached all

    @property
    def size(self) -> int:
        """The members that broadcasts are reaching."""
        return 0 if self._sent == ABSENT else len(self._members)

    @contextmanager
    def admitting(self, member: Member) -> Iterator[None]:
        self._applicants.append(member)
        self._changes.notify()
        try:
            yield
        finally:
            member.has_left = True
            if member in self._applicants:
                self._applicants.remove(member)
            self._changes.notify()

    def hear(self, member: Member, request: pb.BroadcastRequest) -> None:
        if member in self._applicants or request.WhichOneof("request") not in ("note", "done"):
            raise InvalidMessageError("An applicant waits for its place, and applies only once.")
        if not (self._group and member in self._members):  # of a group that is no more
            return
        if request.HasField("note"):
            self._group.hear(request.note)
            _tell(self._members, pb.BroadcastResponse(note=request.note))
        else:
            member.is_busy = False
            self._changes.notify()

    async def run(self) -> None:
        expected = 0
        while True:
            await self._gather(expected)
            try:
                await self._serve_group()
            except BrokenGroupError as error:
                self._note_failure(error)
            # Survivors come back at once. Forming without them would only mean forming again.
            expected = len(self._applicants) + sum(not each.has_left for each in self._members)
            for member in self._members:
                member.dismissed.set()
            self._members, self._group, self._sent = [], None, ABSENT
            self._changes.notify()
            await asyncio.sleep(min(max(0, self._failures - 1) ** 2, _LONGEST_REST_SECONDS))

    async def _gather(self, expected: int) -> None:
        await self._changes.until(lambda: len(self._applicants) >= expected, _GATHERING_SECONDS)
        await self._changes.until(lambda: self._applicants)
        self._members, self._applicants = self._applicants, []

    async def _serve_group(self) -> None:
        """Returns when a worker comes or goes between two broadcasts."""
        members, ranks = self._members, len(self._members) + 1
        gpus = {gpu_name(self._device), *(member.gpu for member in members)} - {""}
        nccl = len(gpus) == ranks and self._failures < _NCCL_TRIES  # it wants a GPU for each rank

        def post(note: pb.Note) -> None:
            _tell(members, pb.BroadcastResponse(note=note))

        def is_outdated() -> bool:
            return bool(self._applicants) or self._has_lost_a_member()

        for rank, member in enumerate(members, 1):
            _tell([member], pb.BroadcastResponse(place=pb.Place(rank=rank, ranks=ranks, nccl=nccl)))
        self._group = Collective(pb.Place(ranks=ranks, nccl=nccl), self._host, self._device, post)
        with closing(self._group) as group:
            await self._together(group.form(), forming_seconds(nccl))
            backend = "NCCL" if nccl else "gloo"
            log.info("Broadcasting %s to a group of %d, by %s.", self._slot, len(members), backend)
            while True:
                await self._ship(group)
                await self._changes.until(
                    lambda: is_outdated() or self._weights().version != self._sent
                )
                if is_outdated():
                    return

    async def _ship(self, group: Collective) -> None:
        weights, started = self._weights(), time.monotonic()
        checksum = await asyncio.to_thread(crc32, weights.data)
        shipment = pb.Shipment(version=weights.version, size=len(weights.data), crc32=checksum)
        _tell(self._members, pb.BroadcastResponse(shipment=shipment))
        seconds = shipping_seconds(shipment.size, len(self._members) + 1)
        await self._together(group.send(weights.data), seconds)
        self._sent, self._failures = weights.version, 0
        self._meter.record({"broadcast_seconds": time.monotonic() - started})
        self._changes.notify()

    async def _together(self, own_part: Awaitable[None], seconds: float) -> None:
        """Do the learner's part of what the members have just been told, and await theirs."""
        for member in self._members:
            member.is_busy = True

        async def finish() -> None:
            await own_part
            await self._changes.until(lambda: not any(each.is_busy for each in self._members))

        async def give_up() -> None:
            if await self._changes.until(self._has_lost_a_member, seconds):
                raise BrokenGroupError("A member has left.")
            raise BrokenGroupError(f"A member has taken over {seconds:.1f} s.")

        await first_of(finish(), give_up())

    def _has_lost_a_member(self) -> bool:
        return any(member.has_left for member in self._members)

    def _note_failure(self, error: BrokenGroupError) -> None:
        self._failures += 1
        self._meter.record({"broken_groups_total": 1})
        log.info("The group for %s has broken. %s", self._slot, error)
        if self._failures == _FAILURES_TOLD:
            log.warning(
                f"Direct weights have failed {self._failures} times in a row, so the parameter "
                "server serves them. The learner and the workers must reach each other on any TCP "
                f"port. The last cause: {error}"
            )


def _tell(members: list[Member], response: pb.BroadcastResponse) -> None:
    for member in members:
        member.outbox.put_nowait(response)
