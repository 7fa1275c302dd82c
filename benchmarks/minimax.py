"""The truth about a player of a small OpenSpiel game, by looking at every line."""

from collections.abc import Callable
from typing import Any


def worth(start: Any, player: int, choose: Callable[[Any], int]) -> float:
    """What `player` gets from the moves that it would `choose`, against the best replies."""
    known: dict[str, float] = {}

    def of(state: Any) -> float:
        if state.is_terminal():
            return state.returns()[player]
        if str(state) not in known:
            moves = [choose(state)] if state.current_player() == player else state.legal_actions()
            known[str(state)] = min(of(state.child(move)) for move in moves)
        return known[str(state)]

    return of(start)
