"""The steps in memory: a ring in order of arrival, in which each step links to its successor."""

import itertools
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from mullzero.base.compiled import kernel
from mullzero.data.frames import is_cached, shown_dtype
from mullzero.data.layout import Layout
from mullzero.data.records import Array, Chunk, Refresh, Searches, Steps, Values
from mullzero.data.versions import ABSENT, SELF_PLAY
from mullzero.errors import InvalidMessageError

Cached = TypeVar("Cached", Searches, Values)

_STACKS_AT_FIRST = 256


@dataclass(slots=True)
class Episode:
    """An episode that may yet get more steps."""

    stack: tuple[bytes, ...]  # the frames that its next step will see
    last: int = -1  # a step's id
    unripe: deque[int] = field(default_factory=deque)  # its steps that lack their look-ahead


@dataclass(frozen=True)
class Insertion:
    """What adding a chunk changed."""

    ids: Array
    previous: Array  # for each, the id of the step before it in its episode, or -1
    ripe: Array  # ids of steps that have their look-ahead now
    heads: Array  # ids of steps that are now the oldest of their episodes


class StepRing:
    """Step number `id` lives in slot `id % capacity`. Ids are never reused."""

    def __init__(self, capacity: int, look_ahead: int, layout: Layout, first_id: int = 0) -> None:
        self.capacity, self._look_ahead = capacity, look_ahead
        self.first_id = self.next_id = first_id
        self.frame_bytes = 0
        self._stack_size = size = layout.spec.frame_stack
        blank = layout.zeros(Steps, capacity)
        self.frames = np.zeros(2 * capacity, blank.next_frame.dtype)
        """The one after each step, then what the oldest step of each episode saw: lone frames that
        stand for a whole stack, as an episode's first does, and then stacks, as they are needed.

        Any step may be such a one, but the system gives no memory to what stays untouched.
        """
        self._ids = np.zeros(2 * capacity * is_cached(layout.spec), np.int64)  # of `frames`
        self._shown_dtype = shown_dtype(layout.spec)
        # Workers' caches outlive replay, and a step's id may not: it can be lost with a disk.
        self._next_frame_id = time.time_ns()
        self._untouched = itertools.count(capacity), itertools.count(2 * capacity, size)
        self._vacated = list[int](), list[int]()
        self.steps = replace(blank, next_frame=self.frames[:capacity])
        self.successor = np.zeros(capacity, np.uint32)  # a slot; the step's own at an episode's end
        self._previous = np.zeros(capacity, np.int64)  # a slot, or where its stack is in `frames`
        self.values = layout.zeros(Values, 2 * capacity)  # before and after each step
        # Searched with the true rules, an actor's values are as good as a reanalyzer's.
        self._keeps_values = layout.look_ahead.has_states and layout.look_ahead.values_last

    def __len__(self) -> int:
        return self.next_id - self.first_id

    def holds(self, ids: Array) -> Array:
        return (ids >= self.first_id) & (ids < self.next_id)

    def positions(self, places: Array) -> Array:
        """From 2·slot to 2·id, and the same plus 1."""
        laps, first = divmod(2 * self.first_id, span := 2 * self.capacity)
        return np.asarray((laps + (places < first)) * span + places)

    def stacks(self, slots: Array) -> Array:
        """[N, S]: where in `frames` those are that each step saw."""
        return _stacks(self._previous, slots, self._stack_size)

    def shown(self, places: Array) -> Array:
        """What stands in a message for each of these `frames`."""
        if len(self._ids):
            return self._ids.take(places).view(self._shown_dtype)
        return self.frames.take(places)

    def check(self, chunk: Chunk, episodes: dict[int, Episode]) -> None:
        """Raise unless `add` can take this chunk."""
        steps, opened = chunk.steps, chunk.opened.tolist()
        if not 0 < len(steps.episode) <= self.capacity:
            raise InvalidMessageError(f"A chunk must hold 1 to {self.capacity} steps.")
        known = {*episodes, *opened}
        if len(known) < len(episodes) + len(opened) or set(opened) - set(steps.episode.tolist()):
            raise InvalidMessageError("A chunk opens an episode twice, or without a step.")
        for number, ends in zip(steps.episode.tolist(), _ends(steps), strict=True):
            if number not in known:
                raise InvalidMessageError(f"Episode {number} is not open.")
            if ends:
                known.remove(number)
        if not steps.legal.any(axis=1).all():
            raise InvalidMessageError("A step has no legal action.")

    def add(self, chunk: Chunk, episodes: dict[int, Episode]) -> Insertion:
        """Store a chunk and evict for it. It keeps `episodes`, the sender's, up to date."""
        ids = np.arange(self.next_id, self.next_id + len(chunk.steps.episode))
        slots = ids % self.capacity
        heads = self._evict(len(self) + len(ids) - self.capacity)
        self.next_id += len(ids)
        self.steps[slots] = chunk.steps
        if len(self._ids):
            self._ids[slots] = self._new_frame_ids(len(slots))
        searched = chunk.steps.searches.version != ABSENT
        self.steps.searches.version[slots] = np.where(searched, SELF_PLAY, ABSENT)
        self.values.version.reshape(-1, 2)[slots] = ABSENT
        if self._keeps_values:
            version = self.steps.searches.version[slots]
            self.values[2 * slots] = replace(chunk.steps.values, version=version)
        self.successor[slots] = slots
        self.frame_bytes += sum(map(len, frames := chunk.steps.next_frame.tolist()))
        for number, stack in zip(chunk.opened.tolist(), chunk.opening_frames.tolist(), strict=True):
            episodes[number] = Episode(tuple(stack))
        ripe, previous = list[int](), list[int]()
        rows = zip(
            ids.tolist(), chunk.steps.episode.tolist(), frames, _ends(chunk.steps), strict=True
        )
        for step_id, number, frame, ends in rows:
            episode = episodes.pop(number) if ends else episodes[number]
            previous.append(episode.last)
            if episode.last < self.first_id:
                heads.append(step_id)
                self._previous[step_id % self.capacity] = self._open(episode.stack)
            episode.stack, episode.last = (*episode.stack[1:], frame), step_id
            episode.unripe.append(step_id)
            while episode.unripe and (ends or len(episode.unripe) == self._look_ahead):
                ripe.append(episode.unripe.popleft())
        added = Insertion(ids, *(np.array(each, np.int64) for each in (previous, ripe, heads)))
        is_linked = added.previous >= self.first_id
        before, after = added.previous[is_linked] % self.capacity, slots[is_linked]
        self.successor[before], self._previous[after] = after, before
        return added

    def refresh(self, fresh: Refresh, oldest_version: int) -> None:
        """Keep what is at least as new as `oldest_version`, and as what is stored."""
        if (fresh.searched & 1).any():
            raise InvalidMessageError("A search belongs to a position before a step, an even one.")

        def keep(stored: Cached, new: Cached, numbers: Array, each_step: int) -> None:
            held = each_step * self.first_id, each_step * self.next_id
            rows, slots = _newer(numbers, new.version.copy(), stored.version, *held, oldest_version)
            stored[slots] = new if len(rows) == len(numbers) else new.take(rows)

        keep(self.steps.searches, fresh.searches, fresh.searched >> 1, 1)
        keep(self.values, fresh.values, fresh.valued.copy(), 2)

    def _evict(self, count: int) -> list[int]:
        """Drop the oldest steps, and return those of their successors that survive."""
        if count <= 0:
            return []
        slots = np.arange(self.first_id, self.first_id + count) % self.capacity
        successors = self.positions(2 * self.successor[slots]) >> 1
        self.first_id += count
        self.frame_bytes -= sum(map(len, self.frames[slots].tolist()))
        heads = successors[successors >= self.first_id]
        places = self.stacks(heads % self.capacity)
        stacks = self.frames[places].tolist()
        ids = self._ids[places] if len(self._ids) else [None] * len(heads)
        for link in self._previous[slots].tolist():
            if link >= self.capacity:
                is_whole = link >= 2 * self.capacity
                end = link + (self._stack_size if is_whole else 1)
                self.frames[link:end] = np.zeros(1, self.frames.dtype)
                self._vacated[is_whole].append(link)
        for head, stack, stack_ids in zip(heads.tolist(), stacks, ids, strict=True):
            self._previous[head % self.capacity] = self._open(stack, stack_ids)
        return list(heads)

    def _open(self, stack: Sequence[bytes], ids: Array | None = None) -> int:
        """Keep the frames that the oldest step of an episode saw, and say where they start.

        Pictures that were stored before keep their `ids`.
        """
        is_whole = len(set(stack)) > 1
        vacated, kept = self._vacated[is_whole], stack if is_whole else stack[:1]
        start = vacated.pop() if vacated else next(self._untouched[is_whole])
        if start + len(kept) > len(self.frames):
            room = max(start - 2 * self.capacity, _STACKS_AT_FIRST * self._stack_size)
            self.frames = np.concatenate([self.frames, np.zeros(room, self.frames.dtype)])
            self.steps = replace(self.steps, next_frame=self.frames[: self.capacity])
        place = slice(start, start + len(kept))
        self.frames[place] = kept
        if len(self._ids):
            if len(self._ids) < len(self.frames):
                self._ids = np.pad(self._ids, (0, len(self.frames) - len(self._ids)))
            self._ids[place] = self._new_frame_ids(len(kept)) if ids is None else ids[: len(kept)]
        return start

    def _new_frame_ids(self, count: int) -> Array:
        self._next_frame_id += count
        return np.arange(self._next_frame_id - count, self._next_frame_id)


@kernel
def _stacks(previous: Array, slots: Array, size: int) -> Array:
    stacks = np.empty((len(slots), size), np.int64)
    for row in range(len(slots)):
        link, missing = previous[slots[row]], size
        while missing and link < len(previous):
            missing -= 1
            stacks[row, missing], link = link, previous[link]
        for i in range(missing):
            stacks[row, i] = link + (size - missing + i if link >= 2 * len(previous) else 0)
    return stacks


@kernel
def _newer(
    numbers: Array, versions: Array, stored: Array, start: int, stop: int, oldest: int
) -> tuple[Array, Array]:
    """The rows whose numbers are held and whose versions are new enough, and their slots."""
    rows, slots, count = np.empty_like(numbers), np.empty_like(numbers), 0
    for row in range(len(numbers)):
        slot = numbers[row] % len(stored)
        if start <= numbers[row] < stop and versions[row] >= max(stored[slot], oldest):
            rows[count], slots[count] = row, slot
            count += 1
    return rows[:count], slots[:count]


def _ends(steps: Steps) -> list[bool]:
    return list((steps.terminated | steps.truncated).tolist())
