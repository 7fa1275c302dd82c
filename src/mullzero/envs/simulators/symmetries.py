"""A board's symmetries, found and checked by playing both images of random games.

Each flip and turn of the board is tried. Where a move goes follows from the position that it makes.
Under chance both must have the same outcomes, and the image goes on from the real one's twin.
Planes may change places too, as Hex's do that say which edge a stone is joined to.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from mullzero.data.actions import random_actions
from mullzero.data.records import Array
from mullzero.envs.environment import Observation
from mullzero.envs.games.symmetries import numbered_board
from mullzero.envs.simulators.simulator import Positions, Simulator, State
from mullzero.spec import EnvSpec, Symmetry

_FEWEST_GAMES, _MOST_GAMES, _MOVES, _MOST_PLIES = 4, 48, 800, 1_000
_UNKNOWN = -1
_ALL_OUTCOMES = (0, 64)
"""A move that has more is only sampled, and then no image fits."""


class _Ply(NamedTuple):
    """One move in each of the random games that are still going."""

    states: list[State]
    legal: Array  # [N, A]
    moves: Array  # [N]
    after: Positions
    reached: Array  # [N] the rows of `after` that came about
    goes_on: Array  # those of the N games that the next ply has


def find_symmetries(
    simulator: Simulator, spec: EnvSpec, starts: Sequence[Observation]
) -> tuple[Symmetry, ...]:
    """Those that take one of the starts to another or itself, as no other image can be played."""
    board = numbered_board(spec)
    if (
        board is not None
        and board.ndim == 1
        and (side := math.isqrt(board.size)) ** 2 == board.size
    ):
        board = board.reshape(side, side)
    if board is None or board.ndim not in (2, 3) or spec.frame_stack > 1:
        return ()
    distinct = {start.frame.tobytes(): start for start in starts}
    games, found = cache(lambda key: _random_games(simulator, spec, distinct[key])), set()
    for cells, places in _flips_and_turns(board):
        frames = np.array([start.frame.ravel() for start in distinct.values()])
        originals = dict(zip(_boards(frames, cells), distinct.values(), strict=True))
        for key, turned in zip(distinct, _boards(frames, cells[:, places]), strict=True):
            if shown := originals.get(turned):
                image = _Image(simulator, spec, cells, places)
                is_fit = image.shows(distinct[key].frame.reshape(1, -1), shown.frame.reshape(1, -1))
                if is_fit and image.plays(games(key), shown) and (each := image.symmetry()):
                    found.add(each)
                break
    moving = (each for each in found if list(each.cells) != sorted(each.cells))
    return tuple(sorted(moving, key=lambda each: each.cells))


def _flips_and_turns(board: Array) -> Iterator[tuple[Array, Array]]:
    """The cells' numbers as [planes, places], and the place that each of an image's comes from."""
    layouts = [board[None]] if board.ndim == 2 else [board, np.moveaxis(board, 2, 0)]
    for planes in layouts:
        places = np.arange(planes[0].size).reshape(planes.shape[1:])
        for turned in (np.rot90(side, turns) for side in (places, places.T) for turns in range(4)):
            if turned.shape == places.shape and not np.array_equal(turned, places):
                yield planes.reshape(len(planes), -1), turned.ravel()


def _random_games(simulator: Simulator, spec: EnvSpec, start: Observation) -> list[_Ply]:
    rng, plies = np.random.default_rng(0), list[_Ply]()
    count = min(_MOST_GAMES, max(_FEWEST_GAMES, _MOVES // spec.action_size))
    count = _FEWEST_GAMES if spec.has_chance else count  # as each move shows many positions
    states, legal = _begin(simulator, spec, start, count)
    while states and len(plies) < _MOST_PLIES:
        after = _step(simulator, states, moves := random_actions(spec, legal, rng))
        reached = np.array([span[0] for span in after.spans()])
        for move, shares in after.chances.items():
            reached[move] += rng.integers(len(shares))
        goes_on = np.flatnonzero(((after.turn != 0) & ~after.truncated)[reached])
        plies.append(_Ply(states, legal, moves, after, reached, goes_on))
        states, legal = [after.states[i] for i in reached[goes_on]], after.legal[reached[goes_on]]
    return plies


def _begin(
    simulator: Simulator, spec: EnvSpec, start: Observation, count: int
) -> tuple[list[State], Array]:
    assert start.state
    states = simulator.decode([start.state], start.frame[None]) * count
    return states, np.ones((count, spec.action_size), bool) & (start.legal is None or start.legal)


def _step(simulator: Simulator, states: list[State], moves: Array) -> Positions:
    return simulator.step(states, moves, [_ALL_OUTCOMES] * len(states))


class _Image:
    """One flip or turn, and what play has shown of where it takes the moves and the planes."""

    def __init__(self, simulator: Simulator, spec: EnvSpec, cells: Array, places: Array) -> None:
        self._simulator, self._spec, self._places = simulator, spec, places
        self._cells, self._turned = cells, cells[:, places]
        self._moves = np.full(spec.action_size, _UNKNOWN)
        self._sources = np.ones((len(cells),) * 2, bool)  # [i, j]: plane j may become plane i

    def shows(self, frames: Array, images: Array) -> bool:
        """Whether each plane of the images is still the image of some one plane. Both are flat."""
        alike = images[:, self._cells][:, :, None] == frames[:, self._turned][:, None]
        self._sources &= alike.all((0, 3))
        return bool(self._sources.any(0).all() and self._sources.any(1).all())

    def plays(self, plies: list[_Ply], start: Observation) -> bool:
        states, legal = _begin(self._simulator, self._spec, start, len(plies[0].states))
        for ply in plies:
            for row in np.flatnonzero((ply.legal & (self._moves == _UNKNOWN)).any(1)):
                if not self._match(ply.states[row], ply.legal[row], states[row], legal[row]):
                    return False
            rows, moves = np.nonzero(ply.legal)
            if legal.sum() != len(rows) or not legal[rows, self._moves[moves]].all():
                return False
            real, image = ply.after, _step(self._simulator, states, self._moves[ply.moves])
            if (twins := self._twins(real, image)) is None or not (
                np.allclose(real.reward, image.reward[twins])
                and np.array_equal(real.turn, image.turn[twins])
                and np.array_equal(real.truncated, image.truncated[twins])
                and self.shows(_flat(real), _flat(image)[twins])
            ):
                return False
            going_on = twins[ply.reached[ply.goes_on]]
            states, legal = [image.states[row] for row in going_on], image.legal[going_on]
        return True

    def symmetry(self) -> Symmetry | None:
        """None if play has left open where some move goes."""
        moves, free, sources = self._moves.copy(), [*range(len(self._cells))], []
        for plane, fits in enumerate(self._sources):
            if not (fitting := [source for source in free if fits[source]]):
                return None
            sources.append(plane if plane in fitting else fitting[0])
            free.remove(sources[-1])
        # Where moves are places, one that was never legal, as in Othello's centre, goes likewise.
        targets, placing = self._places.argsort(), moves[: len(self._places)]
        if len(placing) == len(targets) and np.isin(placing[placing != targets], _UNKNOWN).all():
            placing[:] = targets
        if len(unknown := np.flatnonzero(moves == _UNKNOWN)) == 1:
            moves[unknown] = unknown
        if not np.array_equal(np.sort(moves), np.arange(len(moves))):
            return None
        cells = np.empty(self._cells.size, int)
        cells[self._cells] = self._turned[sources]
        return Symmetry(cells=tuple(cells.tolist()), actions=tuple(moves.argsort().tolist()))

    def _twins(self, real: Positions, image: Positions) -> Array | None:
        """The image's row for each real one. None unless their outcomes are as likely."""
        if not (real.chances or image.chances):
            return np.arange(len(real.states))
        ours, theirs = _labels(real, self._turned), _labels(image, self._cells)
        rows = {label: row for row, label in enumerate(theirs)}
        return np.array([rows[each] for each in ours]) if sorted(ours) == sorted(theirs) else None

    def _match(self, state: State, legal: Array, image: State, image_legal: Array) -> bool:
        """Pair the moves that are new here with the image's, by the planes that they lead to."""
        moves = np.flatnonzero(legal & (self._moves == _UNKNOWN))
        others = np.setdiff1d(np.flatnonzero(image_legal), self._moves)
        if len(moves) != len(others):
            return False
        by_outcome: dict[object, list[int]] = {}
        for other, outcome in zip(others, self._outcomes(image, others, self._cells), strict=True):
            by_outcome.setdefault(outcome, []).append(other)
        for move, outcome in zip(moves, self._outcomes(state, moves, self._turned), strict=True):
            if not (alike := by_outcome.get(outcome)):
                return False
            self._moves[move] = move if move in alike else alike[0]
            alike.remove(self._moves[move])
        return True

    def _outcomes(self, state: State, moves: Array, cells: Array) -> list[object]:
        if not len(moves):
            return []
        after = _step(self._simulator, [state] * len(moves), moves)
        labels = _labels(after, cells)
        return [tuple(sorted(labels[row][1:] for row in span)) for span in after.spans()]


def _labels(positions: Positions, cells: Array) -> list[tuple[int, float, tuple[bytes, ...]]]:
    """Of each row: the number of its move, its probability and its board."""
    boards = _boards(_flat(positions), cells)
    return [
        (move, round(share, 9), boards[row])
        for move, span in enumerate(positions.spans())
        for row, share in zip(span, positions.chances.get(move, [1.0]), strict=True)
    ]


def _boards(frames: Array, cells: Array) -> list[tuple[bytes, ...]]:
    """Alike for frames whose planes are, in any order."""
    return [tuple(sorted(plane.tobytes() for plane in board)) for board in frames[:, cells]]


def _flat(positions: Positions) -> Array:
    return positions.inputs.reshape(len(positions.inputs), -1)
