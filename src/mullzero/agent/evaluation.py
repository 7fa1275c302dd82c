"""Plays episodes without exploration and reports their raw returns."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mullzero.agent.baselines import Baseline
from mullzero.agent.opponents import AgentOpponent, Opponent, RandomOpponent
from mullzero.agent.players import Player, Players
from mullzero.agent.stalls import Stalls, Watch
from mullzero.base.seeds import draw_seed
from mullzero.config.env import EnvConfig
from mullzero.data.records import Array
from mullzero.data.views import Views
from mullzero.envs.environment import DEFAULT_EVAL_STEPS, Transition
from mullzero.envs.info import InfoMeans
from mullzero.envs.instance import Instance
from mullzero.envs.pool import EnvPool
from mullzero.envs.simulators import Simulator
from mullzero.spec import EnvSpec

log = logging.getLogger(__name__)

_TRIES = 10
"""At an episode in which the environment crashes."""
_SUBPROCESSES = 8
_MOST_IN_A_BOARD = 4096
"""Numbers in an input. What shows more is likely an emulator or a renderer, and large."""
_PROGRESS_SECONDS = 5.0


@dataclass(frozen=True)
class Score:
    """The raw returns of some episodes."""

    returns: Sequence[float]
    info: Mapping[str, float] = field(default_factory=dict)
    """The means of the numbers in their last steps' `info`."""
    cut: int = 0
    """How many of them did not end: at the default limit, in a stall, or for their crashes."""
    policy_alone: bool = False
    """Whether they were played without the search."""

    @property
    def mean(self) -> float:
        return float(np.mean(self.returns))

    @property
    def standard_error(self) -> float:
        count = len(self.returns)
        return float(np.std(self.returns, ddof=1) / np.sqrt(count)) if count > 1 else np.inf

    @property
    def interval(self) -> tuple[float, float] | None:
        """Student's 95% confidence interval of the mean. One episode gives none."""
        if len(self.returns) < 2:
            return None
        margin = _student_t_95(len(self.returns) - 1) * self.standard_error
        return self.mean - margin, self.mean + margin


def _student_t_95(degrees: int) -> float:
    """With t = √ν·tan θ, the density of θ is in proportion to cos^(ν-1) θ."""
    edges = np.linspace(0, np.pi / 2, 10_001)
    mass = np.cumsum(np.cos((edges[:-1] + edges[1:]) / 2) ** (degrees - 1))
    return float(np.sqrt(degrees) * np.tan(np.interp(0.95 * mass[-1], mass, edges[1:])))


@dataclass
class _Episode:
    """One that crashes is played again, since part of a return would flatter or spoil a score."""

    side: int  # the player that the agent is
    first_seed: int
    crashes: int = 0
    steps: int = 0
    earned: float = 0.0
    longest_try: tuple[int, float] = (0, 0.0)  # its steps and return
    watch: Watch = field(default_factory=Watch)

    @property
    def seed(self) -> int:
        """The same at every other try. The rest differ, in case the seed brings the crash."""
        if self.crashes < 2 or self.crashes % 2:
            return self.first_seed
        return draw_seed(np.random.default_rng([self.first_seed, self.crashes]))

    def crash(self) -> None:
        self.longest_try = max(self.longest_try, (self.steps, self.earned))
        self.crashes += 1
        self.restart()

    def restart(self) -> None:
        self.steps, self.earned, self.watch = 0, 0.0, Watch()


class EpisodeRunner(ExitStack):
    """Environments that play side by side, searched in one batch.

    Close it after use. That closes the simulators of those who have played too.
    """

    def __init__(
        self,
        config: EnvConfig,
        spec: EnvSpec,
        *,
        states: bool = False,
        filmed: bool = False,
        most: int | None = None,
        first: Instance | None = None,
        tell: Callable[[str], None] = log.info,
    ) -> None:
        """It plays in at `most` so many instances. `first` is one that it borrows.

        `states` are for a side that searches the true rules. `tell` hears how long play is
        getting on.
        """
        super().__init__()
        self.steps, self.stalled = 0, 0
        """Over all episodes so far: the steps played, and the episodes ended in a stall."""
        self.stalls, self._ends_stalls, self._tell = Stalls(spec), True, tell
        self.info, self.cut = InfoMeans(), 0
        """Of the episodes of the latest `play`, as in a `Score`."""
        self.pool = self.enter_context(
            EnvPool(config, training=False, render=filmed, first=first, states=states)
        )
        self._simulators: set[Simulator] = set()
        self._config, self._spec, self._warnings = config, spec, set[str]()
        is_board = not (spec.is_record or config.pixels) and (
            math.prod(spec.input_shape) <= _MOST_IN_A_BOARD
        )
        is_heavy = spec.has_pictures and not is_board
        usual = _SUBPROCESSES if config.subprocesses else 16 if is_heavy else 100
        self._width = 1 if filmed else min(usual, most or config.instances or usual)

    def score(
        self,
        player: Player,
        episodes: int,
        rng: np.random.Generator,
        opponent: Opponent | None = None,
    ) -> Score:
        returns = [0.0] * episodes
        for _ in self.play(player, returns, rng, opponent):
            pass
        return Score(returns, self.info.means(), self.cut)

    def film(
        self,
        player: Player,
        episodes: int,
        rng: np.random.Generator,
        opponent: Opponent | None = None,
    ) -> Iterator[Array]:
        """In a `filmed` episode runner: a picture of each position, one episode after another."""
        for _ in self.play(player, [0.0] * episodes, rng, opponent):
            if self.pool.holds(0):
                yield self.pool.render(0)

    def play(
        self,
        player: Player,
        returns: list[float],
        rng: np.random.Generator,
        opponent: Opponent | None = None,
    ) -> Iterator[None]:
        """Put an episode's return in each entry of `returns`, pausing after every step.

        A game is played against the `opponent`, or a random one: each twice, changing sides.
        """
        for side in (player, opponent.planner if isinstance(opponent, AgentOpponent) else player):
            simulator = None if isinstance(side, Baseline) else side.simulator
            if simulator and simulator not in self._simulators:
                self._simulators.add(self.enter_context(simulator))
        self.info.clear()
        self.stalls.begin()
        self.cut, steps_before, told_at = 0, self.steps, time.monotonic()
        seeds, sides = [draw_seed(rng) for _ in returns], 1 + self._spec.is_game
        episodes = [_Episode(n % sides, seeds[n - n % sides]) for n in range(len(returns))]
        waiting, width = deque(episodes), min(self._width, len(returns))
        # A baseline may have luck or a memory, so that it repeats itself proves nothing.
        self._ends_stalls = not isinstance(player, Baseline)
        if isinstance(player, Baseline):
            width = min(width, player.most_at_once or width)
        views = Views(width, self._spec)
        players = Players(width, self._spec, player, opponent or RandomOpponent(), self.pool)
        playing: dict[int, _Episode] = {}  # by environment

        def try_again(index: int) -> None:
            (episode := playing.pop(index)).crash()
            if episode.crashes < _TRIES:
                waiting.appendleft(episode)

        while waiting or playing:
            free = sorted(set(range(width)) - playing.keys())[: len(waiting)]
            # Only subprocesses gain by starting together. Others pause after each.
            for group in [free] if free and self._config.subprocesses else [[i] for i in free]:
                playing |= {index: waiting.popleft() for index in group}
                for index, start in self.pool.reset({i: playing[i].seed for i in group}).items():
                    if start:
                        views.start(index, start.frame, start.legal)
                        players.begin(index, playing[index].side, start, playing[index].seed)
                    else:
                        try_again(index)
                yield
            if not playing:
                continue
            order = self.stalls.to_play({index: each.watch for index, each in playing.items()})
            recur = all(playing[index].watch.repeats for index in order)
            act = players.repeated_actions if recur else players.actions
            actions = act(np.array(order), views, rng)
            for row, index in enumerate(order):
                if (override := playing[index].watch.override) is not None:
                    actions[row] = override
            transitions = self.pool.step(order, actions)
            for index, action, step in zip(order, actions, transitions, strict=True):
                if not step:
                    try_again(index)
                elif self._count(playing[index], action, step, players.settle(index, step)):
                    (episode := playing.pop(index)).watch = Watch()  # frees all that it has seen
                    if not episode.steps:
                        waiting.appendleft(episode)
                else:
                    views.push(index, step.observation.frame, step.observation.legal)
            self.steps += len(order)
            if time.monotonic() - told_at >= _PROGRESS_SECONDS:
                told_at, over = time.monotonic(), len(episodes) - len(waiting) - len(playing)
                self._tell(
                    f"Evaluating: {over} of {len(episodes)} episodes are over, after "
                    f"{self.steps - steps_before:,} steps."
                )
            yield
        returns[:] = self._returns(episodes)

    def _count(self, episode: _Episode, action: Any, step: Transition, reward: float) -> bool:
        """Add a step to its episode. Returns whether that is over, or must start again."""
        episode.steps, episode.earned = episode.steps + 1, episode.earned + reward
        if self._ends_stalls and (
            ending := self.stalls.follow(episode.watch, action, step, reward)
        ):
            if ending.is_void:
                episode.restart()
                return True
            episode.earned += ending.reward
            self.info.add(ending.info)
            self.cut, self.stalled = self.cut + 1, self.stalled + 1
            self._warn_once(
                f"An evaluation episode of {self._config.id} came to repeat itself. Such a one is "
                "ended early, with the return that it would have had at its limit."
            )
            return True
        if self.stalls.serve is not None:
            self._warn_once(
                f"The agent waits for ever in {self._config.id}, so evaluation serves for it with "
                f"action {self.stalls.serve}. The score counts on that, and `act` does not serve."
            )
        if step.game_over:
            self.info.add(step.info)
        if step.hit_default_limit:
            self.cut += 1
            self._warn_once(
                f"An evaluation episode of {self._config.id} was cut at {DEFAULT_EVAL_STEPS:,} "
                "decisions, and counts with its return until then. The environment has no time "
                "limit of its own: choose one with env.eval_max_episode_steps."
            )
        return step.game_over

    def _returns(self, episodes: list[_Episode]) -> list[float]:
        finished = [episode.earned for episode in episodes if episode.crashes < _TRIES]
        if len(finished) < len(episodes):
            self.cut += len(episodes) - len(finished)
            self._warn_once(
                f"{self._config.id} crashed in all {_TRIES} tries at an evaluation episode, which "
                "counts as truncated where its longest try ended. The score is less certain."
            )
        for episode in episodes:
            if episode.crashes == _TRIES:
                _, earned = episode.longest_try
                # Where steps cost, to stop early must not pass for doing well.
                episode.earned = earned if earned > 0 else min([earned, *finished])
        return [episode.earned for episode in episodes]

    def _warn_once(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            log.warning(message)
