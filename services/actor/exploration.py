"""When actors leave the search's choice for a random one."""

from collections import deque

import numpy as np

from mullzero.data.actions import are_legal
from mullzero.data.records import Array

_LENGTHS = np.arange(1, 101)
_CHANCES = _LENGTHS**-2.0 / (_LENGTHS**-2.0).sum()
"""Mostly short and now and then long, as in εz-greedy (Dabney et al., 2021): no task's own pace."""
_BOUNDS = _CHANCES.cumsum()[:-1]
_MEAN_LENGTH = float(_CHANCES @ _LENGTHS)
_MEAN_SPELL = 300
_OPENING_SHARE = 1 / 3
"""The most of a usual game that its random opening takes."""
_GAMES_AVERAGED = 50


class Bursts:
    """Random actions that are held for a while, and so get further than a fresh one each step."""

    def __init__(self, actions: Array, rng: np.random.Generator) -> None:
        self._held, self._left, self._rng = actions, np.zeros(len(actions), np.int64), rng
        self._roams = np.ones(len(actions), bool)

    @staticmethod
    def share(first: float, progress: float) -> float:
        """It falls to a tenth by the middle of the run."""
        return first * max(0.1, 1 - 1.8 * progress)

    def blind_shares(self, indices: Array) -> Array:
        """While all actions are random, long spells of bursts take turns with spells of none.

        Held actions get far. New ones at each step try more sequences, such as a key and a door.
        """
        self._roams[indices] ^= self._rng.random(len(indices)) < 1 / _MEAN_SPELL
        return np.where(self._roams[indices], 1.0, 0.0)

    def end(self, index: int) -> None:
        self._left[index] = 0

    def step(
        self, indices: Array, share: float | Array, fresh: Array, legal: Array | None
    ) -> tuple[Array, Array]:
        """Which of these environments explore now, and with what actions.

        A burst that begins takes its action from `fresh`. They cover `share` of all steps.
        """
        held, left = self._held[indices], self._left[indices]
        if legal is not None:
            left *= are_legal(held, legal)
        chance = share / (share + _MEAN_LENGTH * (1 - share))
        begins, length = self._rng.random((2, len(indices)))
        begins = (left == 0) & (begins < chance)
        held[begins], left[begins] = fresh[begins], _LENGTHS[_BOUNDS.searchsorted(length[begins])]
        self._held[indices], self._left[indices] = held, np.maximum(left - 1, 0)
        return left > 0, held


class Openings:
    """A game's counterpart of `Bursts`: some random moves at its start, and a stray one later."""

    def __init__(self, count: int, rng: np.random.Generator) -> None:
        self._moves, self._opening = np.zeros((2, count), np.int64)
        self._lengths: deque[int] = deque(maxlen=_GAMES_AVERAGED)
        self._rng = rng

    @staticmethod
    def share(first: float, progress: float) -> float:
        """It stays, since an opponent may lead anywhere."""
        return first

    def blind_shares(self, indices: Array) -> Array:
        return np.ones(len(indices))

    def end(self, index: int) -> None:
        if self._moves[index]:
            self._lengths.append(int(self._moves[index]))
        longest = round(_OPENING_SHARE * sum(self._lengths) / max(1, len(self._lengths)))
        self._moves[index], self._opening[index] = 0, self._rng.integers(longest + 1)

    def step(
        self, indices: Array, share: float | Array, fresh: Array, legal: Array | None
    ) -> tuple[Array, Array]:
        self._moves[indices] += 1
        strays = self._rng.random(len(indices)) < share
        return strays | (self._moves[indices] <= self._opening[indices]), fresh
