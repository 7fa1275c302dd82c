"""Refuses, before anything starts, a replay that cannot fit in memory or in a message."""

import math

from mullzero.base.machine import process_memory
from mullzero.config import Config
from mullzero.data.frames import frame_bytes
from mullzero.data.layout import Layout
from mullzero.data.records import Record, Searches, Steps
from mullzero.errors import UsageError
from mullzero.rpc.channels import MAX_MESSAGE_BYTES

_IMAGE_COMPRESSION = 6
"""What LZ4 achieves on the busiest Atari games."""

_POSITION_BYTES = 32
"""In an assignment: its number, reward, value and indices."""

_BOOKKEEPING_BYTES = 180
"""For each step: its links, its cached values, its nodes in the sum tree, and a frame's header."""


def ring_capacity(config: Config, layout: Layout) -> int:
    """The steps that replay will come to hold."""
    if (context := context_bytes(layout)) > MAX_MESSAGE_BYTES:
        raise UsageError(
            f"A batch with its look-ahead may take {context >> 20:,} MiB, and a message "
            f"{MAX_MESSAGE_BYTES >> 20} MiB. Lower learner.batch_size, targets.td_steps, "
            "env.history or env.image_size."
        )
    # A resumed run must not need its data set again, so it cannot ask how large that is.
    capacity = config.replay.capacity
    steps = capacity if config.start.data else min(capacity, config.budget.env_steps)
    frame = frame_bytes(layout.spec) // (_IMAGE_COMPRESSION if layout.spec.has_pictures else 1)
    step = _bytes(Steps, layout, frame) + _BOOKKEEPING_BYTES
    if steps * step > (memory := process_memory()):
        raise UsageError(
            f"Replay would need about {steps * step / 1e9:,.1f} GB for {steps:,} steps, and there "
            f"are {memory / 1e9:,.1f} GB. Lower replay.capacity to {memory // 2 // step:,}."
        )
    return steps


def context_bytes(layout: Layout) -> int:
    """The most that an assignment can take: all its frames, and a search for each position."""
    spec, ahead = layout.spec, layout.look_ahead
    frames = (spec.frame_stack + ahead.steps) * frame_bytes(spec)
    root = spec.action_size + spec.state_bytes
    searches = (ahead.unroll + 1) * (_bytes(Searches, layout, 0) + root)
    return layout.samples * (frames + searches + (ahead.steps + 1) * _POSITION_BYTES)


def _bytes(record: type[Record], layout: Layout, frame: int) -> int:
    sizes = {"state": layout.spec.state_bytes}
    return sum(
        math.prod(map(int, column.shape))
        * (sizes.get(column.name, frame) if column.dtype.hasobject else column.dtype.itemsize)
        for column in layout.columns(record)
    )
