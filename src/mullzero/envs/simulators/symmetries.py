"""A board's symmetries, found and checked by playing both images of random games.

Each flip and turn of the board is tried. Where a move goes follows from the position that it makes.
Planes may change places too, as Hex's do that say which edge a stone is joined to.
"""

from collections.abc import Iterator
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


class _Ply(NamedTuple):
    """One move in each of the random games that are still going."""

    states: list[State]
    legal: Array  # [N, A]
    moves: Array  # [N]
    after: Positions
    goes_on: Array  # the rows that the next ply has


def find_symmetries(
    simulator: Simulator, spec: EnvSpec, start: Observation
) -> tuple[Symmetry, ...]:
    """Those that take the start to itself, since no other image can be played."""
    board, frame = numbered_board(spec), start.frame.reshape(1, -1)
    if board is None or board.ndim not in (2, 3):
        return ()
    images = [_Image(simulator, spec, *pair) for pair in _flips_and_turns(board)]
    if not (images := [image for image in images if image.shows(frame, frame)]):
        return ()
    plies = _random_games(simulator, spec, start)
    found = {each for image in images if image.plays(plies) and (each := image.symmetry())}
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
    assert start.state
    rng, plies = np.random.default_rng(0), list[_Ply]()
    count = min(_MOST_GAMES, max(_FEWEST_GAMES, _MOVES // spec.action_size))
    states = simulator.decode([start.state], start.frame[None]) * count
    legal = np.ones((count, spec.action_size), bool) & (start.legal is None or start.legal)
    while states and len(plies) < _MOST_PLIES:
        moves = random_actions(spec, legal, rng)
        after = simulator.step(states, moves)
        goes_on = np.flatnonzero((after.turn != 0) & ~after.truncated)
        plies.append(_Ply(states, legal, moves, after, goes_on))
        states, legal = [after.states[row] for row in goes_on], after.legal[goes_on]
    return plies


class _Image:
    """One flip or turn, and what play has shown of where it takes the moves and the planes."""

    def __init__(self, simulator: Simulator, spec: EnvSpec, cells: Array, places: Array) -> None:
        self._simulator, self._places = simulator, places
        self._cells, self._turned = cells, cells[:, places]
        self._moves = np.full(spec.action_size, _UNKNOWN)
        self._sources = np.ones((len(cells),) * 2, bool)  # [i, j]: plane j may become plane i

    def shows(self, frames: Array, images: Array) -> bool:
        """Whether each plane of the images is still the image of some one plane. Both are flat."""
        alike = images[:, self._cells][:, :, None] == frames[:, self._turned][:, None]
        self._sources &= alike.all((0, 3))
        return bool(self._sources.any(0).all() and self._sources.any(1).all())

    def plays(self, plies: list[_Ply]) -> bool:
        states, legal = plies[0].states, plies[0].legal
        for ply in plies:
            for row in np.flatnonzero((ply.legal & (self._moves == _UNKNOWN)).any(1)):
                if not self._match(ply.states[row], ply.legal[row], states[row], legal[row]):
                    return False
            rows, moves = np.nonzero(ply.legal)
            if legal.sum() != len(rows) or not legal[rows, self._moves[moves]].all():
                return False
            real, image = ply.after, self._simulator.step(states, self._moves[ply.moves])
            if not (
                np.allclose(real.reward, image.reward)
                and np.array_equal((real.turn, real.truncated), (image.turn, image.truncated))
                and self.shows(_flat(real), _flat(image))
            ):
                return False
            states, legal = [image.states[row] for row in ply.goes_on], image.legal[ply.goes_on]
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
        boards = _flat(self._simulator.step([state] * len(moves), moves))[:, cells]
        return [tuple(sorted(plane.tobytes() for plane in board)) for board in boards]


def _flat(positions: Positions) -> Array:
    return positions.inputs.reshape(len(positions.inputs), -1)
