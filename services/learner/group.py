"""One rank's place among the learner's ranks. Only bytes and tensors pass between them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.rendezvous import rendezvous as meet

from .processes import LostRankError

# The others wait for as long as rank 0 waits for batches, and its watchdog ends a real hang.
_PATIENCE = timedelta(days=20)  # about the most that fits in 32 bits of milliseconds


class Group:
    """Making one waits for all ranks. Tensors on a GPU go through NCCL, and the rest by gloo."""

    def __init__(self, rendezvous: str, rank: int, size: int) -> None:
        self.rank, self.size = rank, size
        self.bytes_moved = 0
        has_nccl = dist.is_nccl_available() and torch.cuda.is_available()
        backend = "cpu:gloo,cuda:nccl" if has_nccl else "gloo"
        with _contact():
            store, _, _ = next(meet(rendezvous, rank, size, timeout=_PATIENCE))
            store.set_timeout(_PATIENCE)
            # torchrun keeps its store over restarts, with the addresses of the dead ranks in it.
            attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
            store = dist.PrefixStore(attempt, store)  # type: ignore[attr-defined]
            dist.init_process_group(backend, None, _PATIENCE, size, rank, store)

    def send(self, data: bytes, rank: int) -> None:
        with _contact():
            dist.send(torch.tensor(len(data)), rank)
            if data:
                dist.send(torch.frombuffer(bytearray(data), dtype=torch.uint8), rank)
        self.bytes_moved += len(data)

    def receive(self) -> bytes:
        """The next thing that rank 0 sends to this one."""
        with _contact():
            dist.recv(size := torch.tensor(0), 0)
            data = torch.empty(int(size), dtype=torch.uint8)
            if size:
                dist.recv(data, 0)
        return data.numpy().tobytes()

    def add_up(self, tensor: Tensor) -> None:
        """Replace a tensor by its sum over all ranks."""
        with _contact():
            dist.all_reduce(tensor)
        # In a ring, each rank sends and receives all but its own part twice.
        self.bytes_moved += 4 * tensor.nbytes * (self.size - 1) // self.size

    def close(self) -> None:
        dist.destroy_process_group()


@contextmanager
def _contact() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:  # gloo raises nothing more specific
        raise LostRankError(str(error).partition("\n")[0]) from error
