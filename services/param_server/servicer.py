"""The parameter server's gRPC methods."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator
from urllib.parse import unquote

from mullzero.base.waiting import Changes, first_of
from mullzero.data.versions import update_of
from mullzero.data.weights import Published
from mullzero.errors import InvalidMessageError
from mullzero.rpc.addresses import split_address
from mullzero.rpc.guard import Call
from mullzero.rpc.status import STRIDE_STEPS
from mullzero.rpc.weights import reassemble, split
from mullzero.v1 import param_server_pb2 as pb

from .containers import Containers
from .members import Member, Members
from .run import Run, check_slot
from .verdict import verdict

log = logging.getLogger(__name__)

_STATUS_SECONDS = 1.0
_LONGEST_CAUSE = 20_000


class ParamServerServicer:
    def __init__(self, run: Run, identity: pb.Worker) -> None:
        self._run, self._identity = run, identity
        self.members, self.changes = Members(), Changes()
        self.diverged = False
        self._containers = Containers(run.record, self.members)
        self._storing = asyncio.Lock()

    async def Attend(self, requests: AsyncIterator[pb.AttendRequest], call: Call) -> None:
        if (first := await anext(requests, None)) is None:
            return
        host, _ = split_address(unquote(call.peer()).partition(":")[2])
        member = Member(host)
        self._hear(member, first)
        number = self._run.admit(first.worker.role)
        self.members.append(member)
        try:
            await first_of(self._hear_all(member, requests), self._keep_informed(call, number))
        finally:
            self.members.remove(member)
            self.changes.notify()

    async def WatchStatus(self, request: pb.WatchStatusRequest, call: Call) -> None:
        def news() -> tuple[int, int]:
            strides = self._run.record.env_steps // STRIDE_STEPS
            return self._run.phase, strides if request.follow_steps else 0

        while True:
            told = news()
            await call.write(self.status())
            await self.changes.from_value(told, news, _STATUS_SECONDS)

    async def DescribeRun(self, _: pb.DescribeRunRequest, __: Call) -> pb.DescribeRunResponse:
        record = self._run.record
        return pb.DescribeRunResponse(
            config=record.config.model_dump_json(),
            spec=record.spec.model_dump_json(),
            reward_offset=record.reward_offset,
        )

    async def BeginEpoch(self, _: pb.BeginEpochRequest, __: Call) -> pb.BeginEpochResponse:
        async with self._storing:
            epoch = self._run.begin_epoch()
        self.changes.notify()
        return pb.BeginEpochResponse(epoch=epoch)

    async def PublishWeights(
        self, requests: AsyncIterator[pb.PublishWeightsRequest], _: Call
    ) -> pb.PublishWeightsResponse:
        last = pb.PublishWeightsRequest()

        async def parts() -> AsyncIterator[pb.WeightsPart]:
            nonlocal last
            async for last in requests:
                yield last.part

        if (weights := await anext(reassemble(parts()), None)) is None:
            raise InvalidMessageError("The stream ended before the weights were whole.")
        if not math.isfinite(last.score):
            raise InvalidMessageError("The score is not finite.")
        # Shielded: were the lock let go while the thread still wrote, two could share a file.
        await asyncio.shield(self._publish(last.slot, weights, last.score))
        return pb.PublishWeightsResponse()

    async def WatchWeights(self, request: pb.WatchWeightsRequest, call: Call) -> None:
        check_slot(request.slot)
        held = None
        while True:
            held = await self.changes.from_value(held, lambda: self._run.slots.get(request.slot))
            for part in split(held) if held else ():
                await call.write(pb.WatchWeightsResponse(part=part))

    async def ReportEvaluation(
        self, request: pb.ReportEvaluationRequest, _: Call
    ) -> pb.ReportEvaluationResponse:
        async with self._storing:
            self._run.report_evaluation(request)
        mean, count = sum(request.returns) / len(request.returns), len(request.returns)
        update = f"{update_of(request.version):,}"
        log.info("Evaluation of update %s: a return of %.4g over %d episodes.", update, mean, count)
        self.changes.notify()
        return pb.ReportEvaluationResponse()

    async def ReportFailure(
        self, request: pb.ReportFailureRequest, _: Call
    ) -> pb.ReportFailureResponse:
        self.diverged |= request.diverged
        try:
            self._run.fail(request.cause[:_LONGEST_CAUSE])
        finally:
            self.changes.notify()
        return pb.ReportFailureResponse()

    async def ReportProcess(
        self, request: pb.ReportProcessRequest, _: Call
    ) -> pb.ReportProcessResponse:
        request.cause = request.cause[:_LONGEST_CAUSE]
        if failure := self._containers.hear(request):
            self._run.fail(failure)
            self.changes.notify()
        return pb.ReportProcessResponse(failure=self._run.failure)

    def workers(self) -> list[pb.Worker]:
        return [self._identity, *self.members.workers(time.monotonic())]

    def status(self) -> pb.WatchStatusResponse:
        status = self._run.status(self.members.metrics().get("train_return"))
        status.workers.extend(self.workers())
        status.verdict = verdict(status.phase, self.members, time.monotonic())
        return status

    async def _publish(self, slot: int, weights: Published, score: float) -> None:
        async with self._storing:
            await asyncio.to_thread(self._run.store, slot, weights, score)
            self._run.publish(slot, weights, score)
        self.changes.notify()

    def _hear(self, member: Member, request: pb.AttendRequest) -> None:
        member.hear(request.worker, time.monotonic())
        self._run.observe(member.worker.standing)
        self.changes.notify()

    async def _hear_all(self, member: Member, requests: AsyncIterator[pb.AttendRequest]) -> None:
        async for request in requests:
            self._hear(member, request)

    async def _keep_informed(self, call: Call, number: int) -> None:
        record = self._run.record
        config, spec = record.config.model_dump_json(), record.spec.model_dump_json()

        def news() -> tuple[pb.Phase.ValueType, int, dict[str, str]]:
            return self._run.phase, record.epoch, self.members.addresses()

        while True:
            phase, epoch, addresses = told = news()
            await call.write(
                pb.AttendResponse(
                    run_id=record.run_id,
                    config=config,
                    spec=spec,
                    phase=phase,
                    number=number,
                    addresses=addresses,
                    best_return=record.best_return,
                    matches=record.matches,
                    best_is_stale=pb.SLOT_BEST in self._run.slots and record.best_return is None,
                    epoch=epoch,
                    env_steps=record.env_steps,
                )
            )
            await self.changes.from_value(told, news)
