"""Random games before a run, which hold a game to being zero-sum and to its symmetries."""

import reprlib
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mullzero.data.records import Array
from mullzero.errors import CrashError, UsageError
from mullzero.spec import Symmetry

if TYPE_CHECKING:
    from mullzero.envs.environment import Environment, Observation

_MOVES, _MOVES_FOR_SYMMETRIES = 300, 600
_REPLAYS = 20
"""With other seeds. What comes out the same in all of them was no roll of the dice."""
_FEWEST_SAMPLES = 4


class _Position(NamedTuple):
    frame: Array  # flat
    legal: Array
    mover: int
    reward: float  # of the move that led to it
    is_over: bool


class _Record(NamedTuple):
    seed: int
    moves: list[int]
    positions: list[_Position]  # one more than the moves


def check_by_play(env: "Environment", *, for_training: bool) -> None:
    assert env.game
    if for_training:
        env.game.check_view()
    rng, symmetries = np.random.default_rng(0), env.spec.symmetries if for_training else ()
    games = [_random_game(env, 0, rng)]
    budget = _MOVES_FOR_SYMMETRIES if symmetries else _MOVES
    with suppress(CrashError):  # A simulator that has played one game may still be flaky.
        while sum(len(game.moves) for game in games) < budget:
            games.append(_random_game(env, len(games), rng))
        env.game.check_ends()
        for symmetry in symmetries:
            if fault := _contradiction(env, symmetry, games):
                raise UsageError(
                    f"env.symmetries gives an image that the rules of {env.game.name} contradict: "
                    f"{fault}. Give only those under which the game plays alike, and move the "
                    "policy as the board moves. Mind the axes: OpenSpiel's planes come first, and "
                    "PettingZoo's last."
                )


def _random_game(env: "Environment", seed: int, rng: np.random.Generator) -> _Record:
    game = _Record(seed, [], [_position(env, env.reset(seed=seed))])
    while not game.positions[-1].is_over:
        game.moves.append(int(rng.choice(np.flatnonzero(game.positions[-1].legal))))
        game.positions.append(_after(env, game.moves[-1]))
    return game


def _position(
    env: "Environment", seen: "Observation", reward: float = 0.0, *, is_over: bool = False
) -> _Position:
    legal = np.ones(env.spec.action_size, bool) if seen.legal is None else seen.legal
    return _Position(seen.frame.ravel(), legal, seen.mover, reward, is_over)


def _after(env: "Environment", move: int) -> _Position:
    step = env.step(move)
    return _position(env, step.observation, step.raw_reward, is_over=step.game_over)


def _contradiction(env: "Environment", symmetry: Symmetry, games: list[_Record]) -> str | None:
    """Plays each game's image, where the start is its own image and chance has no part."""
    cells, actions = np.array(symmetry.cells), np.array(symmetry.actions)
    images = actions.argsort()
    for game in games:
        positions = [
            each._replace(frame=each.frame[cells], legal=each.legal[actions])
            for each in game.positions
        ]
        image = _Record(game.seed, images[game.moves].tolist(), positions)
        played = _replay(env, image, game.seed)
        if not (unlike := _difference(played, positions)):
            continue
        count = len(played) - 1
        found = _Record(game.seed, image.moves[:count], played)
        original = _Record(game.seed, game.moves[:count], game.positions[: count + 1])
        has_other_start = not count and unlike == "observation"
        if has_other_start or not (_is_certain(env, original) and _is_certain(env, found)):
            return _misplaced_moves(cells, images, games)
        moves, imaged = reprlib.repr(original.moves), reprlib.repr(found.moves)
        return f"the {unlike} after the moves {imaged} is not the image of that after {moves}"
    return None


def _replay(env: "Environment", game: _Record, seed: int) -> list[_Position]:
    """As far as the first position that is not the record's."""
    played = [_position(env, env.reset(seed=seed))]
    for move in game.moves:
        if _difference(played, game.positions):
            break
        played.append(_after(env, move))
    return played


def _difference(played: list[_Position], expected: list[_Position]) -> str | None:
    """In what the last of those played differs."""
    found, wanted = played[-1], expected[len(played) - 1]
    differences = {
        "ending": found.is_over != wanted.is_over,
        "reward": not np.isclose(found.reward, wanted.reward),
        "turn": found.mover != wanted.mover,
        "observation": not np.allclose(found.frame, wanted.frame),
        "set of legal moves": not np.array_equal(found.legal, wanted.legal),
    }
    return next((name for name, differs in differences.items() if differs), None)


def _is_certain(env: "Environment", game: _Record) -> bool:
    seeds = range(game.seed + 1, game.seed + 1 + _REPLAYS)
    return not any(_difference(_replay(env, game, seed), game.positions) for seed in seeds)


def _misplaced_moves(cells: Array, images: Array, games: Iterable[_Record]) -> str | None:
    """Where no image can be played: the cells that a move always changes must go where it goes."""
    changes: dict[int, list[Array]] = defaultdict(list)
    for game in games:
        latest: dict[int, tuple[int, Array]] = {}  # a player's move, and what it saw then
        for move, position in zip(game.moves, game.positions, strict=False):
            if position.mover in latest:
                previous, frame = latest[position.mover]
                changes[previous].append(frame != position.frame)
            latest[position.mover] = move, position.frame
    always = {
        move: np.all(samples, 0)
        for move, samples in changes.items()
        if len(samples) >= _FEWEST_SAMPLES
    }
    pairs = [
        (move, changed[cells], always[images[move]])
        for move, changed in sorted(always.items())
        if images[move] in always and changed.any() and always[images[move]].any()
    ]
    misplaced = [move for move, moved, changed in pairs if not (moved & changed).any()]
    if len(misplaced) < _FEWEST_SAMPLES or 2 * len(misplaced) <= len(pairs):
        return None
    move = misplaced[0]
    return f"the move {move} becomes {images[move]}, which acts on other cells than its image's"
