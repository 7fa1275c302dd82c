"""The evaluator over gRPC."""

import asyncio
import logging
import time
from collections.abc import Callable, Generator
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import partial

from mullzero.base.waiting import first_of
from mullzero.data.versions import ABSENT, update_of
from mullzero.data.weights import Published
from mullzero.rpc.channels import Peer
from mullzero.rpc.membership import PARAM_SERVER
from mullzero.rpc.weights import Subscription, publish, watch
from mullzero.rpc.worker import Service, Worker
from mullzero.v1 import param_server_pb2 as pb
from mullzero.v1.param_server_pb2_grpc import ParamServerServiceStub

from .evaluator import Champion, Evaluation, Evaluator, T, advance
from .reports import is_news, report_of

log = logging.getLogger(__name__)

_SLICE_SECONDS = 0.25


class EvaluatorService(Service):
    """Judges the newest weights, one version after another."""

    role = "evaluator"

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker)
        shared = worker.shared_env.instance if worker.shared_env else None
        self._evaluator = Evaluator(worker.config, worker.spec, shared)
        self._weights = Subscription(pb.SLOT_LATEST)

    async def run(self) -> None:
        if self.worker.config.env.instances == 1 and not self.worker.shared_env:
            log.info("With env.instances=1 the actor's process evaluates, so this one only waits.")
            await asyncio.Future()
        following = self.worker.membership.with_peers(self._weights.follow, PARAM_SERVER)
        await first_of(self._keep_judging(), following)

    async def close(self) -> None:
        await self.worker.compute(self._evaluator.close)

    async def _keep_judging(self) -> None:
        judged = ABSENT
        while True:
            await self._weights.wait_for(is_due := partial(is_news, evaluated=judged))
            async with self._turn():
                weights = await self._weights.wait_for(is_due)  # by now there may be newer ones
                judging = self._evaluator.evaluate(weights, await self._champion())
                judged = weights.version
                if result := await self._finish(judging, partial(self._is_overtaken, weights)):
                    self.worker.meter.record({"evaluations_total": 1})
                    report = partial(self._report, result)
                    await self.worker.membership.once(report, PARAM_SERVER)
                    if result.validation.target_reached:
                        await asyncio.Future()

    async def _champion(self) -> Champion | None:
        membership = self.worker.membership
        if not (membership.run.HasField("best_return") or membership.run.best_is_stale):
            return None
        best = await membership.once(lambda peer: anext(watch(peer, pb.SLOT_BEST)), PARAM_SERVER)
        run = membership.run
        score = run.best_return if run.HasField("best_return") else None
        return Champion(best, dict(run.matches), score)

    def _turn(self) -> AbstractAsyncContextManager[None]:
        """At the actor's instance, if it plays in that."""
        membership, shared_env = self.worker.membership, self.worker.shared_env
        if not shared_env:
            return nullcontext()
        until = membership.changes.until
        return shared_env.evaluating(
            lambda: until(lambda: membership.run.phase >= pb.PHASE_DRAINING)
        )

    def _is_overtaken(self, weights: Published) -> bool:
        """Whether the run's last weights have arrived, since the run ends with those."""
        newest = (self._weights.newest or weights).version
        return update_of(weights.version) < self._evaluator.last_update <= update_of(newest)

    async def _report(self, evaluation: Evaluation, peer: Peer) -> None:
        if best := evaluation.best:
            await publish(peer, pb.SLOT_BEST, best.weights, best.score.mean)
            self.worker.membership.run.best_return = best.score.mean
        await peer.stub(ParamServerServiceStub).ReportEvaluation(report_of(evaluation))
        self.worker.membership.run.matches.update(evaluation.validation.matches)

    async def _finish(
        self, playing: Generator[None, None, T], give_up: Callable[[], bool]
    ) -> T | None:
        """In slices, so that the watchdog sees it move and a stop need not wait."""

        def play_a_slice() -> T | None:
            deadline = time.monotonic() + _SLICE_SECONDS
            result = advance(playing, lambda: time.monotonic() >= deadline)
            self.worker.meter.record(self._evaluator.metrics())
            return result

        while not (result := await self.worker.compute(play_a_slice)) and not give_up():
            pass
        return result
