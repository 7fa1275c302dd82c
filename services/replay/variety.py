"""Whether anything that was played so far tells one action from another."""

from mullzero.data.records import Steps


class Variety:
    """Until it is seen, a search has only noise to go by, and random bursts explore better."""

    def __init__(self) -> None:
        self.is_seen = False
        self._first: float | None = None

    def note(self, steps: Steps) -> None:
        if self.is_seen or not len(steps.reward):
            return
        if self._first is None:
            self._first = steps.reward[0]
        # An ending is as good as a reward of 0 for ever.
        ends_differently = self._first != 0 and steps.terminated.any()
        self.is_seen = bool(ends_differently or (steps.reward != self._first).any())
