"""The truth about small OpenSpiel games, by looking at every position."""


def key(state):
    return str(state), state.current_player()


def positions(game):
    """Every one in which somebody is to move."""
    found, waiting = {}, [game.new_initial_state()]
    while waiting:
        if not (state := waiting.pop()).is_terminal() and key(state) not in found:
            found[key(state)] = state
            waiting += map(state.child, state.legal_actions())
    return list(found.values())


def worth(state, player, choose=None, known=None):
    """To `player`, against the best replies. It plays what it would `choose`, or else its best."""
    known = {} if known is None else known
    if state.is_terminal():
        return state.returns()[player]
    if key(state) not in known:
        is_own = state.current_player() == player
        moves = [choose(state)] if choose and is_own else state.legal_actions()
        outcomes = [worth(state.child(move), player, choose, known) for move in moves]
        known[key(state)] = (max if is_own else min)(outcomes)
    return known[key(state)]
