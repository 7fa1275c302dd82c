"""HOST:PORT, where an IPv6 host stands in brackets."""

import asyncio
import ipaddress
import socket
from functools import lru_cache

from mullzero.errors import InvalidMessageError, UsageError


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not (host and port.isascii() and port.isdigit() and int(port) < 2**16):
        raise UsageError(f"{address!r:.80} is no address. Write HOST:PORT, such as 127.0.0.1:7070.")
    return host.strip("[]"), int(port)


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def reachable(address: str, host: str) -> str:
    """`address`, with `host` in place of one that means every interface."""
    try:
        own_host, port = split_address(address)
    except UsageError as error:
        raise InvalidMessageError(str(error)) from None
    everywhere = (ip := _ip(own_host)) and ip.is_unspecified
    return join_address(host, port) if everywhere else address


async def own_host(listen: str, towards: str) -> str:
    """The IP address of the host `listen`, or for every interface, of the one facing `towards`."""
    everywhere = (ip := _ip(listen)) and ip.is_unspecified
    resolve = asyncio.get_running_loop().getaddrinfo
    found = await resolve(towards if everywhere else listen, 1, type=socket.SOCK_DGRAM)
    family, kind, _, _, address = min(found)  # IPv4 first, so that all choose alike
    if not everywhere:
        return str(address[0])
    with socket.socket(family, kind) as probe:
        probe.connect(address)  # sends nothing, and only chooses the route
        return str(probe.getsockname()[0])


def is_loopback(host: str) -> bool:
    return (ip := _ip(host)) is not None and ip.is_loopback


@lru_cache
def _ip(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
