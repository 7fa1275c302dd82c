"""The one pool of credits that bounds the batches in flight, however many reanalyzers there are."""

import heapq
from collections.abc import Hashable, Iterator, KeysView
from typing import Generic, TypeVar

from mullzero.errors import InvalidMessageError

Holder = TypeVar("Holder", bound=Hashable)


class Credits(Generic[Holder]):
    """A credit is out from when it is granted until its batch has been trained on.

    Its ticket is the number of the update that it is meant for.
    """

    def __init__(self, size: int, updates: int) -> None:
        self._free = size
        self._next_ticket = updates
        self._returned: list[int] = []
        self._held: dict[Holder, dict[int, int]] = {}  # the version that each ticket demands

    @property
    def holders(self) -> KeysView[Holder]:
        return self._held.keys()

    def join(self, holder: Holder) -> None:
        self._held[holder] = {}

    def leave(self, holder: Holder) -> None:
        for ticket in self._held.pop(holder):
            self.refund(ticket)

    def is_held_back(self, updates_allowed: int) -> bool:
        """Whether it is the pace that keeps credits from going out."""
        return self._free > 0 and not self._returned and self._next_ticket >= updates_allowed

    def grant(self, updates_allowed: int, version: int) -> Iterator[tuple[Holder, int]]:
        """Hand out all that may go out, each to whoever holds fewest and has waited longest."""
        while self._free and self._held and not self.is_held_back(updates_allowed):
            if self._returned:
                ticket = heapq.heappop(self._returned)
            else:
                ticket, self._next_ticket = self._next_ticket, self._next_ticket + 1
            holder = min(self._held, key=lambda each: len(self._held[each]))
            self._held[holder] = self._held.pop(holder) | {ticket: version}
            self._free -= 1
            yield holder, ticket

    def redeem(self, holder: Holder, ticket: int, version: int) -> None:
        """Accept a batch for a credit."""
        if ticket not in self._held[holder]:
            raise InvalidMessageError(f"This stream holds no credit for ticket {ticket}.")
        if version < self._held[holder][ticket]:
            raise InvalidMessageError(f"The batch for ticket {ticket} was made with old weights.")
        del self._held[holder][ticket]

    def refund(self, ticket: int) -> None:
        """No update came of a credit, so its ticket must go out again."""
        heapq.heappush(self._returned, ticket)
        self._free += 1

    def release(self) -> None:
        """A batch has been trained on."""
        self._free += 1
