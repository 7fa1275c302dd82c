"""One member's end of a torch.distributed group in which rank 0 broadcasts bytes.

It is apart from torch's default group, so a process can be in several, and outlive each. All that
can block is on a thread of the group's own, which nobody has to wait for.
"""

import asyncio
import os
import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from threading import Thread
from typing import Any, TypeVar

import numpy as np
import psutil
import torch
import torch.distributed as dist

from mullzero.rpc.rendezvous import RendezvousStore
from mullzero.v1.learner_pb2 import Note, Place

T = TypeVar("T")

_LEAST_BYTES_PER_SECOND = 25e6


class BrokenGroupError(Exception):
    """A member has died or is late. The others go on without the group."""


def forming_seconds(nccl: bool) -> float:
    """How long a group may take to form. Nobody waits for weights in that time."""
    return 60.0 if nccl else 10.0


def shipping_seconds(size: int, ranks: int) -> float:
    """How long a broadcast may take. gloo doubles the holders of the bytes in each round."""
    return 1 + (ranks - 1).bit_length() * size / _LEAST_BYTES_PER_SECOND


def gpu_name(device: torch.device) -> str:
    """The same in every process that uses that GPU. Empty if NCCL cannot serve the device."""
    if device.type != "cuda" or not dist.is_nccl_available():
        return ""
    return str(torch.cuda.get_device_properties(device).uuid)


def bind_nccl(host: str) -> None:
    """Have NCCL listen where `host` does. It chooses once, for all the groups of a process."""
    wanted = {found[4][0] for found in socket.getaddrinfo(host, None)}
    interfaces = psutil.net_if_addrs().items()
    own = (f"={name}" for name, each in interfaces if wanted & {one.address for one in each})
    os.environ.setdefault("NCCL_SOCKET_IFNAME", next(own, "^lo,docker"))


class Collective:
    """It listens on `host` alone. Its notes go to `post`, and those of the others to `hear`."""

    def __init__(
        self, place: Place, host: str, device: torch.device, post: Callable[[Note], object]
    ) -> None:
        soon = asyncio.get_running_loop().call_soon_threadsafe
        self._board = RendezvousStore(lambda key, value: soon(post, Note(key=key, value=value)))
        self._link = _Nccl(place, host, device) if place.nccl else _Gloo(place, host)
        self._thread = ThreadPoolExecutor(1, "broadcast")

    def hear(self, note: Note) -> None:
        self._board.pin(note.key, note.value)

    async def form(self) -> None:
        await self._do(lambda: self._link.open(self._board))

    async def send(self, data: bytes) -> None:
        def send() -> None:
            self._link.staged(len(data)).numpy()[:] = np.frombuffer(data, np.uint8)
            self._link.broadcast()

        await self._do(send)

    async def receive(self, size: int) -> bytes:
        def receive() -> bytes:
            staged = self._link.staged(size)
            self._link.broadcast()
            return staged.numpy().tobytes()

        return await self._do(receive)

    def close(self) -> None:
        """Returns at once. The thread ends when its work does, which has a time limit."""
        self._board.close()
        self._link.interrupt()
        self._thread.submit(self._link.close)
        self._thread.shutdown(wait=False)

    async def _do(self, work: Callable[[], T]) -> T:
        try:
            return await asyncio.wrap_future(self._thread.submit(work))
        except RuntimeError as error:  # gloo raises nothing more specific
            raise BrokenGroupError(str(error).partition("\n")[0]) from None


class _Link:
    """torch's backend, and the bytes in the host's memory that it sends or fills."""

    def __init__(self, place: Place, host: str) -> None:
        self._place, self._host = place, host
        self._backend: Any = None
        self._staged = torch.empty(0, dtype=torch.uint8)

    def staged(self, size: int) -> torch.Tensor:
        if len(self._staged) != size:
            self._staged = torch.empty(size, dtype=torch.uint8, pin_memory=self._place.nccl)
        return self._staged

    def interrupt(self) -> None:
        """From another thread, cut short what the backend is doing, if it allows that."""

    def close(self) -> None:
        self._backend = None


class _Gloo(_Link):
    def open(self, board: RendezvousStore) -> None:
        gloo: Any = dist.ProcessGroupGloo
        options = gloo._Options()  # Nothing public names the address to listen on.
        options._devices = [gloo.create_device(hostname=self._host, lazy_init=False)]
        options._timeout, options._threads = timedelta(seconds=forming_seconds(nccl=False)), 1
        self._backend = gloo(board, self._place.rank, self._place.ranks, options)

    def broadcast(self) -> None:
        options = dist.BroadcastOptions()
        options.timeout = timedelta(seconds=shipping_seconds(len(self._staged), self._place.ranks))
        self._backend.broadcast([self._staged], options).wait()


class _Nccl(_Link):
    """It is aborted long before its own time limit, at which torch would end the process."""

    def __init__(self, place: Place, host: str, device: torch.device) -> None:
        super().__init__(place, host)
        self._device = device

    def open(self, board: RendezvousStore) -> None:
        # Each group reads these as it is made, so the learner's ranks keep their own settings.
        os.environ["TORCH_NCCL_ASYNC_ERROR_HANDLING"] = "2"  # an error ends only the group
        os.environ["TORCH_NCCL_DUMP_ON_TIMEOUT"] = "0"
        bind_nccl(self._host)
        nccl: Any = dist.ProcessGroupNCCL
        # Graphs are captured on the streams of ordinary priority.
        options = nccl.Options(is_high_priority_stream=True)
        options.config.blocking = 0  # or a member that never connects could not be given up
        torch.cuda.set_device(self._device)
        torch.cuda.set_stream(torch.cuda.Stream(priority=-1))  # type: ignore[no-untyped-call]
        self._backend = nccl(board, self._place.rank, self._place.ranks, options)
        self.staged(1)
        self.broadcast()  # NCCL connects at its first use

    def broadcast(self) -> None:
        is_sender = not self._place.rank
        on_gpu = torch.empty_like(self._staged, device=self._device)
        if is_sender:
            on_gpu.copy_(self._staged, non_blocking=True)
        options = dist.BroadcastOptions()
        self._backend.broadcast([on_gpu], options).wait()
        if not is_sender:
            self._staged.copy_(on_gpu, non_blocking=True)
        # On an event: a capture on another thread would take any other wait for its own.
        torch.cuda.current_stream().record_event().synchronize()

    def interrupt(self) -> None:
        if backend := self._backend:
            Thread(target=backend.abort, daemon=True).start()
