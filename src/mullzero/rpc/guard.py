"""What happens around every call that a server takes: access, errors and metrics."""

import asyncio
import collections
import inspect
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from prometheus_client import Counter, Histogram

from mullzero.errors import ExhaustedError, InvalidMessageError, PrematureError, StaleError
from mullzero.rpc.access import Access
from mullzero.rpc.channels import MAX_STREAMS
from mullzero.telemetry import Meter

Call = grpc.aio.ServicerContext[Any, Any]


_OPEN_TO_ALL = "/grpc.health.v1.Health/"
_CALLERS_FAULTS: dict[type[Exception], grpc.StatusCode] = {
    InvalidMessageError: grpc.StatusCode.INVALID_ARGUMENT,
    StaleError: grpc.StatusCode.ABORTED,
    PrematureError: grpc.StatusCode.FAILED_PRECONDITION,
    ExhaustedError: grpc.StatusCode.RESOURCE_EXHAUSTED,
}
LONGEST_REASON = 600  # gRPC drops the whole status if its metadata is over 8 KiB
_LATENCY_BUCKETS = (0.0005, 0.002, 0.01, 0.05, 0.25, 1.0, 5.0)


class Guard(grpc.aio.ServerInterceptor):
    """Lets servicers raise the project's own errors."""

    def __init__(self, access: Access, meter: Meter) -> None:
        self._access, self._meter, self._role = access, meter, meter.role
        self._fatal: asyncio.Queue[Exception] = asyncio.Queue()
        self._open_calls = collections.Counter[str]()
        labels = ["role", "method"]
        self._calls = Counter(
            "mullzero_rpc_calls", "Calls ended.", [*labels, "code"], registry=meter.registry
        )
        self._seconds = Histogram(
            "mullzero_rpc_duration_seconds",
            "Duration of the calls that have one response.",
            labels,
            buckets=_LATENCY_BUCKETS,
            registry=meter.registry,
        )

    async def fatal_error(self) -> None:
        """Wait for a servicer to fail through no fault of its caller, and raise that here too.

        Its state may be half changed, and callers would retry for ever, so the service must end.
        """
        raise await self._fatal.get()

    async def intercept_service(
        self, continuation: Callable[[Any], Awaitable[Any]], handler_call_details: Any
    ) -> Any:
        handler, path = await continuation(handler_call_details), handler_call_details.method
        if handler is None or path.startswith(_OPEN_TO_ALL):
            return handler
        method = path.rpartition("/")[2]
        if refusal := self._access.refusal(dict(handler_call_details.invocation_metadata)):
            # As a stream, so that the stranger's message is never parsed.
            return grpc.stream_stream_rpc_method_handler(self._refusing(method, *refusal))
        streams = (handler.request_streaming, handler.response_streaming)
        kind = "_".join("stream" if streaming else "unary" for streaming in streams)
        if inspect.isasyncgenfunction(getattr(handler, kind)):  # reflection
            return handler
        serialize = handler.response_serializer
        return getattr(grpc, f"{kind}_rpc_method_handler")(
            self._guarding(method, handler, getattr(handler, kind)),
            response_serializer=lambda response: self._counted("sent", serialize(response)),
        )

    def _counted(self, direction: str, data: bytes) -> bytes:
        self._meter.record({f"{direction}_bytes_total": len(data)})
        return data

    @contextmanager
    def _admitting(self, connection: str) -> Iterator[None]:
        if self._open_calls[connection] >= MAX_STREAMS:
            raise ExhaustedError(f"A connection may have {MAX_STREAMS} calls open at most.")
        self._open_calls[connection] += 1
        try:
            yield
        finally:
            self._open_calls[connection] -= 1
            if not self._open_calls[connection]:
                del self._open_calls[connection]

    def _refusing(self, method: str, code: grpc.StatusCode, reason: str) -> Any:
        async def refuse(_: object, context: Call) -> None:
            self._calls.labels(self._role, method, code.name).inc()
            await context.abort(code, reason)

        return refuse

    def _guarding(self, method: str, handler: Any, behaviour: Any) -> Any:
        def parse(data: bytes) -> Any:
            try:
                return handler.request_deserializer(self._counted("received", data))
            except DecodeError:
                raise InvalidMessageError(f"That is no request for {method}.") from None

        async def guarded(incoming: Any, context: Call) -> Any:
            start, code = time.monotonic(), grpc.StatusCode.CANCELLED
            try:
                streaming = handler.request_streaming
                request = (parse(data) async for data in incoming) if streaming else parse(incoming)
                with self._admitting(context.peer()):
                    response = await behaviour(request, context)
                code = grpc.StatusCode.OK
                return response
            except grpc.aio.AbortError:  # the servicer has answered by itself
                code = context.code()
                raise
            except grpc.aio.BaseError:  # a write to a caller that has gone
                await context.abort(code, "The stream broke.")
            except Exception as error:
                code = _CALLERS_FAULTS.get(type(error), grpc.StatusCode.UNAVAILABLE)
                if code == grpc.StatusCode.UNAVAILABLE:
                    self._fatal.put_nowait(error)
                await context.abort(code, str(error)[:LONGEST_REASON])
            finally:
                self._calls.labels(self._role, method, code.name).inc()
                if not handler.response_streaming:
                    self._seconds.labels(self._role, method).observe(time.monotonic() - start)

        return guarded
