"""`mullzero play`"""

import secrets
from argparse import Namespace
from contextlib import nullcontext

import numpy as np

from mullzero.agent.agent import check_seconds
from mullzero.agent.interactive import InteractiveGame
from mullzero.agent.searcher import load_planner
from mullzero.envs import Environment
from mullzero.errors import UsageError
from mullzero.runs.stored_agent import StoredAgent

_HELP = "Type a move's number or name, hint, undo or quit."
_THOUGHTS_SHOWN = 3


def run(arguments: Namespace) -> int:
    stored = StoredAgent.find(arguments.path, arguments.weights)
    if not stored.spec.is_game:
        raise UsageError(
            f"{stored.config.env.id} is no game of two players. Watch its agent with "
            "`mullzero eval --video`."
        )
    check_seconds(seconds := arguments.seconds)
    simulations = stored.config.search.simulations if seconds else arguments.simulations
    planner = load_planner(stored, simulations, "cpu", stored.config.env)
    seed = secrets.randbits(31) if arguments.seed is None else arguments.seed
    with (
        Environment(stored.config.env, seed=seed, training=False) as env,
        planner.simulator or nullcontext(),
    ):
        stored.check_spec(env.spec)
        begins = arguments.side == "first"
        session = InteractiveGame(stored, planner, env, seed=seed, begins=begins, seconds=seconds)
        print(_HELP)
        while _take_turn(session):
            pass
    return 0


def _take_turn(session: InteractiveGame) -> bool:
    """Returns whether to go on."""
    print(f"\n{session.game.board()}\n")
    if session.is_over:
        outcome = ("A draw.", "You win.", "The agent wins.")[int(np.sign(session.earned))]
        print(f"{outcome} Type undo, or anything else to leave.")
        return _ask().lower() == "undo" and session.undo()
    moves = session.moves()
    if not session.is_persons_turn:
        session.play(_think_aloud(session, "The agent plays", "itself"))
        return True
    print("Your moves:", ", ".join(_label(move, moves) for move in moves))
    while (word := (typed := _ask()).lower()) not in ("quit", "exit", "q"):
        if word == "hint":
            _think_aloud(session, "The agent would play", "you")
        elif word == "undo":
            if session.undo():
                return True
            print("You have made no move yet.")
        elif (move := _meant(typed, moves)) is not None:
            session.play(move)
            return True
        else:
            print(f"{typed!r} is no legal move. {_HELP}")
    return False


def _ask() -> str:
    """The end of the input means `quit`."""
    try:
        return input("> ").strip()
    except EOFError:
        return "quit"


def _meant(typed: str, moves: dict[int, str]) -> int | None:
    """A name comes before a number. Its letter case counts only where two moves differ in it."""
    for plain in (_joined, lambda name: _joined(name).lower()):
        if len(named := [move for move in moves if plain(moves[move]) == plain(typed)]) == 1:
            return named[0]
    numbered = {str(move): move for move, name in moves.items() if not name.isdecimal()}
    return numbered.get(typed)


def _joined(name: str) -> str:
    return "".join(name.split())


def _label(move: int, moves: dict[int, str]) -> str:
    return moves[move] if moves[move].isdecimal() else f"{move} [{moves[move]}]"


def _think_aloud(session: InteractiveGame, opening: str, mover: str) -> int:
    thought, moves = session.think(), session.moves()
    likeliest = sorted(moves, key=lambda move: -thought.policy[move])[:_THOUGHTS_SHOWN]
    weighed = ", ".join(f"{_label(move, moves)} {thought.policy[move]:.0%}" for move in likeliest)
    outlook = f"{'has proven' if thought.proven else 'expects'} {thought.value:+.2f} for {mover}"
    print(f"{opening} {_label(thought.action, moves)}, and {outlook}.")
    print(f"It weighed {weighed}.")
    return int(thought.action)
