"""Judges versions of the weights, and scores the best at the end."""

import logging
import math
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field, replace
from typing import TypeVar

from mullzero.agent.baselines import load_baseline
from mullzero.agent.evaluation import EpisodeRunner, Score
from mullzero.agent.matches import Rating, Tally
from mullzero.agent.opponents import (
    AgentOpponent,
    Opponent,
    RandomOpponent,
    load_opponent,
    needs_states,
)
from mullzero.base.seeds import generator
from mullzero.config import Config
from mullzero.config.pacing import make_pace
from mullzero.data.versions import update_of
from mullzero.data.weights import Published
from mullzero.envs.instance import Instance
from mullzero.errors import UsageError
from mullzero.planner.service_planner import ServicePlanner
from mullzero.spec import EnvSpec

log = logging.getLogger(__name__)

T = TypeVar("T")

_STANDARD_ERRORS = 2.0
"""By how much a confirmation must clear the target, and a challenger may miss the bar."""

_CHOICE_UPDATES = 500
"""After so many, an evaluation plays both with the search and without, whatever it scores."""

_SCORING_SHARE = 0.1
"""Of the budget's steps: what the final score may spend on more episodes than an evaluation's."""


@dataclass(frozen=True, kw_only=True)
class Validation:
    weights: Published
    """As they are to play: with the search, or by their policy alone."""
    score: Score
    choice: Mapping[str, float] = field(default_factory=dict)
    """The scalars of that choice, and the baseline's return."""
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
    """The best weights so far."""

    weights: Published
    matches: Mapping[str, float]
    """In a game: the run's latest, which hold their rating."""
    score: float | None = None
    """None if it has to be taken anew, as the environment's code has changed."""


@dataclass(frozen=True)
class Evaluation:
    """What the parameter server is to be told."""

    validation: Validation
    best: Validation | None
    """Whose weights and score to publish as the best first, if those change."""
    fresh: Score
    """Of the best weights, if the run ends. Otherwise it has no returns."""


class Evaluator:
    """Evaluations share their seeds, so that scores compare. All other episodes are fresh.

    Its methods yield after each step, so that the caller can give up, and then return the result.
    """

    def __init__(self, config: Config, spec: EnvSpec, shared: Instance | None = None) -> None:
        """`shared` is the run's one instance, if it may have no other."""
        self._config, self._episodes, self._cut = config, 0, 0
        self.last_update = make_pace(config.budget, config.pace).total_updates
        self._planner = ServicePlanner(config, spec, config.evaluator)
        self._opponent = load_opponent(config.evaluator.opponent, config.env, spec, training=True)
        states = needs_states(config, self._opponent)
        self._runner = EpisodeRunner(
            config.env, spec, states=states, most=config.evaluator_instances, first=shared
        )
        self._champion = ServicePlanner(config, spec, config.evaluator) if spec.is_game else None
        # True rules cannot mislead the search. The choice would cost a match, or go by luck.
        self._chooses = not (config.search.uses_rules and (spec.is_game or spec.has_chance))
        self._bars: dict[int, float] = {}  # by the champion's version
        self._told: dict[str, int] = {}
        self._spec, self._baseline_steps = spec, 0
        self._baseline: dict[str, float] | None = None  # its scalars, once it has played
        self._is_confirmed, self._policy_alone, self._chosen_at = False, False, -_CHOICE_UPDATES

    def evaluate(
        self, weights: Published, champion: Champion | None
    ) -> Generator[None, None, Evaluation]:
        best = None
        if champion and champion.score is None:
            best = yield from self.validate(champion.weights, may_reach_target=False)
            champion = Champion(best.weights, best.matches, best.score.mean)
        validation = yield from self.validate(weights, champion)
        if not champion or validation.beats(champion.score):
            best, champion = validation, Champion(validation.weights, validation.matches)
        fresh = (yield from self.score(champion.weights)) if validation.ends_run else Score([])
        return Evaluation(validation, best, fresh)

    def validate(
        self, weights: Published, champion: Champion | None = None, *, may_reach_target: bool = True
    ) -> Generator[None, None, Validation]:
        config, target = self._config.evaluator, self._config.budget.target_return
        worth_choosing = self._least_worth_choosing(update_of(weights.version), champion)
        choosing = self._choose(weights, config.episodes, "evaluation", 0, worth_choosing)
        (weights, score, choice), reached = (yield from choosing), False
        if may_reach_target and target is not None and score.mean >= target:
            episodes = config.confirm_episodes
            score = yield from self._play(weights, episodes, "confirmation", weights.version)
            reached = score.mean - _STANDARD_ERRORS * score.standard_error >= target
        choice |= yield from self._baseline_scalars()
        ends_run = reached or update_of(weights.version) >= self.last_update
        validation = Validation(
            weights=weights, score=score, choice=choice, target_reached=reached, ends_run=ends_run
        )
        self._is_confirmed = reached
        if self._champion:
            return (yield from self._challenge(champion, validation))
        return validation

    def score(self, best: Published) -> Generator[None, None, Score]:
        """After `validate`. The episodes that chose these weights would flatter them.

        Where more episodes are affordable, as many first settle whether the search is to be used.
        """
        config = self._config.evaluator
        length = max(1, (self._runner.steps - self._baseline_steps) / self._episodes)
        affordable = int(_SCORING_SHARE * self._config.budget.env_steps / length)
        episodes = max(config.episodes, min(affordable, config.confirm_episodes))
        if episodes > config.episodes and self._chooses and not self._is_confirmed:
            best, *_ = yield from self._choose(best, episodes, "choice", best.version)
        return (yield from self._play(best, episodes, "score", best.version))

    def _baseline_scalars(self) -> Generator[None, None, dict[str, float]]:
        """It is only a line in the plots, so the run goes on if it fails."""
        config, steps = self._config, self._runner.steps
        if self._baseline is None and config.evaluator.baseline:
            returns = self._blank_returns(config.evaluator.episodes)
            rng = generator(config.seed, "evaluation", 0)
            try:
                baseline = load_baseline(config.evaluator.baseline, config.env, self._spec)
                yield from self._runner.play(baseline, returns, rng, self._opponent)
                self._baseline = {"baseline_return": Score(returns).mean}
            except UsageError as error:
                self._baseline = {}
                log.warning(f"The run goes on without evaluator.baseline. {error}")
            finally:
                self._baseline_steps += self._runner.steps - steps
        return self._baseline or {}

    def _least_worth_choosing(self, update: int, champion: Champion | None) -> float:
        """Frequent evaluations try the other way to play only for weights that may be kept."""
        is_due = update >= min(self._chosen_at + _CHOICE_UPDATES, self.last_update)
        if is_due or self._champion or not champion or champion.score is None:
            return -math.inf
        target = self._config.budget.target_return
        return min(champion.score, math.inf if target is None else target)

    def _choose(
        self, weights: Published, episodes: int, purpose: str, number: int, least: float = -math.inf
    ) -> Generator[None, None, tuple[Published, Score, dict[str, float]]]:
        """The weights as they play better, with the search or without, and their score so.

        A model that errs can lead the search astray. In a game the two also play each other, since
        both may beat a weak opponent every time. The last choice stands if it scores below `least`.
        """
        ways = searching, alone = [replace(weights, policy_alone=each) for each in (False, True)]
        usual, other = ways[self._policy_alone], ways[not self._policy_alone]
        first = yield from self._play(usual, episodes, purpose, number)
        if first.mean < least:
            return usual, first, {"policy_alone": float(usual.policy_alone)}
        second = yield from self._play(other, episodes, purpose, number)
        searched, unsearched = (second, first) if self._policy_alone else (first, second)
        gain = unsearched.mean - searched.mean
        if not self._chooses:
            gain = 0
        elif self._champion:
            gain = Tally.of(unsearched.returns).points - Tally.of(searched.returns).points
            gain += (yield from self._match(alone, searching, "choice")).points - 0.5
        choice = {"search_return": searched.mean, "policy_return": unsearched.mean}
        weights, score = (alone, unsearched) if gain > 0 else (searching, searched)
        self._policy_alone, self._chosen_at = weights.policy_alone, update_of(weights.version)
        return weights, score, choice | {"policy_alone": float(weights.policy_alone)}

    def _challenge(
        self, champion: Champion | None, validation: Validation
    ) -> Generator[None, None, Validation]:
        """The first weights are rated against the opponent, and all later ones against the best."""
        weights, returns = validation.weights, validation.score.returns
        tally, bar, wins = Tally.of(returns), 0.0, True
        matches, rating = tally.scalars("eval"), Rating(0, 0).after(tally)
        if not isinstance(self._opponent, RandomOpponent):  # who needs no openings
            matches |= Tally.of_pairs(returns).scalars("eval_pair")
        if champion:
            title = yield from self._match(weights, champion.weights, "title")
            # To draw with the best is not enough: so do weights that have forgotten how to win.
            bar = (yield from self._bar(champion.weights)) - max(0, title.points - 0.5)
            falls_short = tally.points + _STANDARD_ERRORS * tally.standard_error < bar
            wins = (title.points >= 0.5 and not falls_short) or validation.target_reached
            if wins:  # Luck that wins a title would add up over the titles.
                title = yield from self._match(weights, champion.weights, "rating")
            best = Rating.read(champion.matches, "best_rating")
            matches |= title.scalars("champion") | best.scalars("best_rating")
            rating = min(rating, best.after(title)) if falls_short else best.after(title)
        if wins:
            self._bars = {weights.version: max(bar, tally.points)}
        matches |= rating.scalars("rating") | (rating.scalars("best_rating") if wins else {})
        return replace(validation, matches=matches, holds_title=wins)

    def _bar(self, champion: Published) -> Generator[None, None, float]:
        """The points against the opponent that a challenger must match.

        It passes from champion to champion, or small losses would add up. A new evaluator measures
        it, as the opponent may have changed.
        """
        if champion.version not in self._bars:
            games = self._config.evaluator.episodes
            score = yield from self._play(champion, games, "evaluation", 0)
            self._bars = {champion.version: Tally.of(score.returns).points}
        return self._bars[champion.version]

    def _match(
        self, weights: Published, against: Published, purpose: str
    ) -> Generator[None, None, Tally]:
        assert self._champion
        self._champion.use(against)
        games, opponent = self._config.evaluator.episodes, AgentOpponent(self._champion)
        score = yield from self._play(weights, games, purpose, weights.version, opponent)
        return Tally.of(score.returns)

    def _play(
        self,
        weights: Published,
        episodes: int,
        purpose: str,
        number: int,
        opponent: Opponent | None = None,
    ) -> Generator[None, None, Score]:
        self._planner.use(weights)
        returns, rng = self._blank_returns(episodes), generator(self._config.seed, purpose, number)
        yield from self._runner.play(self._planner, returns, rng, opponent or self._opponent)
        self._episodes += len(returns)
        self._cut += self._runner.cut
        return Score(returns, self._runner.info.means(), self._runner.cut, weights.policy_alone)

    def _blank_returns(self, episodes: int) -> list[float]:
        """In a game, as many with each side."""
        return [0.0] * (episodes + episodes % 2 * self._spec.is_game)

    def metrics(self) -> dict[str, float]:
        """What its counters have gained since the last call."""
        totals = {
            "eval_steps_total": self._runner.steps,
            "stalled_episodes_total": self._runner.stalled,
            "cut_episodes_total": self._cut,
        }
        told, self._told = self._told, totals
        return {
            "env_crashes_total": self._runner.pool.new_crashes(),
            "replaced_readings_total": self._runner.pool.new_replacements(),
            **{name: total - told.get(name, 0) for name, total in totals.items()},
        }

    def close(self) -> None:
        self._runner.close()


def advance(playing: Generator[None, None, T], pause: Callable[[], bool]) -> T | None:
    """The result of one of the evaluator's methods, or None if `pause` comes true first."""
    try:
        while not pause():
            next(playing)
    except StopIteration as end:
        result: T = end.value
        return result
    return None
