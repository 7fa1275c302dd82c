"""Several learners: every rank takes a share of each batch, and all make the same update.

Rank 0 is the learner that the run knows. The others hear of everything from it alone.
"""

import math
import os
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from pydantic import BaseModel

from mullzero.base.seeds import generator
from mullzero.config import Config
from mullzero.data.frame_cache import FrameCache, Frames
from mullzero.data.frame_ids import Recipient, Window
from mullzero.data.frames import is_cached, pack_frame
from mullzero.data.layout import Layout
from mullzero.data.records import Batch, Pictures
from mullzero.data.weights import pack_weights, unpack_weights
from mullzero.errors import DivergenceError, UsageError
from mullzero.models.placement import learner_device
from mullzero.rpc.codec import decode, encode
from mullzero.spec import EnvSpec
from mullzero.training import Assessment, Trainer
from mullzero.v1 import records_pb2

from .group import Group
from .processes import TORCHRUN_RENDEZVOUS, LocalRanks, LostRankError, is_under_torchrun


class Briefing(BaseModel):
    """What the other ranks are told first. The trainer's state follows, and then their shares."""

    config: Config
    spec: EnvSpec
    threads: int


def count_ranks(config: Config) -> int:
    """As many as torchrun started, or else as the config asks for."""
    replicas = config.learner.replicas
    if not is_under_torchrun():
        return replicas
    size = int(os.environ["WORLD_SIZE"])
    if int(os.environ["RANK"]):
        raise UsageError("Under torchrun, start the learner with -m mullzero.services.learner.")
    if replicas not in (1, size):
        raise UsageError(f"torchrun started {size} ranks, but learner.replicas={replicas}.")
    try:
        config.learner.check_ranks(size)
    except ValueError as error:
        raise UsageError(str(error)) from None
    return size


class Leader:
    """Rank 0. Outside torchrun it starts the others itself, and meets them in its folder."""

    def __init__(
        self, config: Config, spec: EnvSpec, trainer: Trainer, size: int, folder: Path
    ) -> None:
        self._trainer, self._spec, self._local = trainer, spec, None
        self._recipients = [Recipient(config) for _ in range(size)]
        self._windows = [Window()] * size
        size_here = int(os.environ["LOCAL_WORLD_SIZE"]) if is_under_torchrun() else size
        _device(config, spec, size_here - 1)  # refuses a machine with too few GPUs
        if not is_under_torchrun():
            self._local = LocalRanks(size, folder)
        self._group = Group(self._local.rendezvous if self._local else TORCHRUN_RENDEZVOUS, 0, size)
        self._shares = [_share(config, rank, size) for rank in range(size)]
        briefing = Briefing(
            config=config, spec=spec, threads=max(1, torch.get_num_threads() // size_here)
        )
        _settle(briefing, local_rank=0)
        self._tell_all(briefing.model_dump_json().encode())
        self._tell_all(pack_weights(trainer.state()))

    def backward(self, batch: Batch, observations: Frames) -> Assessment:
        """Leaves the trainer of every rank ready to step, as if it had seen the whole batch."""
        batch = replace(batch, carried=None)
        for rank in range(1, self._group.size):
            encode(self._share_of(rank, batch, observations), message := records_pb2.Batch())
            self._group.send(message.SerializeToString(), rank)
        rows, size = self._shares[0], len(observations)
        whole = _backward(self._group, self._trainer, batch[rows], observations[rows], rows, size)
        if is_cached(self._spec):
            self._windows = _trade_windows(self._group, Window())
        moved, self._group.bytes_moved = self._group.bytes_moved, 0
        return replace(whole, metrics=whole.metrics | {"rank_bytes_total": moved})

    def close(self) -> None:
        with closing(self._group), suppress(LostRankError):
            self._tell_all(b"")
        if self._local:
            self._local.wait()

    def _share_of(self, rank: int, batch: Batch, observations: Frames) -> Batch:
        """With the pictures that the rank lacks, packed anew: this one keeps no packed copies."""
        share = batch[rows := self._shares[rank]]
        if not is_cached(self._spec):
            return share
        ids = share.frames["id"]
        lacking = self._recipients[rank].select(self._windows[rank], ids.ravel())
        places = np.unravel_index(lacking, ids.shape)
        packed = (pack_frame(frame, self._spec) for frame in np.asarray(observations[rows][places]))
        return replace(share, carried=Pictures(id=ids[places], frame=np.fromiter(packed, object)))

    def _tell_all(self, data: bytes) -> None:
        for rank in range(1, self._group.size):
            self._group.send(data, rank)


def follow(group: Group, local_rank: int) -> None:
    """Work as another rank than 0, until that one sends an empty share."""
    briefing = Briefing.model_validate_json(group.receive())
    config, spec = briefing.config, briefing.spec
    rng = generator(config.seed, "learner", group.rank)
    trainer = Trainer.of_run(config, spec, device := _settle(briefing, local_rank), rng)
    cache = FrameCache(config, spec, device)
    # With a generator of its own, or every share would be augmented alike.
    trainer.restore(unpack_weights(group.receive()) | {"generator": trainer.state()["generator"]})
    rows = _share(config, group.rank, group.size)
    layout = Layout(config, spec, samples=rows.stop - rows.start)
    while data := group.receive():
        share = decode(records_pb2.Batch.FromString(data), Batch, layout)
        observations = cache.admit(0, share.carried)(share.frames)
        with suppress(DivergenceError):  # rank 0 meets the same, and ends the run
            _backward(group, trainer, share, observations, rows, config.learner.batch_size)
            if is_cached(spec):
                cache.release(0)
                _trade_windows(group, cache.promise(0))
            trainer.step()


def _trade_windows(group: Group, own: Window) -> list[Window]:
    """That of each rank's cache, for its next share."""
    windows = torch.zeros(group.size, 2, dtype=torch.int64)
    windows[group.rank] = torch.tensor(own)
    group.add_up(windows)
    return [Window(*window) for window in windows.tolist()]


def _backward(
    group: Group, trainer: Trainer, share: Batch, observations: Frames, rows: slice, size: int
) -> Assessment:
    """Every rank calls this with its `rows` of a batch of `size`, and gets the whole result."""
    fraction = len(observations) / size
    try:
        own = trainer.backward(observations, share.targets, share.weight)
    except DivergenceError:
        group.add_up(trainer.gradient.fill_(math.nan))  # the others are waiting for it
        raise
    group.add_up(trainer.gradient.mul_(fraction))
    if trainer.gradient[0].isnan():
        raise trainer.divergence({"another rank's gradient": math.nan})
    priorities = torch.zeros(size)
    priorities[rows] = torch.from_numpy(own.priorities)
    metrics = torch.tensor([*own.weighted(fraction).values()])
    _add_up_together(group, priorities, metrics, trainer.moments, trainer.statistics.mul_(fraction))
    return Assessment(
        priorities=priorities.numpy(), metrics=dict(zip(own.metrics, metrics.tolist(), strict=True))
    )


def _add_up_together(group: Group, *tensors: torch.Tensor) -> None:
    """In one exchange, which costs small tensors no more than one of them alone would."""
    total = torch.cat([tensor.flatten().to("cpu", torch.float64) for tensor in tensors])
    group.add_up(total)
    parts = total.split([tensor.numel() for tensor in tensors])  # type: ignore[no-untyped-call]
    for tensor, part in zip(tensors, parts, strict=True):
        tensor.copy_(part.view_as(tensor))


def _share(config: Config, rank: int, size: int) -> slice:
    samples = config.learner.batch_size
    return slice(samples * rank // size, samples * (rank + 1) // size)


def _device(config: Config, spec: EnvSpec, local_rank: int) -> torch.device:
    """The ranks of a machine take one GPU each, from the learner's own on."""
    first = learner_device(config, spec)
    if first.type != "cuda":
        return first
    if (index := first.index + local_rank) >= (gpus := torch.cuda.device_count()):
        raise UsageError(
            f"{local_rank + 1} ranks need as many GPUs from {first} on, but PyTorch sees {gpus}. "
            "Lower learner.replicas, or set learner.device=cpu."
        )
    return torch.device("cuda", index)


def _settle(briefing: Briefing, local_rank: int) -> torch.device:
    """Take this rank's part of the machine."""
    torch.set_num_threads(briefing.threads)
    if (device := _device(briefing.config, briefing.spec, local_rank)).type == "cuda":
        torch.cuda.set_device(device)
    return device
