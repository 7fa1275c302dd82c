"""Who acts in each environment of an episode runner. With one player, that is always the agent."""

from typing import Any

import numpy as np

from mullzero.agent.baselines import Baseline
from mullzero.agent.opponents import AgentOpponent, Opponent, Positions, RandomOpponent
from mullzero.data.records import Array
from mullzero.data.views import Views
from mullzero.envs import Observation, Transition
from mullzero.envs.pool import EnvPool
from mullzero.planner import Planner
from mullzero.spec import EnvSpec

Player = Planner | Baseline

_OPENING_MOVES = (2, 3, 4)


class Players:
    """Games open with a few random moves, unless the opponent makes nothing else."""

    def __init__(
        self, count: int, spec: EnvSpec, player: Player, opponent: Opponent, pool: EnvPool
    ) -> None:
        self._spec, self._player, self._opponent, self._pool = spec, player, opponent, pool
        self._is_own = np.ones(count, bool)
        self._openings: list[list[float]] = [[] for _ in range(count)]  # a draw for each move
        self._states: list[bytes | None] = [None] * count
        self._rngs: dict[int, np.random.Generator] = {}  # of the opponent, in each episode
        self._recalled: dict[int, int] = {}  # the agents' actions, by the hash of what they saw

    def begin(self, index: int, side: int, start: Observation, seed: int) -> None:
        """The agent is the player `side`. One seed gives one opening."""
        self._is_own[index], self._states[index] = side == start.mover, start.state
        self._rngs[index] = np.random.default_rng([seed, 1 + side])
        if isinstance(self._player, Baseline):
            self._player.begin(index, np.random.default_rng([seed, 3 + side]))
        if not isinstance(self._opponent, RandomOpponent):
            rng = np.random.default_rng(seed)
            self._openings[index] = rng.random(rng.choice(_OPENING_MOVES)).tolist()

    def actions(self, indices: Array, views: Views, rng: np.random.Generator) -> Any:
        """One for each index."""
        inputs, legal, player = views.inputs(indices), views.legal(indices), self._player
        every = np.ones((len(indices), self._spec.action_size), bool) if legal is None else legal

        def plan(rows: Array | slice) -> Any:
            if isinstance(player, Baseline):
                each = zip(indices[rows].tolist(), every[rows], strict=True)
                return [player.action(self._pool, index, allowed) for index, allowed in each]
            states = player.states([self._states[i] for i in indices[rows]], inputs[rows])
            allowed = None if legal is None else legal[rows]
            return player.plan(inputs[rows], allowed, rng, states=states, explore=False).action

        if not self._spec.is_game:
            return plan(slice(None))
        actions = np.empty(len(indices), np.int64)
        opens = np.array([bool(self._openings[index]) for index in indices])
        for row in np.flatnonzero(opens):
            moves = np.flatnonzero(every[row])
            actions[row] = moves[int(self._openings[indices[row]].pop() * len(moves))]
        if (own := self._is_own[indices] & ~opens).any():
            actions[own] = plan(own)
        if (other := ~(own | opens)).any():
            theirs = indices[other]
            states, rngs = [self._states[i] for i in theirs], [self._rngs[i] for i in theirs]
            positions = Positions(self._pool, theirs, inputs[other], every[other], states, rngs)
            actions[other] = self._opponent.moves(positions, rng)
        return actions

    def repeated_actions(self, indices: Array, views: Views, rng: np.random.Generator) -> Any:
        """The same, for views that recur. An agent answers them alike, unless it samples."""
        has_chance = self._spec.is_game and (
            not isinstance(self._opponent, AgentOpponent) or any(self._openings[i] for i in indices)
        )
        if has_chance or self._spec.continuous:
            return self.actions(indices, views, rng)
        legal = views.legal(indices)
        assert legal is not None
        seen = zip(views.inputs(indices), legal, self._is_own[indices], strict=True)
        keys = [hash((frames.tobytes(), mask.tobytes(), own)) for frames, mask, own in seen]
        if any(key not in self._recalled for key in keys):
            self._recalled |= zip(keys, self.actions(indices, views, rng), strict=True)
        return np.array([self._recalled[key] for key in keys])

    def settle(self, index: int, transition: Transition) -> float:
        """Pass the turn on. Returns what the step has earned the agent."""
        was_own, self._states[index] = self._is_own[index], transition.observation.state
        if transition.turn < 0:
            self._is_own[index] = not was_own
        return transition.raw_reward if was_own else -transition.raw_reward
