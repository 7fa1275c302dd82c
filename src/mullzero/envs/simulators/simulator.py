"""What the search asks of the true rules."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

from mullzero.data.records import Array
from mullzero.envs.states.taking import state_of

State = Any
"""A position in memory, which only its simulator can read. No step changes it."""
Sampling = tuple[int, int]
"""A seed, and the most outcomes to give of a move. Moves with one seed meet the same luck."""
USUAL_OUTCOMES = 12
"""Stratified samples of so many are exact for halves, thirds, quarters and sixths."""


def next_seed(seed: int, outcome: int) -> int:
    return hash((seed, outcome)) % 2**63


def usual_sampling(count: int) -> list[Sampling]:
    return [(0, USUAL_OUTCOMES)] * count


@dataclass(slots=True)
class Positions:
    """Where moves have led: N rows, one for each sure move and each outcome of another.

    Step on from none that has a `turn` of 0, or is `truncated`.
    """

    states: list[State]
    inputs: Array  # [N, *input_shape] what the agent would see there in play
    legal: Array  # bool [N, A]; all true where there is no mask, or the episode is over
    reward: Array  # float32 [N] the mover's, as an actor stores it: clipped, but not scaled
    turn: Array  # int8 [N] who acts next: 1 the same player, -1 the other, 0 nobody
    truncated: Array  # bool [N] a limit has cut the episode off, and the position keeps its value
    chances: dict[int, list[float]] = field(default_factory=dict)
    """By the number of each move that met chance, the probabilities of its rows."""

    def spans(self) -> Iterator[range]:
        """The rows of each move."""
        row = move = 0
        while row < len(self.states):
            yield range(row, row := row + len(self.chances.get(move, (1,))))
            move += 1


class Simulator(ABC):
    """Touches no environment but its own. One thread may use it at a time. Close it after use."""

    return_range: tuple[float, float] = (-math.inf, math.inf)
    """Bounds on what a position can be worth to its mover: unscaled, at any discount."""
    may_draw = True
    """Whether a move could meet chance."""

    @abstractmethod
    def decode(self, states: Sequence[bytes], inputs: Array) -> list[State]:
        """From `Observation.state` or `state_of`, and what the agent sees there [N, *input_shape].

        Raises InvalidMessageError if the bytes are no such state.
        """

    @abstractmethod
    def encode(self, state: State) -> bytes:
        """What `Observation.state` would be, if the same moves were really played."""

    @abstractmethod
    def step(
        self, states: Sequence[State], actions: Array, sampling: Sequence[Sampling] = ()
    ) -> Positions:
        """Make a legal move in each: int [N], or float [N, D].

        No outcome depends on what the real environment is about to draw.
        """

    def take(self, envs: Sequence[Any]) -> Callable[[Array], list[State]]:
        """Where a user's environments stand, given what the agent sees there. As `state_of`."""
        return partial(self.decode, list(map(state_of, envs)))

    def are_same(self, first: State, second: State) -> bool:
        return self.encode(first) == self.encode(second)

    def close(self) -> None:  # noqa: B027
        """Let go of its instance, if it has one."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
