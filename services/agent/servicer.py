"""The served agent's gRPC methods."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator

from grpc import StatusCode

from mullzero.agent.agent import Request
from mullzero.agent.episodes import Episodes, Position
from mullzero.errors import (
    ExhaustedError,
    InvalidMessageError,
    MullZeroError,
    StaleError,
    UsageError,
)
from mullzero.rpc.guard import LONGEST_REASON, Call
from mullzero.telemetry import Meter
from mullzero.v1 import agent_pb2 as pb

from .batcher import Batcher, Job
from .clients import Client, Clients
from .messages import Reader, write
from .options import AgentOptions

log = logging.getLogger(__name__)

_MOST_BYTES_ON_THE_LOOP = 4096
_OF_BAD_INPUT = MullZeroError, ValueError, TypeError, LookupError, OverflowError, RecursionError


class AgentServicer:
    def __init__(
        self, batcher: Batcher, reader: Reader, options: AgentOptions, meter: Meter
    ) -> None:
        self._batcher, self._reader, self._options, self._meter = batcher, reader, options, meter
        self._clients = Clients(options, meter)
        meter.record({"agent_refusals_total": 0})

    async def Describe(self, _: pb.DescribeRequest, __: Call) -> pb.DescribeResponse:
        stored, spiel = self._batcher.stored, self._reader.spiel
        return pb.DescribeResponse(
            env_id=stored.config.env.id,
            spec=stored.spec.model_dump_json(),
            version=stored.version,
            action_repeat=stored.config.env.action_repeat,
            uses_rules=stored.config.search.uses_rules,
            game=spiel.name if spiel else "",
            simulations=self._batcher.usual,
            max_simulations=self._options.max_simulations,
            max_seconds=self._options.max_seconds,
            colour_swap=stored.config.env.colour_swap,
        )

    async def Act(self, step: pb.ActRequest, call: Call) -> pb.ActResponse:
        stored = self._batcher.stored
        if (stored.spec.frame_stack > 1 or stored.spec.has_history) and not step.reset:
            raise InvalidMessageError(
                "This agent goes by its episode's history, which Act does not keep. Call Play, or "
                "set `reset` if this observation begins an episode."
            )
        with self._clients.admit(stored, call.peer()) as client:
            response = await self._answer(step, client)
        if response.HasField("error"):
            await call.abort(StatusCode[response.error.code], response.error.message)
        return response.decision

    async def Play(self, requests: AsyncIterator[pb.PlayRequest], call: Call) -> None:
        seconds, loop = self._options.idle_seconds, asyncio.get_running_loop()
        with self._clients.admit(self._batcher.stored, call.peer()) as client:
            try:
                async with asyncio.timeout(seconds) as idle:
                    async for request in requests:
                        idle.reschedule(None)
                        response = await self._answer(request.step, client)
                        idle.reschedule(loop.time() + seconds)  # A client may never read, either.
                        await call.write(response)
            except TimeoutError:
                raise StaleError(f"The episode was idle for {seconds:g} s, and is over.") from None

    async def _answer(self, step: pb.ActRequest, client: Client) -> pb.PlayResponse:
        """Whatever goes wrong is this client's alone."""
        arrived, episodes, response = time.monotonic(), client.episodes, pb.PlayResponse()
        replaced, rows = episodes.translator.replaced, client.rows
        try:
            if step.reset or step.reset_rows:
                episodes.reset(None if step.reset else step.reset_rows[:])
            if step.ByteSize() <= _MOST_BYTES_ON_THE_LOOP:
                request, positions = self._read(step, episodes)
            else:
                request, positions = await asyncio.to_thread(self._read, step, episodes)
            self._clients.reserve(client, max(rows, len(positions)))
            simulations = step.simulations if step.HasField("simulations") else None
            job = Job(positions, simulations, request.seconds, client.connection, arrived)
            decision = response.decision
            decision.version = await self._batcher.decide(job)
            write(episodes.advance(request, positions), decision, packed=step.HasField("packed"))
            decision.replaced_readings = episodes.translator.replaced - replaced
            self._clients.count_trees(client)
            rows = len(positions)
        except Exception as error:
            self._meter.record({"agent_refusals_total": 1})
            response.error.CopyFrom(_explained(error))
        self._clients.reserve(client, rows)
        return response

    def _read(self, step: pb.ActRequest, episodes: Episodes) -> tuple[Request, list[Position]]:
        request = self._reader.read(step, episodes.translator)
        return request, episodes.positions(request)


def _explained(error: Exception) -> pb.Error:
    code = StatusCode.INVALID_ARGUMENT
    if isinstance(error, ExhaustedError):
        code = StatusCode.RESOURCE_EXHAUSTED
    elif not isinstance(error, _OF_BAD_INPUT):
        code = StatusCode.INTERNAL
        log.error("A request has failed.", exc_info=error)
    reason = str(error).partition("\n\n")[0][:LONGEST_REASON]  # without any traceback
    return pb.Error(code=code.name, message=reason, in_options=isinstance(error, UsageError))
