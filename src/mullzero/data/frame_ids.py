"""How a sender knows which pictures a worker's cache holds, so that each travels there once.

Replay gives every picture an id, and ids rise. With each request for a context or a batch, the
receiver promises a window of ids: whichever of those it has been sent, it will keep until it has
used the answer. So the sender is never wrong, and needs no acknowledgement.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mullzero.config import Config
from mullzero.data.records import Array

_IDS_A_STEP = 1.25
"""Besides the frame after each step there is the first of each episode, and room to grow."""


class Window(NamedTuple):
    """The ids from `start` up to, but without, `stop`."""

    start: int = 0
    stop: int = 0

    def covers(self, ids: Array) -> Array:
        return (ids >= self.start) & (ids < self.stop)

    def overlap(self, other: "Window") -> "Window":
        return Window(max(self.start, other.start), min(self.stop, other.stop))


def useful_window(config: Config) -> int:
    """The width of a window that covers all of replay."""
    capacity = config.replay.capacity
    steps = capacity if config.start.data else min(capacity, config.budget.env_steps)
    return math.ceil(_IDS_A_STEP * steps)


Select = Callable[[Array], Array]
"""Given ids [N], gives the places of those that must travel, each once and in rising order."""


def select_all(ids: Array) -> Array:
    return np.unique(ids, return_index=True)[1]


class Recipient:
    """What a sender knows of one receiver's cache."""

    def __init__(self, config: Config) -> None:
        self._config = config

    @cached_property
    def _held(self) -> Array:
        """Each id at its remainder. Frames that are not cached never need it."""
        return np.zeros(useful_window(self._config), np.int64)

    def note(self, ids: Array) -> None:
        """The receiver says that it holds these."""
        self._held[ids % len(self._held)] = ids

    def select(self, window: Window, ids: Array) -> Array:
        """A `Select` of those that it lacks, which count as sent from now on."""
        (lacking,) = np.nonzero((self._held[ids % len(self._held)] != ids) | ~window.covers(ids))
        sent = ids[lacking := lacking[select_all(ids[lacking])]]
        self.note(sent[window.covers(sent)])
        return np.asarray(lacking)
