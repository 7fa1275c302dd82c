"""OpenSpiel's own states, stepped with no environment around them. The search's hot path."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mullzero.config.env import EnvConfig
from mullzero.data.records import Array
from mullzero.envs.environment import DEFAULT_EVAL_STEPS
from mullzero.envs.games import openspiel
from mullzero.envs.games.colours import plane_order
from mullzero.envs.simulators.simulator import Positions, Simulator, State
from mullzero.envs.states.layers import CORE
from mullzero.envs.states.snapshot import Snapshot
from mullzero.envs.states.taking import state_of
from mullzero.errors import UsageError
from mullzero.spec import EnvSpec

_CHANCE = -1


class OpenSpielSimulator(Simulator):
    """For an agent that sees one `openspiel.view`, as it is."""

    def __init__(self, config: EnvConfig, spec: EnvSpec, *, training: bool, like: Any) -> None:
        """If `like` is a user's state, the game is that one's, and no limit cuts it off."""
        is_the_users = openspiel.is_state(like)
        self._game = game = like.get_game() if is_the_users else openspiel.load_game(config)
        from open_spiel.python.observation import make_observation

        self._id, self._clips, self._is_game = config.id, config.clip_rewards, spec.is_game
        self._shape, self._actions = spec.input_shape, spec.action_size
        self._size = spec.parts[0].size
        observation = make_observation(game)
        self._tensor = observation.tensor  # which `_observe` fills
        self._observe = getattr(observation, "_observation", observation).set_from
        self._second_view = np.arange(self._tensor.size)
        if spec.is_game and len(shape := game.observation_tensor_shape()) == 3:
            order = plane_order(str(game), config.colour_swap)
            self._second_view = self._second_view.reshape(shape[0], -1)[order].ravel()
        limit = config.max_episode_steps
        if not training:
            limit = config.eval_max_episode_steps or limit or DEFAULT_EVAL_STEPS
        self._limit = None if is_the_users else limit
        if game.get_type().reward_model.name == "TERMINAL":
            least, most = min(0, game.min_utility()), max(0, game.max_utility())
            self.return_range = (-(least < 0), int(most > 0)) if self._clips else (least, most)

    def decode(self, states: Sequence[bytes], inputs: Array) -> list[State]:
        histories = (Snapshot.decode(state).layers.get(CORE) for state in states)
        return [openspiel.replayed(self._game, history) for history in histories]

    def encode(self, state: State) -> bytes:
        return state_of(state)

    def take(self, envs: Sequence[Any]) -> Callable[[Array], list[State]]:
        """A state that was set up, as from a FEN, does not follow from its history."""
        if not all(map(openspiel.is_state, envs)):
            return super().take(envs)
        return lambda _: [state.clone() for state in envs]

    def step(self, states: Sequence[State], actions: Array) -> Positions:
        count, tensor, observe, limit = len(states), self._tensor, self._observe, self._limit
        frames, size = np.zeros((count, self._size), np.float32), tensor.size
        legal, truncated = np.zeros((count, self._actions), bool), np.zeros(count, bool)
        children, rewards, turns = [], [], []
        for row, (state, action) in enumerate(zip(states, actions.tolist(), strict=True)):
            mover, child = state.current_player(), state.child(action)
            player = child.current_player()
            if player == _CHANCE:
                raise UsageError(f"{self._id} has chance in it, so set search.model=learned.")
            if player < 0:
                turn, player = 0, 1 - mover if self._is_game else 0
                legal[row] = True
            else:
                turn = 1 if player == mover else -1
                if limit and child.move_number() >= limit and openspiel.decisions(child) >= limit:
                    truncated[row] = legal[row] = True
                else:
                    legal[row].put(child.legal_actions(), True)
            now, then = child.returns(), state.returns()
            reward = now[mover] - then[mover]
            if self._is_game:
                reward = (reward - (now[1 - mover] - then[1 - mover])) / 2
            observe(child, player)
            frame = frames[row]
            if player:
                frame[:size], frame[size:] = tensor[self._second_view], 1
            else:
                frame[:size] = tensor
            children.append(child)
            rewards.append(reward)
            turns.append(turn)
        paid = np.array(np.sign(rewards) if self._clips else rewards, np.float32)
        inputs = frames.reshape(count, *self._shape)
        return Positions(children, inputs, legal, paid, np.array(turns, np.int8), truncated)
