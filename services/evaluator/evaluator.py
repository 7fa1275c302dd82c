"""Judges versions of the weights, and scores the best at the end."""

from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

from mullzero.agent.evaluation import Arena, Score
from mullzero.agent.matches import Rating, Tally
from mullzero.agent.rivals import AgentRival, Rival, load_rival
from mullzero.base.seeds import generator
from mullzero.config import Config
from mullzero.config.pacing import make_pace
from mullzero.data.versions import update_of
from mullzero.data.weights import Published
from mullzero.envs.instance import Instance
from mullzero.planner.player import Player
from mullzero.spec import EnvSpec

T = TypeVar("T")

_STANDARD_ERRORS = 2.0
"""By how much a confirmation must clear the target. Many are tried, and some are lucky."""

_SCORING_SHARE = 0.1
"""Of the budget's steps: what the final score may spend on more episodes than an evaluation's."""


@dataclass(frozen=True, kw_only=True)
class Judgement:
    weights: Published
    score: Score
    choice: Mapping[str, float] = field(default_factory=dict)
    target_reached: bool
    ends_run: bool
    matches: Mapping[str, float] = field(default_factory=dict)
    """In a game, the scalars of its matches."""
    holds_title: bool | None = None
    """In a game, whether it has held its own against the best weights so far."""

    def beats(self, best_return: float | None) -> bool:
        """Among equals the newer weights win, having seen more."""
        if self.holds_title is not None:
            return self.holds_title
        return self.target_reached or best_return is None or self.score.mean >= best_return


@dataclass(frozen=True)
class Champion:
    """A game's best weights so far."""

    weights: Published
    matches: Mapping[str, float]
    """The run's latest, which hold their rating."""


class Evaluator:
    """Evaluations share their seeds, so that scores compare. All other episodes are fresh.

    Its methods yield after each step, so that the caller can give up, and then return the result.
    """

    def __init__(self, config: Config, spec: EnvSpec, shared: Instance | None = None) -> None:
        """`shared` is the run's one instance, if it may have no other."""
        self._config, self._episodes, self._cut = config, 0, 0
        self.last_update = make_pace(config.budget, config.pace).total_updates
        self._player = Player(config, spec, config.evaluator)
        self._arena = Arena(config.env, spec, most=config.evaluator_instances, first=shared)
        self._opponent = load_rival(config.evaluator.opponent, config.env, spec)
        self._champion = Player(config, spec, config.evaluator) if spec.is_game else None

    def judge(
        self, weights: Published, champion: Champion | None = None
    ) -> Generator[None, None, Judgement]:
        config, target = self._config.evaluator, self._config.budget.target_return
        score, reached = (yield from self._play(weights, config.episodes, "evaluation", 0)), False
        if target is not None and score.mean >= target:
            episodes = config.confirm_episodes
            score = yield from self._play(weights, episodes, "confirmation", weights.version)
            reached = score.mean - _STANDARD_ERRORS * score.standard_error >= target
        ends_run = reached or update_of(weights.version) >= self.last_update
        judgement = Judgement(
            weights=weights, score=score, target_reached=reached, ends_run=ends_run
        )
        if self._champion:
            return (yield from self._challenge(weights, champion, judgement))
        return judgement

    def score(self, best: Published) -> Generator[None, None, Score]:
        """After `judge`. The episodes that chose these weights would flatter them."""
        config, length = self._config, max(1, self._arena.steps / self._episodes)
        affordable = int(_SCORING_SHARE * config.budget.env_steps / length)
        episodes = max(
            config.evaluator.episodes, min(affordable, config.evaluator.confirm_episodes)
        )
        return self._play(best, episodes, "score", best.version)

    def _challenge(
        self, weights: Published, champion: Champion | None, judgement: Judgement
    ) -> Generator[None, None, Judgement]:
        """The first weights are rated against the opponent, and all later ones against the best."""
        tally = Tally.of(judgement.score.returns)
        matches, rating, wins = tally.scalars("eval"), Rating(0, 0).after(tally), True
        if champion and self._champion:
            self._champion.use(champion.weights)
            rival, games = AgentRival(self._champion), self._config.evaluator.episodes
            match = partial(self._play, weights, games, number=weights.version, rival=rival)
            tally = Tally.of((yield from match(purpose="title")).returns)
            wins = tally.points >= 0.5 or judgement.target_reached
            if wins:  # Luck that wins a title would add up over the titles.
                tally = Tally.of((yield from match(purpose="rating")).returns)
            best = Rating.read(champion.matches, "best_rating")
            matches |= tally.scalars("champion") | best.scalars("best_rating")
            rating = best.after(tally)
        matches |= rating.scalars("rating") | (rating.scalars("best_rating") if wins else {})
        return replace(judgement, matches=matches, holds_title=wins)

    def _play(
        self,
        weights: Published,
        episodes: int,
        purpose: str,
        number: int,
        rival: Rival | None = None,
    ) -> Generator[None, None, Score]:
        self._player.use(weights)
        episodes += episodes % 2 if self._champion else 0  # as many with each side
        returns, rng = [0.0] * episodes, generator(self._config.seed, purpose, number)
        yield from self._arena.play(self._player, returns, rng, rival or self._opponent)
        self._episodes += episodes
        self._cut += self._arena.cut
        return Score(returns, self._arena.info.means(), self._arena.cut)

    def figures(self) -> dict[str, float]:
        """What its counters have gained since the last call."""
        cut, self._cut = self._cut, 0
        return {
            "env_crashes_total": self._arena.fleet.new_crashes(),
            "replaced_readings_total": self._arena.fleet.new_replacements(),
            "cut_episodes_total": cut,
        }

    def close(self) -> None:
        self._arena.close()


def advance(playing: Generator[None, None, T], pause: Callable[[], bool]) -> T | None:
    """The result of one of the evaluator's methods, or None if `pause` comes true first."""
    try:
        while not pause():
            next(playing)
    except StopIteration as end:
        result: T = end.value
        return result
    return None
