"""Scores on fresh episodes: those of `mullzero eval`, on which a sweep scores its runs too."""

import logging
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic
from typing import Any, Literal

import numpy as np

from mullzero.agent.baselines import Baseline, load_baseline
from mullzero.agent.evaluation import EpisodeRunner, Score
from mullzero.agent.matches import Rating, Tally
from mullzero.agent.opponents import Opponent, is_random, load_opponent, needs_states
from mullzero.agent.searcher import load_planner, simulations_of
from mullzero.agent.stalls import Stalls
from mullzero.base.seeds import generator
from mullzero.config.trust import allowing
from mullzero.data.records import Array
from mullzero.data.versions import update_of
from mullzero.envs import human_normalized
from mullzero.errors import UsageError
from mullzero.planner import Planner
from mullzero.runs.stored_agent import StoredAgent

log = logging.getLogger(__name__)

Report = dict[str, Any]
"""As `mullzero eval --json` prints it."""


def evaluate(
    path: str | Path,
    *,
    episodes: int = 10,
    seed: int = 0,
    simulations: int | Iterable[int] | None = None,
    opponent: str | Path | None = None,
    baseline: str | Callable[..., Any] | None = None,
    weights: Literal["best", "latest"] = "best",
    device: str = "auto",
    allow: str | Iterable[str] = (),
) -> Report:
    """Score an agent on fresh episodes. Returns what `mullzero eval --json` prints.

    path, weights, device, allow: as for `load_agent`.
    simulations: for each decision. Several counts each play the same episodes.
    opponent: in a game: `random`, `mcts:N` or another agent. By default, the run's.
    baseline: what plays the same episodes in the agent's place: `random`, `module:function`, or
        a function from an observation to an action.
    """
    for name, number, least in (("episodes", episodes, 1), ("seed", seed, 0)):
        if not isinstance(number, int | np.integer) or number < least:
            raise UsageError(f"{name}={number!r} is no whole number of {least} or more.")
    with allowing(allow):
        stored = StoredAgent.find(path, weights)
        return Scorer(stored, episodes, seed, opponent, device).report(simulations, baseline)


def score_run(run_dir: Path, episodes: int) -> dict[str, float]:
    """The mean returns of the `best` and the `latest` weights."""
    agents = {slot: StoredAgent.find(run_dir, slot) for slot in ("best", "latest")}
    players = {slot: (each.version, each.policy_alone) for slot, each in agents.items()}
    scores = {
        player: Scorer(stored, episodes, device=stored.config.evaluator.device).score(None).mean
        for player, stored in dict(zip(players.values(), agents.values(), strict=True)).items()
    }
    return {slot: scores[player] for slot, player in players.items()}


@dataclass
class Scorer:
    """Plays the same episodes at every call: their seeds, openings and the opponent's chance."""

    stored: StoredAgent
    episodes: int
    seed: int = 0
    opponent: str | Path | None = None
    device: str = "auto"
    tell: Callable[[str], None] = log.info
    episode_steps: float = field(default=0, init=False)
    """The mean length of those that it played last."""
    _stalls: Stalls | None = field(default=None, init=False)

    def report(
        self,
        simulations: int | Iterable[int] | None,
        baseline: str | Callable[..., Any] | None = None,
    ) -> Report:
        """With several counts, the outer level is of the largest."""
        stored = self.stored
        asked = simulations if isinstance(simulations, Iterable) else [simulations]
        if not (counts := sorted({simulations_of(stored, each) for each in asked})):
            raise UsageError("simulations is empty. Give one count or more, as in [0, 16, 100].")
        # The baseline goes first, since it is the likelier to fail.
        other = (
            None if baseline is None else load_baseline(baseline, stored.config.env, stored.spec)
        )
        to_beat = other and self.score(other)
        scores: dict[int, Score] = {}
        by_simulations: dict[str, Report] = {}
        for count in counts:
            start = monotonic()
            score = self.score(count)
            by_simulations[str(count)] = self._described(score) | {
                "differences": {str(n): _difference(score, fewer) for n, fewer in scores.items()},
                "seconds": monotonic() - start,
            }
            scores[count] = score
        report = self._described(score) | {
            "simulations": count,
            "policy_alone": simulations is None and not count,
            "updates": update_of(stored.version),
        }
        if other and to_beat:
            gain = {"difference": _difference(score, to_beat)}
            report["baseline"] = {"name": other.name} | self._described(to_beat) | gain
            for count, each in scores.items():
                by_simulations[str(count)]["differences"]["baseline"] = _difference(each, to_beat)
        return report | ({"by_simulations": by_simulations} if len(counts) > 1 else {})

    def score(self, player: int | Baseline | None) -> Score:
        """The agent's with so many simulations, or a baseline's."""
        stored = self.stored
        with self._playing() as (runner, opponent):
            if not self._stalls:
                stored.check_spec(runner.pool.describe())
            own = player if isinstance(player, Baseline) else self._planner(player)
            score = runner.score(own, self.episodes, self._rng(), opponent)
        self.episode_steps, self._stalls = runner.steps / self.episodes, runner.stalls
        return score

    def film(self, simulations: int | None) -> Generator[Array, None, None]:
        """A picture of each position. Close it after use."""
        with self._playing(filmed=True) as (runner, opponent):
            runner.stalls = self._stalls or runner.stalls
            yield from runner.film(self._planner(simulations), self.episodes, self._rng(), opponent)

    @property
    def _opponent_name(self) -> str:
        return str(self.opponent or self.stored.config.evaluator.opponent)

    def _planner(self, simulations: int | None) -> Planner:
        return load_planner(self.stored, simulations, self.device, self.stored.config.env)

    def _rng(self) -> np.random.Generator:
        """No part of training draws from this stream."""
        return generator(self.seed, "eval")

    @contextmanager
    def _playing(self, *, filmed: bool = False) -> Iterator[tuple[EpisodeRunner, Opponent]]:
        """Both are new each time, so that no score depends on those before it."""
        config, spec = self.stored.config, self.stored.spec
        opponent = load_opponent(self._opponent_name, config.env, spec)
        states = needs_states(config, opponent)
        runner = EpisodeRunner(config.env, spec, states=states, filmed=filmed, tell=self.tell)
        with runner:
            yield runner, opponent

    def _described(self, score: Score) -> Report:
        report = {
            "mean_return": score.mean,
            "confidence_interval": score.interval,
            "human_normalized": human_normalized(self.stored.config.env, score.mean),
            "returns": score.returns,
            "cut_episodes": score.cut,
            "info": score.info,
        }
        return report | ({"match": self._match(score)} if self.stored.spec.is_game else {})

    def _match(self, score: Score) -> Report:
        tally, name = Tally.of(score.returns), self._opponent_name
        rating = Rating(0, 0).after(tally).scalars("rating")
        pairs = None if is_random(name) else Tally.of_pairs(score.returns)._asdict()
        return {
            "opponent": name,
            **tally._asdict(),
            "points": tally.points,
            **rating,
            "pairs": pairs,
        }


def _difference(score: Score, other: Score) -> Report:
    gains = Score(np.subtract(score.returns, other.returns).tolist())
    return {"mean": gains.mean, "confidence_interval": gains.interval}
