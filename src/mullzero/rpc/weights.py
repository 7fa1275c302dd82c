"""Weights on the wire, in parts that stay far below any message limit."""

from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterator

from mullzero.base.waiting import Changes
from mullzero.data.weights import Published
from mullzero.errors import InvalidMessageError
from mullzero.rpc.channels import Peer
from mullzero.v1 import param_server_pb2 as pb
from mullzero.v1.param_server_pb2_grpc import ParamServerServiceStub

PART_BYTES = 2**20
MAX_WEIGHTS_BYTES = 2**31
_PUBLISH_SECONDS = 300.0


def split(weights: Published) -> Iterator[pb.WeightsPart]:
    size = len(weights.data)
    for start in range(0, size, PART_BYTES):
        data = weights.data[start : start + PART_BYTES]
        yield pb.WeightsPart(
            version=weights.version,
            size=size,
            data=data,
            policy_alone=weights.policy_alone,
            reward_scale=weights.reward_scale,
        )


async def reassemble(parts: AsyncIterable[pb.WeightsPart]) -> AsyncIterator[Published]:
    """Each version whose parts have all arrived."""
    pieces: list[bytes] = []
    whole, missing = (0, 0), 0
    async for part in parts:
        if not pieces:
            whole, missing = (part.version, part.size), part.size
        if part.size > MAX_WEIGHTS_BYTES:
            raise InvalidMessageError(f"Weights may take {MAX_WEIGHTS_BYTES:,} bytes at most.")
        data = part.data
        if (part.version, part.size) != whole or not 0 < len(data) <= min(missing, PART_BYTES):
            raise InvalidMessageError("A part does not fit the weights that it should continue.")
        pieces.append(data)
        missing -= len(data)
        if not missing:
            yield Published(part.version, b"".join(pieces), part.policy_alone, part.reward_scale)
            pieces = []


async def publish(
    peer: Peer, slot: pb.Slot.ValueType, weights: Published, score: float = 0
) -> None:
    async def requests() -> AsyncIterator[pb.PublishWeightsRequest]:
        for part in split(weights):
            yield pb.PublishWeightsRequest(slot=slot, part=part, score=score)

    await peer.stub(ParamServerServiceStub).PublishWeights(requests(), timeout=_PUBLISH_SECONDS)


def watch(peer: Peer, slot: pb.Slot.ValueType) -> AsyncIterator[Published]:
    """A slot's weights, then each replacement."""
    request = pb.WatchWeightsRequest(slot=slot)
    call = peer.stub(ParamServerServiceStub).WatchWeights(request)
    return reassemble(response.part async for response in call)


class Subscription:
    """The newest weights of one slot."""

    def __init__(self, slot: pb.Slot.ValueType) -> None:
        self._slot = slot
        self._changes = Changes()
        self.newest: Published | None = None

    async def follow(self, peer: Peer) -> None:
        """Keep `newest` up to date for as long as the connection lasts."""
        async for weights in watch(peer, self._slot):
            self._take(weights)

    async def wait_for(self, acceptable: Callable[[int], bool]) -> Published:
        """The newest weights, once their version is acceptable."""
        await self._changes.until(lambda: self.newest and acceptable(self.newest.version))
        assert self.newest
        return self.newest

    def _take(self, weights: Published) -> None:
        self.newest = weights
        self._changes.notify()
