"""What a match says of a player's strength."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

_ELO_PER_LOG_ODDS = 400 / math.log(10)
_ERRORS_IN_95_PERCENT = 1.96


class Tally(NamedTuple):
    wins: int
    draws: int
    losses: int

    @classmethod
    def of(cls, returns: Sequence[float]) -> Self:
        wins, losses = sum(each > 0 for each in returns), sum(each < 0 for each in returns)
        return cls(int(wins), int(len(returns) - wins - losses), int(losses))

    @classmethod
    def of_pairs(cls, returns: Sequence[float]) -> Self:
        """Of games two by two: one opening, with each side. What the opening decides cancels."""
        pairs = zip(returns[::2], returns[1::2], strict=False)
        return cls.of([cls.of(pair).points - 0.5 for pair in pairs])

    @property
    def points(self) -> float:
        """As a share, with half a point for a draw."""
        return (self.wins + self.draws / 2) / sum(self)

    @property
    def standard_error(self) -> float:
        """Of `points`."""
        return math.sqrt(((self.wins + self.draws / 4) / sum(self) - self.points**2) / sum(self))

    def scalars(self, prefix: str) -> dict[str, float]:
        return {f"{prefix}_{name}": count / sum(self) for name, count in self._asdict().items()}


class Rating(NamedTuple):
    """Elo, and half the width of its 95% interval."""

    elo: float
    margin: float

    @classmethod
    def read(cls, scalars: Mapping[str, float], name: str) -> Self:
        return cls(scalars.get(name, 0), scalars.get(f"{name}_margin", 0))

    def scalars(self, name: str) -> dict[str, float]:
        return {name: self.elo, f"{name}_margin": self.margin}

    def after(self, tally: Tally) -> "Rating":
        """That of a player who did so against one with this rating."""
        # Half a win and half a loss more, so that a clean sweep has a finite rating.
        games = sum(tally) + 1
        points = (tally.wins + 0.5 + tally.draws / 2) / games
        variance = (tally.wins + 0.5 + tally.draws / 4) / games - points**2
        error = _ELO_PER_LOG_ODDS * math.sqrt(variance / games) / (points * (1 - points))
        gain = _ELO_PER_LOG_ODDS * math.log(points / (1 - points))
        return Rating(self.elo + gain, math.hypot(self.margin, _ERRORS_IN_95_PERCENT * error))
