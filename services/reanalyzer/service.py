"""A reanalyzer over gRPC."""

import asyncio

from mullzero.records import Context
from mullzero.rpc.channels import Peer
from mullzero.rpc.codec import decode, encode
from mullzero.rpc.membership import PARAM_SERVER
from mullzero.rpc.weights import Subscription
from mullzero.rpc.worker import Service, Worker
from mullzero.v1 import param_server_pb2 as run_pb
from mullzero.v1.learner_pb2 import FeedRequest, FeedResponse
from mullzero.v1.learner_pb2_grpc import LearnerServiceStub
from mullzero.v1.replay_pb2 import SampleRequest, SampleResponse
from mullzero.v1.replay_pb2_grpc import ReplayServiceStub
from mullzero.waiting import drain, first_of
from mullzero.weights import Published

from .reanalyzer import Reanalyzer

_CONTEXTS_HELD = 2
"""One being computed and one fetched. Any fetched sooner would miss the searches in between."""


class ReanalyzerService(Service):
    """Fetches, computes and sends at the same time, against the learner's credits."""

    role = "reanalyzer"
    leaves_at = run_pb.PHASE_FINAL_EVALUATION

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker)
        self._reanalyzer = Reanalyzer(worker.config, worker.spec, worker.number)
        self._weights = Subscription(run_pb.SLOT_REANALYZE)

    async def run(self) -> None:
        with_peers = self.worker.membership.with_peers
        await first_of(
            with_peers(self._weights.follow, PARAM_SERVER),
            with_peers(self._feed, "replay", "learner"),
        )

    async def close(self) -> None:
        """There is nothing to save."""

    async def _feed(self, replay: Peer, learner: Peer) -> None:
        """When either stream breaks both end, which gives the learner its credits back."""
        await self._weights.wait_for(lambda _: True)
        sample = ReplayServiceStub(replay.channel).Sample(metadata=replay.metadata)
        feed = LearnerServiceStub(learner.channel).Feed(metadata=learner.metadata)
        credits: dict[int, FeedResponse] = {}
        contexts: asyncio.Queue[SampleResponse] = asyncio.Queue()
        to_replay: asyncio.Queue[SampleRequest] = asyncio.Queue()
        to_learner: asyncio.Queue[FeedRequest] = asyncio.Queue()
        room = asyncio.Semaphore(_CONTEXTS_HELD)

        async def ask() -> None:
            async for credit in feed:
                credits[credit.ticket] = credit
                await room.acquire()
                to_replay.put_nowait(SampleRequest(ticket=credit.ticket))

        async def receive() -> None:
            async for response in sample:
                contexts.put_nowait(response)

        async def work() -> None:
            while True:
                response = await contexts.get()
                batch, refresh = await self._answer(credits.pop(response.ticket), response)
                to_learner.put_nowait(batch)
                if refresh:
                    to_replay.put_nowait(refresh)
                room.release()

        await first_of(
            ask(), receive(), work(), drain(to_replay, sample.write), drain(to_learner, feed.write)
        )

    async def _answer(
        self, credit: FeedResponse, response: SampleResponse
    ) -> tuple[FeedRequest, SampleRequest | None]:
        weights = await self._weights.wait_for(lambda version: version >= credit.version)
        return await self.worker.compute(lambda: self._reanalyze(response, weights))

    def _reanalyze(
        self, response: SampleResponse, weights: Published
    ) -> tuple[FeedRequest, SampleRequest | None]:
        self._reanalyzer.player.use(weights)
        context = decode(response.context, Context, self.worker.layout)
        result = self._reanalyzer.reanalyze(context, response.ticket)
        self.worker.meter.record(result.figures)
        batch, refresh = FeedRequest(ticket=response.ticket, version=weights.version), None
        encode(result.batch, batch.batch)
        if result.refresh is not None:
            refresh = SampleRequest()
            encode(result.refresh, refresh.refresh)
        return batch, refresh
