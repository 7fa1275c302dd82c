"""OpenSpiel's own states, stepped with no environment around them. The search's hot path."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from mullzero.config.env import EnvConfig
from mullzero.data.records import Array
from mullzero.envs.environment import DEFAULT_EVAL_STEPS
from mullzero.envs.games import openspiel
from mullzero.envs.games.colours import plane_order
from mullzero.envs.simulators.simulator import (
    Positions,
    Sampling,
    Simulator,
    State,
    next_seed,
    usual_sampling,
)
from mullzero.envs.states.layers import CORE
from mullzero.envs.states.snapshot import Snapshot
from mullzero.envs.states.taking import state_of
from mullzero.spec import EnvSpec

_CHANCE = -1
_REMEMBERED, _MOST_MOVES_SINCE = 512, 8


class _Line(NamedTuple):
    """A state after chance. Few are ever stepped from, and a copy holds the whole history."""

    start: Any
    moves: tuple[int, ...]


_Outcome = tuple[Any, tuple[int, ...], float]
"""A state, chance's moves to it, and its probability."""


class OpenSpielSimulator(Simulator):
    """For an agent that sees one `openspiel.view`, as it is."""

    def __init__(self, config: EnvConfig, spec: EnvSpec, *, training: bool, like: Any) -> None:
        """If `like` is a user's state, the game is that one's, and no limit cuts it off."""
        is_the_users = openspiel.is_state(like)
        self._game = game = like.get_game() if is_the_users else openspiel.load_game(config)
        from open_spiel.python.observation import make_observation

        self._clips, self._is_game = config.clip_rewards, spec.is_game
        self.may_draw = game.max_chance_outcomes() > 0
        self._decoded = OrderedDict[bytes, Any]()  # the latest, by their histories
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
        return [*map(self._replayed, histories)]

    def encode(self, state: State) -> bytes:
        return state_of(_played_out(state))

    def take(self, envs: Sequence[Any]) -> Callable[[Array], list[State]]:
        """A state that was set up, as from a FEN, does not follow from its history."""
        if not all(map(openspiel.is_state, envs)):
            return super().take(envs)
        return lambda _: [state.clone() for state in envs]

    def step(
        self, states: Sequence[State], actions: Array, sampling: Sequence[Sampling] = ()
    ) -> Positions:
        tensor, observe, limit, is_game = self._tensor, self._observe, self._limit, self._is_game
        sampling = sampling or usual_sampling(len(states))
        most = sum(map(itemgetter(1), sampling)) if self.may_draw else len(states)
        frames, size = np.empty((most, self._size), np.float32), tensor.size
        children, rewards, turns, chances = list[State](), [], [], {}
        rows, moves, ended, cut = list[int](), list[int](), [], []
        for number, (given, action) in enumerate(zip(states, actions.tolist(), strict=True)):
            state = _played_out(given)
            mover, then, after = state.current_player(), state.returns(), state.child(action)
            outcomes: list[_Outcome] = [(after, (), 1.0)]
            if after.current_player() == _CHANCE:
                outcomes = _outcomes(after, *sampling[number])
                chances[number] = [probability for _, _, probability in outcomes]
                start, line = given if type(given) is _Line else (given, ())
            is_last = limit and after.move_number() >= limit and openspiel.decisions(after) >= limit
            for child, drawn, _ in outcomes:
                row, player, now = len(children), child.current_player(), child.returns()
                turns.append(0 if player < 0 else 1 if player == mover else -1)
                if player < 0:
                    player = 1 - mover if is_game else 0
                    ended.append(row)
                elif is_last:
                    cut.append(row)
                else:
                    moves += (allowed := child.legal_actions())
                    rows += [row] * len(allowed)
                reward = now[mover] - then[mover]
                if is_game:
                    reward = (reward - (now[1 - mover] - then[1 - mover])) / 2
                observe(child, player)
                frames[row, :size] = tensor[self._second_view] if player else tensor
                if is_game:
                    frames[row, size:] = player
                rewards.append(reward)
                children.append(_Line(start, (*line, action, *drawn)) if drawn else child)
        count = len(children)
        legal, truncated = np.zeros((count, self._actions), bool), np.zeros(count, bool)
        legal[rows, moves] = legal[ended + cut] = truncated[cut] = True
        paid = np.array(np.sign(rewards) if self._clips else rewards, np.float32)
        inputs, turn = frames[:count].reshape(count, *self._shape), np.array(turns, np.int8)
        return Positions(children, inputs, legal, paid, turn, truncated, chances)

    def _replayed(self, history: Any) -> Any:
        """In play each position follows an earlier one, which spares replaying a long game."""
        if not isinstance(history, np.ndarray):
            return openspiel.replayed(self._game, history)
        key, start = history.dtype.char.encode() + history.tobytes(), None
        for since in range(1, min(history.size, _MOST_MOVES_SINCE) + 1):
            if start := self._decoded.pop(key[: -since * history.itemsize], None):
                break
        self._decoded[key] = state = openspiel.replayed(self._game, history, start)
        if len(self._decoded) > _REMEMBERED:
            self._decoded.popitem(last=False)
        return state


def _played_out(state: State) -> Any:
    if type(state) is not _Line:
        return state
    played = state.start.clone()
    for move in state.moves:
        played.apply_action(move)
    return played


def _outcomes(state: Any, seed: int, most: int) -> list[_Outcome]:
    """Of a chance node and of those that follow it."""
    found = list[_Outcome]()
    drawn = thinned(state.chance_outcomes(), most, next_seed(seed, -1) / 2**63)
    for move, probability in drawn:
        if (child := state.child(move)).current_player() != _CHANCE:
            found.append((child, (move,), probability))
            continue
        below = _outcomes(child, next_seed(seed, move), most // len(drawn))
        found += [(end, (move, *moves), probability * p) for end, moves, p in below]
    return found


def thinned(outcomes: list[tuple[int, float]], most: int, offset: float) -> list[tuple[int, float]]:
    """At most so many, with weights whose mean over offsets from 0 to 1 is each one's probability.

    The likely ones keep theirs, and the rest are sampled systematically (Fearnhead and Clifford).
    """
    if len(outcomes) <= most:
        return outcomes
    ordered = sorted(outcomes, key=itemgetter(1), reverse=True)
    left, kept = 1.0, list[tuple[int, float]]()
    for outcome in ordered[: most - 1]:
        if outcome[1] * (most - len(kept)) < left:
            break
        kept.append(outcome)
        left -= outcome[1]
    weight, reached = left / (most - len(kept)), -offset
    for move, probability in ordered[len(kept) :] if weight > 0 else ():
        if (reached := reached + probability / weight) > 0 and len(kept) < most:
            kept.append((move, weight))
            reached -= 1
    return kept
