"""The Feed streams: credits go out, and batches or gradients come in and are trained on."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Generic, TypeVar

import numpy as np

from mullzero.base.waiting import drain, first_of
from mullzero.data.frame_cache import FrameCache, Frames
from mullzero.data.frames import is_cached
from mullzero.data.records import Array, Batch, Priorities
from mullzero.data.versions import update_of
from mullzero.data.weights import Weights, unpack_weights
from mullzero.errors import InvalidMessageError
from mullzero.rpc.codec import decode
from mullzero.rpc.guard import Call
from mullzero.rpc.worker import Worker
from mullzero.v1.learner_pb2 import FeedRequest, FeedResponse

from .credits import Credits
from .learner import Learner

log = logging.getLogger(__name__)

Payload = TypeVar("Payload")


@dataclass(eq=False)
class Stream:
    """One reanalyzer."""

    outbox: asyncio.Queue[FeedResponse] = field(default_factory=asyncio.Queue)
    model_updates: int | None = None
    """The updates behind the model that it was sent, until it answers that with a gradient."""
    untold: list[Array] = field(default_factory=list)
    """Ids of pictures that the learner holds, for its next credit to tell of."""


class Intake(ABC, Generic[Payload]):
    """Grants credits as far as the pace allows, and trains on the payload that they bring."""

    def __init__(self, worker: Worker, learner: Learner, version: Callable[[], int]) -> None:
        """`version` gives that of the current `reanalyze` weights."""
        self._worker, self._meter = worker, worker.meter
        self._learner, self._version = learner, version
        self._credits = Credits[Stream](worker.config.learner.credits, learner.updates)
        self._arrivals: asyncio.Queue[tuple[Stream, int, int, Payload]] = asyncio.Queue()
        self._updates_allowed = 0

    async def Feed(self, requests: AsyncIterator[FeedRequest], call: Call) -> None:
        await self._greet(stream := Stream())
        self._credits.join(stream)
        holders, size = len(self._credits.holders), self._worker.config.learner.credits
        if 2 * holders > size:
            log.warning(
                f"{size} credits cannot keep {holders} reanalyzers busy. Raise learner.credits to "
                "twice that."
            )
        try:
            self._grant()
            await first_of(self._receive(requests, stream), drain(stream.outbox, call.write))
        finally:
            self._credits.leave(stream)
            self._grant()

    def allow(self, updates: int) -> None:
        self._updates_allowed = updates
        self._grant()

    async def next_update(self) -> Priorities:
        """Wait for a payload that is fit to train on, and do so."""
        while True:
            paced = self._credits.is_held_back(self._updates_allowed)
            with self._meter.timing("paced_seconds_total" if paced else "starved_seconds_total"):
                stream, ticket, version, payload = await self._arrivals.get()
            staleness = self._learner.updates - update_of(version)
            if priorities := await self._train(payload, stream, ticket):
                break
            self._credits.refund(ticket)
            self._grant()
        self._meter.record(
            {"queued_batches": self._arrivals.qsize(), "reanalyze_staleness_updates": staleness}
        )
        self._credits.release()
        self._grant()
        return priorities

    async def _receive(self, requests: AsyncIterator[FeedRequest], stream: Stream) -> None:
        async for request in requests:
            payload = await self._unload(request, stream)
            self._credits.redeem(stream, request.ticket, request.version)
            self._arrivals.put_nowait((stream, request.ticket, request.version, payload))

    def _grant(self) -> None:
        version = self._version()
        for stream, ticket in self._credits.grant(self._updates_allowed, version):
            self._complete(credit := FeedResponse(ticket=ticket, version=version), stream)
            stream.outbox.put_nowait(credit)

    async def _greet(self, stream: Stream) -> None:
        """Send what a new stream needs before its credits."""

    def _complete(self, credit: FeedResponse, stream: Stream) -> None:
        """Add what its answer needs to a credit."""

    @abstractmethod
    async def _unload(self, request: FeedRequest, stream: Stream) -> Payload:
        """Read and check what a request brings."""

    @abstractmethod
    async def _train(self, payload: Payload, stream: Stream, ticket: int) -> Priorities | None:
        """Make an update of it, or else return None."""


class BatchIntake(Intake[tuple[Batch, Frames]]):
    """All streams share one cache of pictures."""

    def __init__(self, worker: Worker, learner: Learner, version: Callable[[], int]) -> None:
        super().__init__(worker, learner, version)
        self._cache = FrameCache(worker.config, worker.spec, learner.device)

    async def _greet(self, stream: Stream) -> None:
        if is_cached(self._worker.spec):
            stream.untold.append(self._cache.held())

    def _complete(self, credit: FeedResponse, stream: Stream) -> None:
        if is_cached(self._worker.spec):
            credit.window.start, credit.window.stop = self._cache.promise(credit.ticket)
            credit.held = b"".join(map(np.ndarray.tobytes, stream.untold))
            stream.untold.clear()

    async def _unload(self, request: FeedRequest, stream: Stream) -> tuple[Batch, Frames]:
        if not request.HasField("batch"):
            raise InvalidMessageError("This learner takes batches, and that is none.")
        batch = decode(request.batch, Batch, self._worker.layout)
        unpack = await self._cache.admit_aside(request.ticket, batch.carried)
        if batch.carried:
            if len(kept := self._cache.kept(request.ticket, batch.carried)):
                for other in self._credits.holders - {stream}:
                    other.untold.append(kept)
            self._meter.record(self._cache.metrics(batch.carried))
        return batch, unpack(batch.frames)

    async def _train(
        self, payload: tuple[Batch, Frames], stream: Stream, ticket: int
    ) -> Priorities:
        priorities, metrics = await self._worker.compute(partial(self._learner.update, *payload))
        self._cache.release(ticket)
        self._meter.record(metrics)
        return priorities


@dataclass(frozen=True)
class Gradient:
    updates: int  # behind the model that it was computed on
    gradients: Weights
    priorities: Priorities


class GradientIntake(Intake[Gradient]):
    """Answers each gradient with the model, to its sender alone."""

    def __init__(self, worker: Worker, learner: Learner, version: Callable[[], int]) -> None:
        super().__init__(worker, learner, version)
        self._expected = _describe(learner.trainer.gradients())
        self._meter.record({"dropped_gradients_total": 0})

    async def _greet(self, stream: Stream) -> None:
        await self._send_model(stream)

    async def _unload(self, request: FeedRequest, stream: Stream) -> Gradient:
        if not request.HasField("gradient"):
            raise InvalidMessageError("This learner takes gradients, and that is none.")
        message, samples = request.gradient, self._worker.config.learner.batch_size
        if message.updates != stream.model_updates:
            raise InvalidMessageError(f"This stream holds no model of update {message.updates}.")
        gradients = unpack_weights(message.gradients)
        if _describe(gradients) != self._expected:
            raise InvalidMessageError(f"A gradient's arrays must be {self._expected}.")
        priorities = decode(message.priorities, Priorities, self._worker.layout)
        counts = gradients["moments"][:1]
        if len(priorities.step_id) != samples or (counts != samples).any():
            raise InvalidMessageError(f"A gradient must stand for {samples} samples.")
        stream.model_updates = None
        return Gradient(message.updates, gradients, priorities)

    async def _train(self, payload: Gradient, stream: Stream, ticket: int) -> Priorities | None:
        staleness = self._learner.updates - payload.updates
        if is_fresh := staleness <= self._worker.config.learner.max_staleness:
            metrics = await self._worker.compute(partial(self._learner.apply, payload.gradients))
            self._meter.record(metrics | {"gradient_staleness_updates": staleness})
        else:
            self._meter.record({"dropped_gradients_total": 1})
        await self._send_model(stream)
        return payload.priorities if is_fresh else None

    async def _send_model(self, stream: Stream) -> None:
        model = await self._worker.compute(self._learner.model)
        stream.model_updates = model.update
        stream.outbox.put_nowait(FeedResponse(model=model.data))


def _describe(arrays: Weights) -> dict[str, str]:
    return {name: f"{array.dtype} {list(array.shape)}" for name, array in arrays.items()}
