"""Who may append how many steps."""

import secrets
from dataclasses import dataclass, field

from mullzero.errors import StaleError

from .ring import Episode


@dataclass(slots=True)
class Holding:
    """What one actor holds."""

    expires: float
    token: int = field(default_factory=lambda: secrets.randbits(63) + 1)
    steps: int = 0
    stored: int = 0  # steps, under this token
    resumes: bool = False  # whether its actor had played before, and may be in mid-episode
    episodes: dict[int, Episode] = field(default_factory=dict)


class Leases:
    """Kept in memory alone: a restart ends them all, and random tokens fence off their holders."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self.holdings: dict[str, Holding] = {}

    @property
    def outstanding(self) -> int:
        """Steps that are leased and not yet stored."""
        return sum(holding.steps for holding in self.holdings.values())

    def renew(self, actor_id: str, now: float) -> Holding:
        holding = self.holdings.setdefault(actor_id, Holding(now))
        holding.expires = now + self._seconds
        return holding

    def held(self, actor_id: str, token: int) -> Holding:
        holding = self.holdings.get(actor_id)
        if holding is None or holding.token != token:
            raise StaleError("The lease is over, and the chunk was not stored. Take a new one.")
        return holding

    def expire(self, now: float) -> list[Holding]:
        over = [actor for actor, holding in self.holdings.items() if holding.expires <= now]
        return [self.holdings.pop(actor) for actor in over]
