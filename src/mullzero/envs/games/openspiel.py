"""OpenSpiel's games, by ids such as `openspiel/go(board_size=5)`."""

import random
from bisect import bisect
from collections.abc import Iterator
from functools import partial
from itertools import accumulate
from typing import Any

import gymnasium
import numpy as np

from mullzero.config.env import EnvConfig
from mullzero.data.records import Array
from mullzero.envs.families.names import unknown_id
from mullzero.envs.games.colours import plane_order
from mullzero.envs.games.game import Game, Look, picture_of, unfit_game
from mullzero.errors import InvalidMessageError, UsageError

PREFIX = "openspiel/"

_UCT_CONSTANT, _ROLLOUTS, _BOT_MEGABYTES = 2.0, 1, 1000
_COMPARED_MOVES, _MOST_ALIKE = 300, 2
_MOVES_TO_FIND_CHANCE = 300


def is_state(thing: Any) -> bool:
    return hasattr(thing, "observation_tensor")


def unwrapped(given: Any, mask: Any, colour_swap: str) -> tuple[Any, Any]:
    """A state, or a list of them, becomes arrays. Anything else stays as it is."""
    is_list = isinstance(given, list) and bool(given)
    if not is_state(given[0] if is_list else given):
        return given, mask
    read = partial(read_state, colour_swap=colour_swap)
    observation, own_mask = map(
        np.array, zip(*map(read, given), strict=True) if is_list else read(given)
    )
    return observation, own_mask if mask is None else mask


def view(state: Any, player: int, colour_swap: str = "owners") -> Array:
    """The game's tensor from the player's side, and one more plane, or number, that says which.

    A game of one player has only its tensor.
    """
    game = state.get_game()
    shape, tensor = game.observation_tensor_shape(), state.observation_tensor(player)
    planes = np.array(tensor, np.float32).reshape(shape if len(shape) == 3 else -1)
    if game.num_players() == 1:
        return planes
    if player and len(shape) == 3:
        planes = planes[plane_order(str(game), colour_swap)]
    return np.concatenate([planes, np.full_like(planes[:1], player)])


def recoloured(frames: Array, config: EnvConfig, source: str, target: str) -> Array:
    """[B, *frame_shape] of a config's game, from one `env.colour_swap` to another."""
    if source == target or not config.id.startswith(PREFIX):
        return frames
    game = load_game(config)
    if len(shape := game.observation_tensor_shape()) != 3 or game.num_players() == 1:
        return frames
    order = plane_order(str(game), source).argsort()[plane_order(str(game), target)]
    planes = frames.reshape(len(frames), shape[0] + 1, -1)
    is_second = planes[:, -1:, :1] > 0
    return np.where(is_second, planes[:, [*order, -1]], planes).reshape(frames.shape)


def read_state(state: Any, colour_swap: str = "owners") -> tuple[Array, Array]:
    """The observation and the mask of the player to move."""
    if state.current_player() < 0:
        raise ValueError("No player is to move in this state: it is over, or chance comes next.")
    seen = view(state, state.current_player(), colour_swap)
    return seen, np.array(state.legal_actions_mask(), bool)


def history(state: Any) -> Array:
    """The moves that led to it, chance's too. Not `serialize`, which pickles a game in Python."""
    moves = state.history()
    try:
        return np.frombuffer(bytes(moves), np.uint8)  # ten times as fast, in a long game
    except ValueError:
        return np.array(moves, np.min_scalar_type(max(moves)))


def replayed(game: Any, moves: Any, start: Any = None) -> Any:
    """The state after a `history`. Each move is checked, since OpenSpiel trusts its caller.

    start: a state that the first of the moves lead to, if one is at hand.
    """
    if not (isinstance(moves, np.ndarray) and moves.ndim == 1 and moves.dtype.kind == "u"):
        raise InvalidMessageError(f"A state is no list of moves of {game}.")
    state = game.new_initial_state() if start is None else start.clone()
    for move in moves[state.move_number() :].tolist():
        if move not in state.legal_actions():
            raise InvalidMessageError(f"A state holds the move {move}, which {game} forbids there.")
        state.apply_action(move)
    return state


def full_name(game: Any) -> str:
    """With all its parameters, so that two games of one name have the same rules."""
    return f"{game.get_type().short_name}{sorted(game.get_parameters().items())}"


def decisions(state: Any) -> int:
    """How many moves the players have made."""
    return sum(move.player >= 0 for move in state.full_history())


def load(config: EnvConfig) -> "OpenSpielEnv":
    game = load_game(config)
    return OpenSpielTask(config, game) if game.num_players() == 1 else OpenSpiel(config, game)


class OpenSpielEnv(gymnasium.Env[Any, Any]):
    """What games of one player and of two share. Chance is played out between the moves."""

    def _open(self, config: EnvConfig, game: Any) -> None:
        self._game, self._colour_swap = game, config.colour_swap
        self._begin(None)
        self.action_space = gymnasium.spaces.Discrete(game.num_distinct_actions())
        shape = view(self._state, 0, self._colour_swap).shape
        self.observation_space = gymnasium.spaces.Box(0, 1, shape, np.float32)

    def copy_of_state(self) -> Any:
        return self._state.clone()

    def get_state(self) -> Array:
        return history(self._state)

    def set_state(self, state: Array) -> None:
        self._state = replayed(self._game, state)

    def has_chance(self) -> bool:
        """Whether any follows the first move."""
        return any(state.is_chance_node() and decisions(state) for state in self._random_states())

    def hides_something(self) -> bool:
        """Whether a state holds more than the player is shown, such as cards, or a generator."""
        kind = self._game.get_type()
        is_open = kind.information.name == "PERFECT_INFORMATION"
        if kind.chance_mode.name == "SAMPLED_STOCHASTIC" or not is_open:
            return bool(kind.chance_mode.name != "DETERMINISTIC")
        starts: dict[bytes, str] = {}
        for state in self._random_states():
            if not (state.is_chance_node() or decisions(state)):
                seen = b"".join(each.tobytes() for each in read_state(state))
                if starts.setdefault(seen, str(state)) != str(state):
                    return True
        return False

    def _random_states(self) -> Iterator[Any]:
        """None in a game that declares no chance."""
        if self._game.get_type().chance_mode.name == "DETERMINISTIC":
            return
        rng, state = random.Random(0), self._game.new_initial_state()
        for _ in range(_MOVES_TO_FIND_CHANCE):
            yield (state := self._game.new_initial_state() if state.is_terminal() else state)
            state.apply_action(rng.choice(state.legal_actions()))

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

    def _look_as(self, player: int, *, is_over: bool) -> Look:
        if is_over:
            return view(self._state, player, self._colour_swap), {}
        observation, mask = read_state(self._state, self._colour_swap)
        return observation, {"action_mask": mask}

    def _settle_chance(self) -> None:
        while self._state.is_chance_node():
            outcomes, chances = zip(*self._state.chance_outcomes(), strict=True)
            *ends, total = accumulate(chances)
            self._state.apply_action(outcomes[bisect(ends, total * self.np_random.random())])


class OpenSpielTask(OpenSpielEnv):
    """A game of one player, which is a task like any other."""

    def __init__(self, config: EnvConfig, game: Any) -> None:
        self._open(config, game)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Look:
        super().reset(seed=seed)
        self._begin(seed)
        return self._look_as(0, is_over=False)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        (reward,), terminated, truncated, _ = self._move(action)
        observation, info = self._look_as(0, is_over=terminated)
        return observation, reward, terminated, truncated, info

    def render(self) -> Any:
        return picture_of(self.board())


class OpenSpiel(OpenSpielEnv, Game):
    """A game of two players."""

    def __init__(self, config: EnvConfig, game: Any) -> None:
        Game.__init__(self, config.id)
        self._open(config, game)

    def check_view(self) -> None:
        if len(alike := _moves_that_look_alike(self._game)) > _MOST_ALIKE:
            raise unfit_game(
                self.name,
                f"its observation tensor omits part of the position: it is the same after "
                f"{alike[0]}, though other moves are then legal",
            )

    def suggest(self, simulations: int, seed: int) -> int:
        import pyspiel

        rollouts = pyspiel.RandomRolloutEvaluator(_ROLLOUTS, seed := seed % 2**31)
        solves, is_verbose = True, False
        settings = _UCT_CONSTANT, simulations, _BOT_MEGABYTES, solves, seed, is_verbose
        return int(pyspiel.MCTSBot(self._game, rollouts, *settings).step(self._state))

    def move_name(self, action: int) -> str:
        return str(self._state.action_to_string(self.mover, action))

    def _look(self, *, is_over: bool) -> Look:
        return self._look_as(self.mover, is_over=is_over)


def _moves_that_look_alike(game: Any) -> list[str]:
    """Pairs from one position. So a ko or a die, which the mask shows, does not count."""
    rng, state, alike = np.random.default_rng(0), game.new_initial_state(), []
    for _ in range(_COMPARED_MOVES):
        state = game.new_initial_state() if state.is_terminal() else state
        moves = rng.permutation(state.legal_actions())[:2].tolist()
        first, second = state.child(moves[0]), state.child(moves[-1])
        if (
            not state.is_chance_node()
            and (player := first.current_player()) == second.current_player() >= 0
            and first.legal_actions() != second.legal_actions()
            and first.observation_tensor(player) == second.observation_tensor(player)
        ):
            alike.append(" and after ".join(map(state.action_to_string, moves)))
        state = first
    return alike


def load_game(config: EnvConfig) -> Any:
    import pyspiel

    text, known = config.id.removeprefix(PREFIX), pyspiel.registered_names()
    if (name := text.partition("(")[0]) not in known:
        raise unknown_id(PREFIX + name, [PREFIX + each for each in known])
    try:
        parameters = pyspiel.game_parameters_from_string(text) | config.kwargs
        game = pyspiel.load_game(parameters.pop("name"), parameters)
    except (pyspiel.SpielError, TypeError) as error:
        raise UsageError(f"{config.id} refuses its parameters: {error}") from None
    kind, kinds = game.get_type(), pyspiel.GameType
    is_open = kind.information == kinds.Information.PERFECT_INFORMATION
    players = game.num_players()
    faults = {
        f"its number of players is {players}": players > 2,
        "its moves are simultaneous": kind.dynamics != kinds.Dynamics.SEQUENTIAL,
        "it is not zero-sum": players == 2 and kind.utility != kinds.Utility.ZERO_SUM,
        "it has hidden information": players == 2 and not is_open,
        "it lists no moves": not game.num_distinct_actions(),
        "it gives no observation tensor": not kind.provides_observation_tensor,
    }
    if reason := next((reason for reason, applies in faults.items() if applies), None):
        raise unfit_game(config.id, reason)
    return game
