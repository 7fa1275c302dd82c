"""A reanalyzer over gRPC."""

import asyncio
from collections import deque
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from mullzero.base.waiting import drain, first_of
from mullzero.data.frame_cache import Unpack
from mullzero.data.frame_ids import Recipient, Window
from mullzero.data.frames import is_cached
from mullzero.data.records import Assignment, Batch, Pictures
from mullzero.data.weights import Published
from mullzero.rpc.channels import Peer
from mullzero.rpc.codec import decode, encode
from mullzero.rpc.receiver import Receiver
from mullzero.rpc.worker import Service, Worker
from mullzero.v1 import param_server_pb2 as run_pb
from mullzero.v1.learner_pb2 import FeedRequest, FeedResponse
from mullzero.v1.learner_pb2_grpc import LearnerServiceStub
from mullzero.v1.records_pb2 import Refresh
from mullzero.v1.replay_pb2 import Claim, SampleRequest
from mullzero.v1.replay_pb2_grpc import ReplayServiceStub

from .differentiator import Differentiator
from .reanalyzer import Reanalyzer

_CONTEXTS_HELD = 2
"""One being computed and one fetched. Any fetched sooner would miss the searches in between."""


@dataclass(frozen=True)
class Job:
    """A batch that is ready to be computed."""

    ticket: int
    weights: Published
    drawn: Assignment
    unpack: Unpack
    forwarded: Pictures | None  # those that the learner lacks


class ReanalyzerService(Service):
    """Fetches, uploads, computes and sends at the same time, against the learner's credits."""

    role = "reanalyzer"
    leaves_at = run_pb.PHASE_FINAL_EVALUATION

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker)
        run = (worker.config, worker.spec, worker.number)
        self._reanalyzer = Reanalyzer(*run)
        sends_gradients = worker.config.learner.async_gradients
        self._differentiator = Differentiator(*run) if sends_gradients else None
        self._weights = Receiver(run_pb.SLOT_REANALYZE, worker, self._reanalyzer.planner.device)

    async def run(self) -> None:
        with_peers = self.worker.membership.with_peers
        await first_of(self._weights.run(), with_peers(self._feed, "replay", "learner"))

    async def close(self) -> None:
        await self.worker.compute(self._reanalyzer.close)

    async def _feed(self, replay: Peer, learner: Peer) -> None:
        """When either stream breaks both end, which gives the learner its credits back."""
        await self._weights.wait_for(lambda _: True)
        self.worker.standing.ready = True
        sample = replay.stub(ReplayServiceStub).Sample()
        feed = learner.stub(LearnerServiceStub).Feed()
        tickets: asyncio.Queue[FeedResponse] = asyncio.Queue()
        models: asyncio.Queue[bytes] = asyncio.Queue()
        jobs: asyncio.Queue[Job] = asyncio.Queue()
        to_learner: asyncio.Queue[FeedRequest] = asyncio.Queue()
        claimed: dict[int, tuple[Published, Window]] = {}  # with the learner's window, by ticket
        cache, learners_cache = self._reanalyzer.cache, Recipient(self.worker.config)
        cache.release_all()
        refreshes: deque[Refresh] = deque()
        room = asyncio.Semaphore(_CONTEXTS_HELD)

        async def listen() -> None:
            async for response in feed:
                if model := response.model:
                    models.put_nowait(model)
                else:
                    if held := response.held:
                        learners_cache.note(np.frombuffer(held, np.int64))
                    tickets.put_nowait(response)

        async def claim(offer: FeedResponse) -> None:
            await room.acquire()
            weights = await self._weights.wait_for(lambda version: version >= offer.version)
            theirs = Window(offer.window.start, offer.window.stop)
            claimed[offer.ticket] = weights, theirs
            while len(refreshes) > 1:
                await sample.write(SampleRequest(refresh=refreshes.popleft()))
            refresh = refreshes.pop() if refreshes else None
            wish = Claim(ticket=offer.ticket, version=weights.version, refresh=refresh)
            if is_cached(self.worker.spec):
                # Packed pictures are passed on and not kept, so it asks for what either lacks.
                own = cache.promise(offer.ticket)
                wish.window.start, wish.window.stop = (
                    own if self._differentiator else own.overlap(theirs)
                )
            await sample.write(SampleRequest(claim=wish))

        async def receive() -> None:
            async for response in sample:
                weights, theirs = claimed.pop(response.ticket)
                drawn = decode(response.assignment, Assignment, self.worker.layout)
                unpack = await cache.admit_aside(response.ticket, carried := drawn.carried)
                forwarded = carried and carried.take(learners_cache.select(theirs, carried.id))
                jobs.put_nowait(Job(response.ticket, weights, drawn, unpack, forwarded))

        async def work(job: Job) -> None:
            request = FeedRequest(ticket=job.ticket, version=job.weights.version)
            batch, refresh = await self.worker.compute(partial(self._reanalyze, job, request))
            if refresh is not None:
                refreshes.append(refresh)
            if self._differentiator:
                # The learner has answered the last gradient while this batch was being made.
                given = batch, job.unpack(batch.frames), await models.get(), request.gradient
                differentiate = partial(self._differentiator.differentiate, *given)
                self.worker.meter.record(await self.worker.compute(differentiate))
            cache.release(job.ticket)
            to_learner.put_nowait(request)
            room.release()

        stages = drain(tickets, claim), drain(jobs, work), drain(to_learner, feed.write)
        await first_of(listen(), receive(), *stages)

    def _reanalyze(self, job: Job, request: FeedRequest) -> tuple[Batch, Refresh | None]:
        """Put the batch in `request`, unless its gradient is to go there."""
        self._reanalyzer.planner.use(job.weights)
        result = self._reanalyzer.reanalyze(job.drawn, job.ticket, job.unpack)
        self.worker.meter.record(result.metrics)
        if not self._differentiator:
            encode(replace(result.batch, carried=job.forwarded), request.batch)
        if result.refresh is None:
            return result.batch, None
        encode(result.refresh, refresh := Refresh())
        return result.batch, refresh
