"""The pictures that a worker has been sent, unpacked and on its device. See `frame_ids`."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import psutil
import torch
from torch import Tensor

from mullzero.base.machine import CACHE_SHARE, available_cores, available_memory, process_memory
from mullzero.config import Config
from mullzero.data.frame_ids import Window, useful_window
from mullzero.data.frames import frame_bytes, is_cached, unpack_frames
from mullzero.data.records import Array, Pictures
from mullzero.errors import InvalidMessageError
from mullzero.spec import EnvSpec

_HEADROOM = 16
"""One row in so many is kept for pictures that are newer than any yet seen."""
_QUICKLY_UNPACKED_BYTES = 2**17


@dataclass(frozen=True)
class CachedFrames:
    """Indexes like an array of frames, and copies none until `tensors` is called."""

    spec: EnvSpec
    cached: Tensor  # uint8 [R, bytes]
    uncached: Tensor  # uint8 [C, bytes]: what came with this message, outside its window
    rows: Array  # [...] of `cached`, or the complement of a row of `uncached`
    cells: Array | None = None  # [..., size], broadcast: the order of each frame's numbers

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> Self:
        return replace(self, rows=self.rows[index])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        frames = self._gather().numpy(force=True).view(self.spec.frame_dtype)
        return np.asarray(frames.reshape(*self.rows.shape, *self.spec.frame_shape), dtype)

    def tensors(self, out: Tensor | dict[str, Tensor] | None = None) -> Tensor | dict[str, Tensor]:
        """[..., *frame_shape] on the device, or each array of a record by name."""
        if isinstance(out, Tensor) and out.device == self.uncached.device:
            self._gather(out.view(self.rows.size, -1).view(torch.uint8))
            return out
        data, named, start = self._gather(), {}, 0
        for part in self.spec.parts:
            dtype = getattr(torch, part.dtype)
            stop = start + part.size * dtype.itemsize
            # Flat, since torch takes one row for contiguous however it is aligned.
            own = data[:, start:stop].flatten().clone() if self.spec.is_record else data
            named[part.name], start = own.view(dtype).view(*self.rows.shape, *part.shape), stop
        if isinstance(out, dict):
            return {name: out[name].copy_(tensor) for name, tensor in named.items()}
        if self.spec.is_record:
            return named
        (lone,) = named.values()
        return lone if out is None else out.copy_(lone)

    def _gather(self, out: Tensor | None = None) -> Tensor:
        """uint8 [N, bytes]"""
        if self.cells is None:
            return self._rows(out)
        numbers = self._rows().view(*self.rows.shape, self.cells.shape[-1], -1)
        order = self._index(self.cells)[..., None].expand_as(numbers)
        ordered = numbers.gather(-2, order).view(self.rows.size, -1)
        return ordered if out is None else out.copy_(ordered)

    def _rows(self, out: Tensor | None = None) -> Tensor:
        rows = self.rows.ravel()
        (missed,) = np.nonzero(rows < 0)
        if len(missed) == len(rows):
            return torch.index_select(self.uncached, 0, self._index(~rows), out=out)
        out = torch.index_select(self.cached, 0, self._index(rows.clip(0)), out=out)
        if len(missed):
            out[self._index(missed)] = self.uncached[self._index(~rows[missed])]
        return out

    def _index(self, rows: Array) -> Tensor:
        return torch.from_numpy(rows).to(self.uncached.device, non_blocking=True)


Frames = Array | CachedFrames
"""Observations [..., *frame_shape]."""

Unpack = Callable[[Array], Frames]
"""From the frames that a message shows to their observations."""


class FrameCache:
    """Keeps the newest pictures that fit. Each lies in the row that its id's remainder gives.

    `admit` may run on other threads than the rest, and while earlier frames are in use.
    """

    def __init__(self, config: Config, spec: EnvSpec, device: torch.device) -> None:
        self._config, self._spec, self._device = config, spec, device
        self._stream = _upload_stream(device) if device.type == "cuda" else None
        self._windows: dict[int, Window] = {}
        self._newest = 0
        self._lock = threading.Lock()
        self._is_sized = not is_cached(spec)
        self._allocate(0)

    def promise(self, ticket: int) -> Window:
        """Whatever it is sent in this window, it keeps until the ticket is released."""
        if not (rows := len(self._ids)):
            return Window()
        start = max(1, self._newest + 1 + rows // _HEADROOM - rows)
        self._windows.pop(ticket, None)
        oldest = min((window.start for window in self._windows.values()), default=start)
        self._windows[ticket] = window = Window(start, oldest + rows)
        return window

    def release(self, ticket: int) -> None:
        """The ticket's frames have been used."""
        self._windows.pop(ticket, None)
        if not self._is_sized:  # only now has the network taken the memory that it needs
            rows = cache_budget(self._config, self._device) // frame_bytes(self._spec)
            self._allocate(min(rows, useful_window(self._config)))
            self._is_sized = True

    def release_all(self) -> None:
        self._windows.clear()

    def held(self) -> Array:
        """The ids of its pictures."""
        return np.asarray(self._ids[self._ids > 0])

    def kept(self, ticket: int, carried: Pictures) -> Array:
        """The ids of those that `admit` keeps."""
        return np.asarray(carried.id[self._windows.get(ticket, Window()).covers(carried.id)])

    def admit(self, ticket: int, carried: Pictures | None) -> Unpack:
        """Take in what a message carries. The result serves until the ticket is released."""
        if carried is None:
            return partial(unpack_frames, spec=self._spec)
        window, ids = self._windows.get(ticket, Window()), carried.id
        if not len(ids):
            return partial(self._find, window, ids, self._cached[:0])
        is_kept = window.covers(ids)
        with self._writing():
            rows = ids % max(1, len(self._ids))
            (new,) = np.nonzero(is_kept)
            new = new[self._ids[rows[new]] < ids[new]]
            if len(new):
                index = torch.from_numpy(rows[new]).to(self._device)
                self._cached.index_copy_(0, index, self._upload(carried.frame[new]))
            uncached = self._upload(carried.frame[~is_kept])
            if self._stream:
                self._stream.synchronize()
            self._ids[rows[new]] = ids[new]
            self._newest = max(self._newest, ids.max().item())
        return partial(self._find, window, ids[~is_kept], uncached)

    async def admit_aside(self, ticket: int, carried: Pictures | None) -> Unpack:
        """`admit`, off the event loop if that takes longer than a change of thread."""
        size = 0 if carried is None else len(carried.id) * self._cached.shape[1]
        if size <= (0 if self._stream else _QUICKLY_UNPACKED_BYTES):
            return self.admit(ticket, carried)
        return await asyncio.to_thread(self.admit, ticket, carried)

    def metrics(self, carried: Pictures | None) -> dict[str, float]:
        if carried is None:
            return {}
        return {"frames_received_total": len(carried.id), "frame_cache_bytes": self._cached.nbytes}

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """On a GPU, in a stream of its own, so that uploads overlap with computing."""
        with self._lock, torch.cuda.stream(self._stream) if self._stream else nullcontext():
            yield

    def _allocate(self, rows: int) -> None:
        shape = (rows, frame_bytes(self._spec))
        with self._writing():
            self._cached = torch.empty(shape, dtype=torch.uint8, device=self._device)
            self._ids = np.zeros(rows, np.int64)

    def _upload(self, packed: Array) -> Tensor:
        if not len(packed):
            return self._cached[:0]
        data = unpack_frames(packed, self._spec).reshape(len(packed), -1).view(np.uint8)
        return torch.from_numpy(data).to(self._device)

    def _find(self, window: Window, others: Array, uncached: Tensor, shown: Array) -> CachedFrames:
        """`others` are the ids of the rows of `uncached`."""
        ids = shown["id"]
        is_kept, rows = window.covers(ids), ids % max(1, len(self._ids))
        place = others.searchsorted(missed := ids[~is_kept])
        is_whole = (self._ids[rows[is_kept]] == ids[is_kept]).all()
        if not (is_whole and (np.append(others, -1)[place] == missed).all()):
            raise InvalidMessageError("It shows a picture that it neither carries nor has sent.")
        rows[~is_kept] = ~place
        return CachedFrames(self._spec, self._cached, uncached, rows)


def cache_budget(config: Config, device: torch.device) -> int:
    """Bytes for one worker's cache, supposing that all of the run's are on this device.

    Together they take half of a GPU's free memory, or a quarter of a host's, which replay shares.
    """
    learner, reanalyzer = config.learner, config.reanalyzer
    if device.type == "cuda":  # A later reanalyzer sees what these have left, and takes its share.
        workers = learner.replicas + reanalyzer.first_replicas
        return torch.cuda.mem_get_info(device)[0] // (2 * workers)
    # A host's memory shows as taken only once it is filled, so later ones are counted now.
    workers = learner.replicas + reanalyzer.most_replicas(learner, available_cores())
    free = min(available_memory(), psutil.virtual_memory().available)
    return int(CACHE_SHARE * min(free / workers, process_memory()))


def _upload_stream(device: torch.device) -> torch.cuda.Stream:
    """Of high priority, so that it is never the stream on which a graph is being recorded."""
    return torch.cuda.Stream(device, -1)  # type: ignore[no-untyped-call]
