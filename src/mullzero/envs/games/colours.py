"""The order of an OpenSpiel game's planes in which the second player's stand where the first's do.

So what one side learns serves the other. Stored agents depend on these functions' results: another
rule needs another name in `env.colour_swap`.
"""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from mullzero.data.records import Array

_FEWEST_GAMES, _MOST_GAMES, _MOST_MOVES = 10, 60, 400
_FEWEST_SIGHTINGS = 3
_MOSTLY = 0.75


@functools.cache
def plane_order(name: str, rule: str) -> Array:
    """`name` is the game with its parameters, and `rule` is `env.colour_swap`."""
    import pyspiel

    game = pyspiel.load_game(name)
    return _by_owners(game) if rule == "owners" else _by_counts(game)


def _moves(game: Any, rng: np.random.RandomState, limit: int) -> Iterator[tuple[int, Any]]:
    """Of a random game: who moved, or less than 0 for chance, and the state after."""
    state = game.new_initial_state()
    while not state.is_terminal() and state.move_number() < limit:
        mover = state.current_player()
        state.apply_action(rng.choice(state.legal_actions()))
        yield mover, state


def _planes(state: Any, depth: int, player: int = 1) -> Array:
    return np.array(state.observation_tensor(player), np.float32).reshape(depth, -1)


def _by_owners(game: Any) -> Array:
    """A plane is a player's if the rules let only that player's moves put anything on it."""
    depth, rng = game.observation_tensor_shape()[0], np.random.RandomState(0)
    order, start = np.arange(depth), _planes(game.new_initial_state(), depth)
    rises, falls = np.zeros((2, 2, depth), int)  # by mover and plane
    is_board = np.zeros(depth, bool)  # as against one number, spread over a plane
    for games in range(1, _MOST_GAMES + 1):
        before = start
        for mover, state in _moves(game, rng, _MOST_MOVES):
            after = _planes(state, depth)
            if games == 1 and not np.array_equal(after, _planes(state, depth, 0)):
                return order  # The game turns its own tensor to each player.
            if mover >= 0:
                rises[mover] += (after > before).any(1)
                falls[mover] += (after < before).any(1)
            is_board |= (after != after[:, :1]).any(1)
            before = after
        groups = _owned(rises, falls, is_board)
        sightings = (rises + falls).sum(0)[np.concatenate([*map(np.concatenate, groups)])]
        is_even = all(len(firsts) == len(seconds) for firsts, seconds in groups)
        if games >= _FEWEST_GAMES and is_even and (sightings >= _FEWEST_SIGHTINGS).all():
            break
    if len(groups[0][0]) != len(groups[0][1]):
        return order  # The sides have different kinds of piece.
    traits = np.log1p([rises.sum(0), falls.sum(0), np.abs(start).sum(1)])
    for firsts, seconds in groups:
        if len(firsts) == len(seconds):
            # Hex lists one side's planes backwards.
            unlike = [
                np.abs(traits[:, firsts] - traits[:, s]).sum() for s in (seconds, seconds[::-1])
            ]
            seconds = seconds[::-1] if unlike[1] < unlike[0] / 2 else seconds
            order[firsts], order[seconds] = seconds, firsts
    return order


def _owned(rises: Array, falls: Array, is_board: Array) -> list[list[Array]]:
    """Each player's planes: of pieces on the board, of pieces in hand, and of rights to castle."""
    is_added = (rises > 0) & (rises[::-1] == 0)
    # The plane that says who is to move also rises by one player's moves, but falls by the other's.
    is_spent = (falls > _MOSTLY * falls.sum(0)) & ~is_board
    kinds = is_added & is_board, is_added & is_spent, is_spent & ~rises.any(0)
    return [[np.flatnonzero(planes) for planes in kind] for kind in kinds]


def _by_counts(game: Any) -> Array:
    """A plane is a player's if its sum grows by that player's moves or shrinks by the other's."""
    depth, rng, changes = game.observation_tensor_shape()[0], np.random.RandomState(0), []
    has_pieces, is_turned = np.zeros(depth, bool), False
    for _ in range(20):
        before = _planes(game.new_initial_state(), depth)
        for mover, state in _moves(game, rng, 200):
            after = _planes(state, depth)
            if mover >= 0 and state.current_player() >= 0:
                changes.append((after - before).sum(1) * (1 - 2 * mover))
                is_turned |= not np.array_equal(after, _planes(state, depth, 0))
                has_pieces |= np.ptp(after, axis=1) > 0
            before = after
    found = np.reshape(changes, (-1, depth))
    lean = has_pieces * found.sum(0) / np.abs(found).sum(0).clip(min=1)
    firsts, seconds = np.flatnonzero(lean > 0.5), np.flatnonzero(lean < -0.5)
    order = np.arange(depth)
    if len(firsts) == len(seconds) and not is_turned:
        order[firsts], order[seconds] = seconds, firsts
    return order
