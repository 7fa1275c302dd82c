"""OpenSpiel's games, by ids such as `openspiel/go(board_size=5)`."""

import functools
from typing import Any

import gymnasium
import numpy as np

from mullzero.base.importing import needs_extra
from mullzero.config.env import EnvConfig
from mullzero.data.records import Array
from mullzero.envs.game import Game, Look, unfit_game
from mullzero.envs.names import unknown_id
from mullzero.errors import UsageError

PREFIX = "openspiel/"

_UCT_CONSTANT, _ROLLOUTS, _BOT_MEGABYTES = 2.0, 1, 1000
_GAMES_WATCHED, _MOVES_WATCHED = 20, 200


def unwrapped(given: Any, mask: Any) -> tuple[Any, Any]:
    """A state, or a list of them, becomes arrays. Anything else stays as it is."""
    is_list = isinstance(given, list) and bool(given)
    if not hasattr(given[0] if is_list else given, "observation_tensor"):
        return given, mask
    read = zip(*map(read_state, given), strict=True) if is_list else read_state(given)
    observation, own_mask = map(np.array, read)
    return observation, own_mask if mask is None else mask


def view(state: Any, player: int) -> Array:
    """The game's tensor from the player's side, and one more plane, or number, that says which."""
    game = state.get_game()
    shape, tensor = game.observation_tensor_shape(), state.observation_tensor(player)
    planes = np.array(tensor, np.float32).reshape(shape if len(shape) == 3 else -1)
    if player and len(shape) == 3:
        planes = planes[_colours_swapped(str(game))]
    return np.concatenate([planes, np.full_like(planes[:1], player)])


@functools.cache
def _colours_swapped(name: str) -> Array:
    """An order of the planes in which the second player's pieces stand where the first's do.

    So what one side learns serves the other. A plane is a player's if, in random games, it grows
    by that player's moves or shrinks by the other's. A wrong guess would lose no information.
    """
    import pyspiel

    game, rng, changes = pyspiel.load_game(name), np.random.RandomState(0), []
    depth = game.observation_tensor_shape()[0]
    has_pieces, is_turned = np.zeros(depth, bool), False
    for _ in range(_GAMES_WATCHED):
        state = game.new_initial_state()
        while not state.is_terminal() and len(state.history()) < _MOVES_WATCHED:
            mover, before = state.current_player(), state
            state = state.child(rng.choice(state.legal_actions()))
            if mover >= 0 and state.current_player() >= 0:
                views = [each.observation_tensor(1) for each in (before, state)]
                old, new = np.reshape(views, (2, depth, -1))
                changes.append((new - old).sum(1) * (1 - 2 * mover))
                is_turned |= state.observation_tensor(0) != views[1]  # by the game itself
                has_pieces |= np.ptp(new, axis=1) > 0
    found = np.reshape(changes, (-1, depth))
    lean = has_pieces * found.sum(0) / np.abs(found).sum(0).clip(min=1)
    firsts, seconds = np.flatnonzero(lean > 0.5), np.flatnonzero(lean < -0.5)
    order = np.arange(depth)
    if len(firsts) == len(seconds) and not is_turned:
        order[firsts], order[seconds] = seconds, firsts
    return order


def read_state(state: Any) -> tuple[Array, Array]:
    """The observation and the mask of the player to move."""
    if state.current_player() < 0:
        raise ValueError("No player is to move in this state: it is over, or chance comes next.")
    return view(state, state.current_player()), np.array(state.legal_actions_mask(), bool)


class OpenSpiel(Game):
    """Chance is played out between the moves."""

    def __init__(self, config: EnvConfig) -> None:
        super().__init__(config.id)
        with needs_extra("openspiel", "This environment"):
            import pyspiel
        self._pyspiel, self._game = pyspiel, _load(pyspiel, config)
        self._begin(None)
        self.action_space = gymnasium.spaces.Discrete(self._game.num_distinct_actions())
        self.observation_space = gymnasium.spaces.Box(0, 1, view(self._state, 0).shape, np.float32)

    def suggest(self, simulations: int, seed: int) -> int:
        rollouts = self._pyspiel.RandomRolloutEvaluator(_ROLLOUTS, seed := seed % 2**31)
        solves, is_verbose = True, False
        settings = _UCT_CONSTANT, simulations, _BOT_MEGABYTES, solves, seed, is_verbose
        return int(self._pyspiel.MCTSBot(self._game, rollouts, *settings).step(self._state))

    def move_name(self, action: int) -> str:
        return str(self._state.action_to_string(self.mover, action))

    def board(self) -> str:
        return str(self._state).rstrip()

    def _begin(self, seed: int | None) -> int:
        self._state = self._game.new_initial_state()
        self._settle_chance()
        return int(self._state.current_player())

    def _move(self, action: Any) -> tuple[list[float], bool, bool, int]:
        state, before = self._state, self._state.returns()
        state.apply_action(int(action))
        self._settle_chance()
        rewards = [now - then for now, then in zip(state.returns(), before, strict=True)]
        return rewards, state.is_terminal(), False, state.current_player()

    def _look(self, *, is_over: bool) -> Look:
        if is_over:
            return view(self._state, self.mover), {}
        observation, mask = read_state(self._state)
        return observation, {"action_mask": mask}

    def _settle_chance(self) -> None:
        while self._state.is_chance_node():
            outcomes, chances = zip(*self._state.chance_outcomes(), strict=True)
            self._state.apply_action(int(self.np_random.choice(outcomes, p=chances)))


def _load(pyspiel: Any, config: EnvConfig) -> Any:
    text, known = config.id.removeprefix(PREFIX), pyspiel.registered_names()
    if (name := text.partition("(")[0]) not in known:
        raise unknown_id(PREFIX + name, [PREFIX + each for each in known])
    try:
        parameters = pyspiel.game_parameters_from_string(text) | config.kwargs
        game = pyspiel.load_game(parameters.pop("name"), parameters)
    except (pyspiel.SpielError, TypeError) as error:
        raise UsageError(f"{config.id} refuses its parameters: {error}") from None
    kind, kinds = game.get_type(), pyspiel.GameType
    faults = {
        f"its number of players is {game.num_players()}": game.num_players() != 2,
        "its moves are simultaneous": kind.dynamics != kinds.Dynamics.SEQUENTIAL,
        "it is not zero-sum": kind.utility != kinds.Utility.ZERO_SUM,
        "it has hidden information": kind.information != kinds.Information.PERFECT_INFORMATION,
        "it gives no observation tensor": not kind.provides_observation_tensor,
    }
    if reason := next((reason for reason, applies in faults.items() if applies), None):
        raise unfit_game(config.id, reason)
    return game
