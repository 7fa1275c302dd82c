"""Random actions that are held for a while, and so get further than a fresh one at each step."""

import numpy as np

from mullzero.data.actions import are_legal
from mullzero.data.records import Array

_LENGTHS = np.arange(1, 101)
_CHANCES = _LENGTHS**-2.0 / (_LENGTHS**-2.0).sum()
"""Mostly short and now and then long, as in εz-greedy (Dabney et al., 2021): no task's own pace."""
_BOUNDS = _CHANCES.cumsum()[:-1]
_MEAN_LENGTH = float(_CHANCES @ _LENGTHS)
_MEAN_SPELL = 300


def exploring_share(first: float, progress: float) -> float:
    """It falls to a tenth by the middle of the run."""
    return first * max(0.1, 1 - 1.8 * progress)


class Bursts:
    """For each environment, the action that is being held and for how many more steps."""

    def __init__(self, actions: Array, rng: np.random.Generator) -> None:
        self._held, self._left, self._rng = actions, np.zeros(len(actions), np.int64), rng
        self._roams = np.ones(len(actions), bool)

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
