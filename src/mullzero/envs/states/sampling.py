"""Makes a move several times if it draws random numbers, each time with other ones."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from mullzero.data.records import Array
from mullzero.envs.states.generators import Generators, Path, global_generators_kept

T = TypeVar("T")


class Move(NamedTuple):
    state: bytes
    frame: Array  # the newest
    action: Any
    seed: int
    samples: int


class Sampler:
    """Only generators that have been seen to move are seeded, so a sure step pays nothing."""

    def __init__(self, generators: Generators) -> None:
        self._generators, self._used = generators, list[Path]()

    def outcomes(
        self, moves: Sequence[Move], restore: Callable[[Move], None], step: Callable[[Any], T]
    ) -> list[list[T]]:
        """Of each move: its `samples`, or only one if it drew nothing."""
        with global_generators_kept():
            while True:
                before = self._generators.positions()
                found = [self._sample(move, restore, step) for move in moves]
                after = self._generators.positions()
                moved = (path for path, position in after.items() if position != before.get(path))
                # One that was not seeded may have been restored, and then knew the real future.
                if not (unseeded := [path for path in moved if path not in self._used]):
                    return found
                self._used += unseeded

    def _sample(
        self, move: Move, restore: Callable[[Move], None], step: Callable[[Any], T]
    ) -> list[T]:
        generators, used = self._generators, self._used

        def begin(sample: int) -> None:
            restore(move)
            generators.reseed(move.seed, used, sample, move.samples)

        begin(0)
        before, found = generators.positions(used), [step(move.action)]
        for sample in range(1, move.samples if generators.positions(used) != before else 0):
            begin(sample)
            found.append(step(move.action))
        return found
