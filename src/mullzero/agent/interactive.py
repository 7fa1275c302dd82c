"""One game between a person and an agent, which can be taken back."""

import numpy as np

from mullzero.agent.explanation import Explanation, explain_root
from mullzero.data.views import Views
from mullzero.envs import Environment, Translator
from mullzero.planner import Planner
from mullzero.runs.stored_agent import StoredAgent


class InteractiveGame:
    """Moves are numbered as the agent's actions are."""

    def __init__(
        self,
        stored: StoredAgent,
        planner: Planner,
        env: Environment,
        *,
        seed: int,
        begins: bool,
        seconds: float | None = None,
    ) -> None:
        """The person `begins`, or else the agent does. It thinks for `seconds`, if given."""
        assert env.game
        if planner.simulator:
            env.keep_states()
        self._stored, self._planner, self._env, self._seed = stored, planner, env, seed
        self._seconds = seconds
        self.game, self._translator = env.game, Translator(stored.spec)
        first = env.reset(seed=seed).mover
        self._side = first if begins else 1 - first
        self._replay([])

    @property
    def is_persons_turn(self) -> bool:
        return self._observation.mover == self._side

    def moves(self) -> dict[int, str]:
        """The legal ones, and the game's own name for each."""
        legal, count = self._observation.legal, self._env.spec.action_size
        numbers = range(count) if legal is None else np.flatnonzero(legal).tolist()
        return {move: self.game.move_name(self._translator.action(move)) for move in numbers}

    def think(self) -> Explanation:
        """For whoever is to move."""
        views, row = Views(1, self._env.spec), np.zeros(1, int)
        views.start(0, self._observation.frame, self._observation.legal)
        rng = np.random.default_rng(self._seed)
        inputs = views.inputs(row)
        states = self._planner.states([self._observation.state], inputs)
        found, values = self._planner.search(
            inputs,
            views.legal(row),
            rng,
            states=states,
            explore=False,
            seconds=self._seconds,
            keep=True,
        )
        return explain_root(
            found,
            0,
            network_value=float(values[0]),
            reward_scale=self._stored.reward_scale,
            reward_offset=self._stored.reward_offset,
            to_env=int,
            has_turns=True,
        )

    def play(self, move: int) -> None:
        self._played.append((move, by_person := self.is_persons_turn))
        transition = self._env.step(move)
        self._observation, self.is_over = transition.observation, transition.game_over
        self.earned += transition.raw_reward if by_person else -transition.raw_reward

    def undo(self) -> bool:
        """Go back to before the person's last move, if there is one."""
        own = [place for place, (_, by_person) in enumerate(self._played) if by_person]
        if own:
            self._replay([move for move, _ in self._played[: own[-1]]])
        return bool(own)

    def _replay(self, moves: list[int]) -> None:
        """A game need not be able to copy itself, but one seed gives the same dice."""
        self._observation, self.is_over = self._env.reset(seed=self._seed), False
        self._played: list[tuple[int, bool]] = []
        self.earned = 0.0
        """By the person."""
        for move in moves:
            self.play(move)
