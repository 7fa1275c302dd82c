"""Compares the values that actors predicted with the returns that they then earned."""

import math
from collections import deque

import numpy as np

from mullzero.data.records import Array, Steps
from mullzero.data.versions import ABSENT

_STRETCH = 1000
"""Steps of an episode that are judged at once, since it may never end."""
_STRETCHES_AVERAGED = 20


class ValueBias:
    """Only a fresh episode can tell: replay's older returns are those of older policies."""

    def __init__(self, discount: float) -> None:
        self._discount = discount
        # By the id of each open episode's newest step: its values, rewards and turns so far.
        self._open: dict[int, list[tuple[float, ...]]] = {}
        # Of each stretch: its mean error, and the share of a bias that shows in that.
        self._judged: deque[Array] = deque(maxlen=_STRETCHES_AVERAGED)

    def note(self, ids: Array, previous: Array, steps: Steps, reward: Array) -> None:
        """`reward` is in the values' units. `previous` has the id of the step before each."""
        value = np.where(steps.values.version == ABSENT, np.nan, steps.values.value)
        turn = np.ones(len(ids)) if steps.turn is None else steps.turn
        columns = (ids, previous, value, reward, turn, steps.terminated, steps.truncated)
        for step, before, *numbers, terminated, truncated in zip(
            *(column.tolist() for column in columns), strict=True
        ):
            stretch = self._open.pop(before, [])
            stretch.append(tuple(numbers))
            if terminated or truncated or len(stretch) == _STRETCH:
                self._judge(stretch, terminated=terminated)
            else:
                self._open[step] = stretch

    def forget_before(self, first_id: int) -> None:
        """Drop the episodes that were abandoned. They stand in the order of their ids."""
        while self._open and (oldest := next(iter(self._open))) < first_id:
            del self._open[oldest]

    def metrics(self) -> dict[str, float]:
        if not self._judged:
            return {}
        error, share = np.mean(self._judged, axis=0).tolist()
        # With neither a discount nor an end, values have no level, and only their steps can err.
        return {"value_bias": error / (share or 1)}

    def _judge(self, stretch: list[tuple[float, ...]], *, terminated: bool) -> None:
        """The last value stands in for what follows a cut, and so hides a share of the bias."""
        earned, unseen = (0.0, 0.0) if terminated else (stretch[-1][0], 1.0)
        errors = []
        for value, reward, turn in reversed(stretch if terminated else stretch[:-1] or stretch):
            earned, unseen = reward + self._discount * turn * earned, self._discount * turn * unseen
            if not math.isnan(value - earned):
                errors.append((value - earned, 1 - unseen))
        if errors:
            self._judged.append(np.mean(errors, axis=0))
