"""A service's two ports: gRPC, with health and reflection, and Prometheus."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

import grpc
import prometheus_client
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from mullzero.config.services import TlsConfig
from mullzero.errors import UsageError
from mullzero.rpc.access import read_secret
from mullzero.rpc.addresses import join_address, split_address
from mullzero.rpc.channels import SERVER_OPTIONS
from mullzero.rpc.guard import Guard
from mullzero.telemetry import Meter


@dataclass(frozen=True)
class Api:
    """A servicer, whose methods are coroutines that answer streams with `context.write`."""

    name: str
    servicer: object
    add_to_server: Callable[[Any, grpc.aio.Server], None]
    options: tuple[tuple[str, int], ...] = ()  # gRPC's, in place of every service's


@asynccontextmanager
async def serve_grpc(
    listen: str, api: Api | None, guard: Guard, tls: TlsConfig | None
) -> AsyncIterator[str]:
    """Serve for the length of the block, at the address that it yields."""
    options = dict([*SERVER_OPTIONS, *(api.options if api else ())])
    server = grpc.aio.server(interceptors=[guard], options=[*options.items()])
    names = [api.name] if api else []
    if api:
        api.add_to_server(api.servicer, server)
    checks = health.aio.HealthServicer()
    for name in ("", *names):
        await checks.set(name, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    reflection.enable_server_reflection(
        [*names, health.SERVICE_NAME, reflection.SERVICE_NAME], server
    )
    host, _ = split_address(listen)
    try:
        if tls:
            pair = (read_secret(tls.key), read_secret(tls.certificate))
            port = server.add_secure_port(listen, grpc.ssl_server_credentials([pair]))
        else:
            port = server.add_insecure_port(listen)
    except RuntimeError:
        also = ", and check that tls.key belongs to tls.certificate" if tls else ""
        raise UsageError(
            f"Cannot listen on {listen}. Choose a free port with --listen{also}."
        ) from None
    await server.start()
    try:
        yield join_address(host, port)
    finally:
        await server.stop(grace=None)


def serve_metrics(listen: str, meter: Meter) -> str:
    """Serve until the process ends, at the address that is returned."""
    host, port = split_address(listen)
    try:
        server, _ = prometheus_client.start_http_server(port, host, meter.registry)
    except OSError as error:
        raise UsageError(
            f"Cannot serve metrics on {listen}: {error.strerror}. Change --metrics-listen."
        ) from None
    return join_address(host, server.server_port)
