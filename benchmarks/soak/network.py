"""Hosts on loopback, each of which makes all its gRPC calls through a proxy of its own."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, closing, contextmanager, suppress
from functools import partial

from mullzero.base.waiting import Changes, first_of
from mullzero.rpc.addresses import split_address

EVERYONE = "everyone"


class Network:
    """A cut holds back bytes, connections and hang-ups until it heals, as lost packets do."""

    def __init__(self, hosts: Iterable[str], subnet: str) -> None:
        """`subnet` is the first three numbers of an address on loopback."""
        self.addresses = {host: f"{subnet}.{number}" for number, host in enumerate(hosts, 1)}
        self.proxies: dict[str, tuple[str, int]] = {}
        self.held_back = 0
        """How often a cut has made something wait."""
        self._hosts = {address: host for host, address in self.addresses.items()}
        self._cuts, self._changes = Counter[tuple[str, str]](), Changes()
        self._closing = asyncio.Event()

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as servers:
            for host, address in self.addresses.items():
                server = await asyncio.start_server(partial(self._accept, host), address)
                await servers.enter_async_context(server)
                self.proxies[host] = server.sockets[0].getsockname()
            servers.callback(self._closing.set)
            yield

    @contextmanager
    def partition(self, host: str, peer: str) -> Iterator[None]:
        """Cut what `host` sends to `peer`, or with EVERYONE, all that it sends and is sent."""
        cuts = Counter([(host, peer), *([(peer, host)] if peer == EVERYONE else [])])
        self._cuts += cuts
        try:
            yield
        finally:
            self._cuts -= cuts
            self._changes.notify()

    async def _accept(
        self, host: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        with closing(writer), suppress(OSError, EOFError):
            await first_of(self._tunnel(host, reader, writer), self._closing.wait())

    async def _tunnel(
        self, host: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        """Answer an HTTP CONNECT, if it is to one of these hosts."""
        address, port = split_address((await reader.readuntil(b"\r\n\r\n")).split()[1].decode())
        if not (peer := self._hosts.get(address)):
            return
        await self._until_open(host, peer)
        await self._until_open(peer, host)
        far_reader, far_writer = await asyncio.open_connection(address, port)
        with closing(far_writer):
            writer.write(b"HTTP/1.0 200 OK\r\n\r\n")
            await asyncio.gather(
                self._carry(reader, far_writer, host, peer),
                self._carry(far_reader, writer, peer, host),
            )

    async def _carry(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, host: str, peer: str
    ) -> None:
        with closing(writer):
            with suppress(OSError):
                while data := await reader.read(2**16):
                    await self._until_open(host, peer)
                    if writer.is_closing():
                        break
                    writer.write(data)
            await self._until_open(host, peer)

    async def _until_open(self, host: str, peer: str) -> None:
        def is_open() -> bool:
            return self._cuts.keys().isdisjoint([(host, peer), (host, EVERYONE), (EVERYONE, peer)])

        if not is_open():
            self.held_back += 1
            await self._changes.until(is_open)
