"""Connections that notice a dead peer within seconds, and go through no proxy."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import grpc

from mullzero.rpc.access import Access

MAX_MESSAGE_BYTES = 256 * 2**20
MAX_STREAMS = 64
"""On one connection. A worker opens one or two."""

TLS_NAME = "mullzero"
"""What the certificate must name. Services move between addresses, so those cannot be named."""

_CALL_SECONDS = 30.0

_BOTH_ENDS: list[tuple[str, Any]] = [
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    # None but identity, so that no message can inflate on arrival.
    ("grpc.compression_enabled_algorithms_bitset", 1),
    ("grpc.keepalive_time_ms", 2_000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
]
SERVER_OPTIONS = [
    *_BOTH_ENDS,
    ("grpc.so_reuseport", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 500),
    # At this limit a caller would queue in silence, so the guard refuses it sooner.
    ("grpc.max_concurrent_streams", 2 * MAX_STREAMS),
]
_CLIENT_OPTIONS = [
    *_BOTH_ENDS,
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    # Shared with no earlier channel, so that a new one inherits no back-off and no stale name.
    ("grpc.use_local_subchannel_pool", 1),
    # Despite its name, this is how long one attempt to connect may take.
    ("grpc.min_reconnect_backoff_ms", 5_000),
    ("grpc.service_config_disable_resolution", 1),
]


@dataclass(frozen=True)
class Peer:
    """A channel, and the metadata that every call on it needs."""

    channel: grpc.aio.Channel
    metadata: tuple[tuple[str, str], ...]
    address: str = ""

    def stub(self, kind: Callable[[grpc.aio.Channel], object]) -> Any:
        """Its methods send the metadata, and those with no stream have a deadline."""
        stub = kind(self.channel)
        for name, method in vars(stub).items():
            seconds = (
                _CALL_SECONDS if isinstance(method, grpc.aio.UnaryUnaryMultiCallable) else None
            )
            setattr(stub, name, partial(method, metadata=self.metadata, timeout=seconds))
        return stub


@asynccontextmanager
async def connect(address: str, access: Access) -> AsyncIterator[Peer]:
    """A fresh channel, which resolves the name anew. Leaving the block cancels its calls."""
    async with open_channel(grpc.aio, address, access) as channel:
        yield Peer(channel, access.metadata, address)


def open_channel(api: Any, address: str, access: Access, *options: tuple[str, Any]) -> Any:
    """`api` is `grpc.aio`, or `grpc` for calls that block."""
    if not access.authority:
        return api.insecure_channel(address, [*_CLIENT_OPTIONS, *options])
    name = ("grpc.ssl_target_name_override", TLS_NAME)
    credentials = grpc.ssl_channel_credentials(access.authority)
    return api.secure_channel(address, credentials, [*_CLIENT_OPTIONS, name, *options])
