"""A reanalyzer over gRPC."""

import asyncio
from collections import deque
from functools import partial

from mullzero.base.waiting import drain, first_of
from mullzero.data.records import Assignment, Batch
from mullzero.data.weights import Published
from mullzero.rpc.channels import Peer
from mullzero.rpc.codec import decode, encode
from mullzero.rpc.receiver import Receiver
from mullzero.rpc.worker import Service, Worker
from mullzero.v1 import param_server_pb2 as run_pb
from mullzero.v1.learner_pb2 import FeedRequest, FeedResponse
from mullzero.v1.learner_pb2_grpc import LearnerServiceStub
from mullzero.v1.records_pb2 import Refresh
from mullzero.v1.replay_pb2 import Claim, SampleRequest, SampleResponse
from mullzero.v1.replay_pb2_grpc import ReplayServiceStub

from .differentiator import Differentiator
from .reanalyzer import Reanalyzer

_CONTEXTS_HELD = 2
"""One being computed and one fetched. Any fetched sooner would miss the searches in between."""


class ReanalyzerService(Service):
    """Fetches, computes and sends at the same time, against the learner's credits."""

    role = "reanalyzer"
    leaves_at = run_pb.PHASE_FINAL_EVALUATION

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker)
        run = (worker.config, worker.spec, worker.number)
        self._reanalyzer = Reanalyzer(*run)
        sends_gradients = worker.config.learner.async_gradients
        self._differentiator = Differentiator(*run) if sends_gradients else None
        self._weights = Receiver(run_pb.SLOT_REANALYZE, worker, self._reanalyzer.player.device)

    async def run(self) -> None:
        with_peers = self.worker.membership.with_peers
        await first_of(self._weights.run(), with_peers(self._feed, "replay", "learner"))

    async def close(self) -> None:
        """There is nothing to save."""

    async def _feed(self, replay: Peer, learner: Peer) -> None:
        """When either stream breaks both end, which gives the learner its credits back."""
        await self._weights.wait_for(lambda _: True)
        self.worker.standing.ready = True
        sample = ReplayServiceStub(replay.channel).Sample(metadata=replay.metadata)
        feed = LearnerServiceStub(learner.channel).Feed(metadata=learner.metadata)
        tickets: asyncio.Queue[FeedResponse] = asyncio.Queue()
        models: asyncio.Queue[bytes] = asyncio.Queue()
        answers: asyncio.Queue[SampleResponse] = asyncio.Queue()
        to_learner: asyncio.Queue[FeedRequest] = asyncio.Queue()
        promised: dict[int, Published] = {}  # the weights that each ticket was claimed for
        refreshes: deque[Refresh] = deque()
        room = asyncio.Semaphore(_CONTEXTS_HELD)

        async def listen() -> None:
            async for response in feed:
                if model := response.model:
                    models.put_nowait(model)
                else:
                    tickets.put_nowait(response)

        async def claim(offer: FeedResponse) -> None:
            await room.acquire()
            weights = await self._weights.wait_for(lambda version: version >= offer.version)
            promised[offer.ticket] = weights
            while len(refreshes) > 1:
                await sample.write(SampleRequest(refresh=refreshes.popleft()))
            refresh = refreshes.pop() if refreshes else None
            wish = Claim(ticket=offer.ticket, version=weights.version, refresh=refresh)
            await sample.write(SampleRequest(claim=wish))

        async def receive() -> None:
            async for response in sample:
                answers.put_nowait(response)

        async def work(answer: SampleResponse) -> None:
            weights = promised.pop(answer.ticket)
            request = FeedRequest(ticket=answer.ticket, version=weights.version)
            reanalyze = partial(self._reanalyze, answer, weights, request)
            batch, refresh = await self.worker.compute(reanalyze)
            if refresh is not None:
                refreshes.append(refresh)
            if self._differentiator:
                # The learner has answered the last gradient while this batch was being made.
                model, gradient = await models.get(), request.gradient
                differentiate = partial(self._differentiator.differentiate, batch, model, gradient)
                self.worker.meter.record(await self.worker.compute(differentiate))
            to_learner.put_nowait(request)
            room.release()

        stages = drain(tickets, claim), drain(answers, work), drain(to_learner, feed.write)
        await first_of(listen(), receive(), *stages)

    def _reanalyze(
        self, answer: SampleResponse, weights: Published, request: FeedRequest
    ) -> tuple[Batch, Refresh | None]:
        """Put the batch in `request`, unless its gradient is to go there."""
        self._reanalyzer.player.use(weights)
        drawn = decode(answer.assignment, Assignment, self.worker.layout)
        result = self._reanalyzer.reanalyze(drawn, answer.ticket)
        self.worker.meter.record(result.figures)
        if not self._differentiator:
            encode(result.batch, request.batch)
        if result.refresh is None:
            return result.batch, None
        encode(result.refresh, refresh := Refresh())
        return result.batch, refresh
