"""OpenSpiel's games, by ids such as `openspiel/go(board_size=5)`."""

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


def is_state(observation: Any) -> bool:
    return hasattr(observation, "observation_tensor")


def view(state: Any, player: int) -> Array:
    """The game's tensor in the player's half, beside zeros: many do not show who is to move."""
    shape = state.get_game().observation_tensor_shape()
    tensor = np.array(state.observation_tensor(player), np.float32)
    planes = tensor.reshape(shape) if len(shape) == 3 else tensor
    return np.concatenate([planes * (player == 0), planes * (player == 1)])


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
