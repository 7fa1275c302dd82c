"""Holds a game to the claim that one player loses what the other wins."""

from typing import NamedTuple

_ROUNDING = 1e-5
_TOKEN = 0.01
"""A payment under this share of a win only marks a draw."""
_MOST_DOUBTS = 32
"""Games that may wait for a win to be measured against, or for a sign of late charges."""


class _Outcome(NamedTuple):
    first: float
    second: float
    is_cut: bool
    largest_reward: float


class ZeroSum:
    """Follows the games of one instance. `end` and `verdict` say why they are not zero-sum.

    A draw may pay both players alike, if less than a win does. One player may be paid before the
    other is charged, and then a game that is cut off can be out of balance.
    """

    def __init__(self) -> None:
        self._win = 0.0  # the most that one has paid
        self._settles_by_the_end = self._charges_a_move_later = False
        self._doubts: list[_Outcome] = []
        self.begin()

    def begin(self) -> None:
        self._totals, self._latest = (0.0, 0.0), [0.0, 0.0]
        self._turnover = self._largest = 0.0
        self._has_lagged = False

    def add(self, rewards: list[float]) -> None:
        """Both players', for one move."""
        first, second = self._totals
        if not self._is_nothing(first + second):
            self._has_lagged = True
            answers = zip(rewards, reversed(self._latest), strict=True)
            self._charges_a_move_later |= any(now == -then != 0 for now, then in answers)
        self._totals, self._latest = (first + rewards[0], second + rewards[1]), rewards
        self._turnover += (size := max(map(abs, rewards)))
        self._largest = max(self._largest, size)

    def end(self, *, is_cut: bool) -> str | None:
        first, second = self._totals
        if self._is_nothing(first + second):
            self._win = max(self._win, abs(first))
            self._settles_by_the_end |= self._has_lagged and not is_cut
        else:
            self._doubts.append(_Outcome(first, second, is_cut, self._largest))
        self._doubts = [each for each in self._doubts if not self._is_excused(each)]
        is_certain = self._win and not all(each.is_cut for each in self._doubts)
        return self.verdict() if is_certain or len(self._doubts) >= _MOST_DOUBTS else None

    def verdict(self) -> str | None:
        """After enough games to have seen a win, and a late charge, if the game has either."""
        if not self._doubts:
            return None
        first, second, *_ = self._doubts[-1]
        return f"it is not zero-sum, as one game paid its players {first:g} and {second:g}"

    def _is_excused(self, outcome: _Outcome) -> bool:
        first, second, is_cut, largest_reward = outcome
        lacks_one_charge = self._charges_a_move_later and abs(first + second) <= largest_reward
        if is_cut and (self._settles_by_the_end or lacks_one_charge):
            return True
        is_alike = abs(first - second) <= _ROUNDING * abs(first)
        # Random play may never win, and a win is most often worth 1.
        limit = self._win if is_alike and self._win else _TOKEN * (self._win or 1)
        return max(abs(first), abs(second)) < limit

    def _is_nothing(self, total: float) -> bool:
        return abs(total) <= _ROUNDING * self._turnover
