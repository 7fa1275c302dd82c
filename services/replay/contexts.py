"""What reanalyzers are told of the steps that were drawn."""

from dataclasses import dataclass

import numpy as np

from mullzero.base.compiled import kernel
from mullzero.config.services import ReanalyzerConfig
from mullzero.data.frame_ids import Select, select_all
from mullzero.data.frames import is_cached
from mullzero.data.layout import Layout
from mullzero.data.records import Array, Assignment, Pictures
from mullzero.data.versions import ABSENT

from .ring import StepRing


@dataclass(frozen=True, kw_only=True)
class Draw:
    ids: Array
    weight: Array
    padding: Array  # the actions past an episode's end; it broadcasts to theirs
    reward_scale: float


class Contexts:
    """Works on places in the ring: 2·slot before a step, and 2·slot + 1 after it."""

    def __init__(
        self, reanalyzer: ReanalyzerConfig, layout: Layout, ring: StepRing, rewards: Array
    ) -> None:
        self._rewards = rewards  # by slot, before the scale
        self._reanalyzer, self._ring, self._ahead = reanalyzer, ring, layout.look_ahead
        self._is_cached = is_cached(layout.spec)
        self._listed = np.zeros(2 * ring.capacity, np.int32)  # the kernels' scratch, by place

    def assign(self, draw: Draw, version: int, select: Select = select_all) -> Assignment:
        """For a reanalyzer that has the weights of `version`, and lacks the selected pictures."""
        ring, ahead, reanalyzer = self._ring, self._ahead, self._reanalyzer
        path, frames, common = self._look_ahead(draw)
        age, length, terminated = common["age"], common["length"], common["terminated"]
        first = ahead.first(age)
        search_at = np.empty((len(path), ahead.unroll + 1), np.int32)
        value_at = np.empty((len(path), ahead.bootstraps), np.int32)
        stale = np.empty((search_at.size + value_at.size, 3), np.uint32)
        reanalyzed, reused = int(reanalyzer.ratio * len(path) + 1e-9), (reanalyzer.reuse, version)
        searched, wanted, searches = _list_searches(
            path, length, reanalyzed, ring.steps.searches.version, *reused,
            self._listed, stale, search_at,
        )  # fmt: skip
        count, values = _list_values(
            path, length, terminated, first, ring.values.version, ring.values.value, *reused,
            ahead.values_last, ahead.has_states, self._listed, stale, searched, value_at,
        )  # fmt: skip
        trained = frames.shape[1]
        stacks, later = _list_frames(path, stale[:count], trained - ahead.unroll, trained)
        slots = stale[:searched, 0] >> 1
        if ring.steps.state is not None:
            common["state"] = ring.steps.state.take(slots)
            common["reward_scale"] = np.array(draw.reward_scale, np.float32)
        return Assignment(
            **common,
            step_id=draw.ids,
            frames=ring.shown(frames),
            later_frames=ring.shown(later),
            carried=self._carried(np.append(frames, later), select) if self._is_cached else None,
            position=ring.positions(stale[:count, 0]),
            stack=stacks,
            legal=ring.steps.legal.take(slots, axis=0),
            searches=ring.steps.searches.take(searches),
            values=values,
            search_at=search_at,
            value_at=value_at,
            wanted=np.array(wanted),
        )

    def _carried(self, places: Array, select: Select) -> Pictures:
        lacking = select(ids := self._ring.shown(places)["id"])
        return Pictures(id=ids[lacking], frame=self._ring.frames.take(places[lacking]))

    def _look_ahead(self, draw: Draw) -> tuple[Array, Array, dict[str, Array]]:
        """Places [B, L+1], numbers of frames [B, S+K], and the fields that no weights affect."""
        ring, slots = self._ring, draw.ids % self._ring.capacity
        steps, ahead = ring.steps, self._ahead
        path, length, reward, terminated = _follow(
            ring.successor, self._rewards, steps.terminated, slots, ahead.steps, draw.reward_scale
        )
        taken = path[:, : ahead.unroll] >> 1
        action = steps.action.take(taken, axis=0)
        beyond = np.arange(ahead.unroll) >= length[:, None]
        np.copyto(action, draw.padding, where=beyond if action.ndim == 2 else beyond[..., None])
        common = {"weight": draw.weight, "age": ring.next_id - draw.ids, "length": length}
        common |= {"terminated": terminated, "action": action, "reward": reward}
        if ahead.has_traces:
            common["trace_coefficient"] = self._trace_coefficient(path[:, :-1] >> 1)
        if steps.turn is not None:
            is_played = np.arange(ahead.steps) < length[:, None]
            common["turn"] = steps.turn.take(path[:, :-1] >> 1) * is_played
        if ahead.learns_masks:
            common["next_legal"] = steps.legal.take(path[:, 1 : ahead.unroll + 1] >> 1, 0)
        return path, np.concatenate([ring.stacks(slots), taken], axis=1), common

    def _trace_coefficient(self, played: Array) -> Array:
        """The chance of each action in its newest search's policy, over that of the likeliest.

        Where no search has been, the policy is all 0. A game's outcome then says nothing, but
        elsewhere such steps hold the first rewards found, which count until they are searched.
        """
        steps = self._ring.steps
        policy = steps.searches.policy.take(played, axis=0)
        own = np.take_along_axis(policy, steps.action.take(played)[..., None], 2)[..., 0]
        best, unjudged = policy.max(2), np.full_like(own, steps.turn is None)
        return np.asarray(np.divide(own, best, out=unjudged, where=best > 0))


@kernel
def _follow(
    successor: Array, rewards: Array, ends: Array, slots: Array, look_ahead: int, scale: float
) -> tuple[Array, Array, Array, Array]:
    """A path that has passed its episode's last step stays there."""
    rows, factor = len(slots), np.float32(scale)
    path, length = np.empty((rows, look_ahead + 1), np.uint32), np.empty(rows, np.int64)
    reward, terminated = np.zeros((rows, look_ahead), np.float32), np.empty(rows, np.bool_)
    for row in range(rows):
        slot = following = np.uint32(slots[row])
        for j in range(look_ahead):
            slot, following = following, successor[following]
            path[row, j], reward[row, j], length[row] = 2 * slot, rewards[slot] * factor, j + 1
            if following == slot:
                break
        terminated[row] = ends[slot]
        for j in range(length[row], look_ahead + 1):
            path[row, j] = 2 * following + (following == slot)
    return path, length, reward, terminated


@kernel
def _list_searches(
    path: Array,
    length: Array,
    reanalyzed: int,
    versions: Array,
    reuse: bool,
    version: int,
    listed: Array,
    stale: Array,
    at: Array,
) -> tuple[int, int, Array]:
    """Fill `at`, and list in `stale` the place, row and column of each search to be made.

    Returns their number, that of the steps which want a fresh search, and the slots of those kept.
    """
    count, wanted, kept, keeping = 0, 0, np.empty(at.size, np.int64), 0
    for row in range(len(at)):
        for j in range(at.shape[1]):
            place = path[row, j]
            if j and j >= length[row]:  # masked, so any will do
                at[row, j] = at[row, j - 1]
                continue
            wants = row < reanalyzed or versions[place >> 1] == ABSENT
            wanted += wants
            if wants and not (reuse and versions[place >> 1] == version):
                if not (reuse and listed[place]):
                    stale[count, 0], stale[count, 1], stale[count, 2] = place, row, j
                    listed[place] = count = count + 1
                at[row, j] = listed[place] - 1
            else:
                keeping += 1
                at[row, j], kept[-keeping] = -keeping, place >> 1
    return count, wanted, kept[len(kept) - keeping :]


@kernel
def _list_values(
    path: Array,
    length: Array,
    terminated: Array,
    first: Array,
    versions: Array,
    values: Array,
    reuse: bool,
    version: int,
    any_age: bool,
    searches_first: bool,
    listed: Array,
    stale: Array,
    count: int,
    at: Array,
) -> tuple[int, Array]:
    """The same for the values from column `first` on, after the `count` that searches give.

    Those of searches serve at `any_age` unless one is made anyway. With `searches_first`, such a
    one also replaces a value that the same weights gave without a search.
    Returns the new count and the values kept, and leaves `listed` blank again.
    """
    kept, keeping = np.zeros(at.size + 1, np.float32), 1  # the last is that of a terminal state
    for row in range(len(at)):
        for j in range(at.shape[1]):
            column = min(first[row] + j, length[row])
            place = path[row, column]
            serves = any_age and versions[place] != ABSENT and not listed[place]
            holds = versions[place] == version and not (searches_first and listed[place])
            if terminated[row] and column == length[row]:
                at[row, j] = -1
            elif reuse and (serves or holds):
                keeping += 1
                at[row, j], kept[-keeping] = -keeping, values[place]
            else:
                if not listed[place]:
                    stale[count, 0], stale[count, 1], stale[count, 2] = place, row, column
                    listed[place] = count = count + 1
                at[row, j] = listed[place] - 1
    for i in range(count):
        listed[stale[i, 0]] = 0
    return count, kept[len(kept) - keeping :]


@kernel
def _list_frames(path: Array, stale: Array, stack_size: int, trained: int) -> tuple[Array, Array]:
    """Where the frames of each stale position are, and which are needed past `trained` a row."""
    stacks, later = (
        np.empty((len(stale), stack_size), np.int32),
        np.empty(len(stale) * stack_size, np.int64),
    )
    count, sent = 0, np.zeros((len(path), stack_size + path.shape[1]), np.int32)
    for i in range(len(stale)):
        row = stale[i, 1]
        for s in range(stack_size):
            column = stale[i, 2] + s
            if column < trained:
                stacks[i, s] = row * trained + column
                continue
            if not sent[row, column]:
                later[count] = path[row, column - stack_size] >> 1
                sent[row, column] = len(path) * trained + count
                count += 1
            stacks[i, s] = sent[row, column]
    return stacks, later[:count]
