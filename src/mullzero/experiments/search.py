"""A search for settings, by Optuna. Its study is rebuilt from the results file, its only store."""

import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from mullzero.base.importing import needs_extra
from mullzero.base.numbers import figure
from mullzero.config.loading import Keys, flatten, override_keys
from mullzero.errors import UsageError
from mullzero.experiments.gathering import read_curve
from mullzero.experiments.plan import OUTLETS, Grid, Plan, Planned, digest, settings
from mullzero.experiments.ranges import Range
from mullzero.experiments.results import Entry, Point, Trial
from mullzero.experiments.run_queue import RunQueue
from mullzero.runs.record import as_text

with needs_extra("optuna", "A search"):
    import optuna
    from optuna.distributions import (
        BaseDistribution,
        CategoricalDistribution,
        FloatDistribution,
        IntDistribution,
    )
    from optuna.trial import TrialState

_RANDOM_TRIALS = 5
_TRIALS_BEFORE_PRUNING = 3
_STAGES = 10
"""Curves are compared at each tenth of the budget."""
_FIRST_PRUNED_STAGE = 3


@dataclass
class _Attempt:
    """A trial: a run for each source and seed. The first one's curve decides on pruning."""

    trial: optuna.Trial
    point: Keys
    names: list[str] = field(default_factory=list)
    stage: int = 0
    is_hopeless: bool = False
    is_told: bool = False


class Search(RunQueue):
    """It maximises the mean score of a trial's runs. The first trial is the config as given."""

    def __init__(
        self,
        plan: Plan,
        ranges: Mapping[str, Range],
        choices: Grid,
        trials: int,
        out: Path,
        episodes: int,
    ) -> None:
        if both := ranges.keys() & choices.keys():
            raise UsageError(f"{min(both)} has both a range and a grid. Remove one.")
        if not (keys := [*ranges, *choices]):
            raise UsageError("A search needs something to vary. Add --range key=LOW:HIGH.")
        if unfit := {*keys} - (settings(dict.fromkeys(keys)).keys() - {"env.id"}):
            raise UsageError(
                f"{min(unfit)} is no setting to search. Give --seeds, or more sources."
            )
        given = plan.at({})
        super().__init__([], out, episodes)
        self.total, self._trials = trials * len(given), trials
        self._plan, self._choices, self._given = plan, choices, given
        config = flatten(given[0].entry.config)
        self._space: dict[str, BaseDistribution] = {
            **{key: CategoricalDistribution(range(len(some))) for key, some in choices.items()},
            **{key: self._distribution(key, *span) for key, span in ranges.items()},
        }
        self._start = {
            key: config[key]
            for key, (low, high, _) in ranges.items()
            if isinstance(config.get(key), int | float) and low <= config[key] <= high
        } | {key: config[key] for key, some in choices.items() if config.get(key, ...) in some}
        ends = [{key: end} for key, span in ranges.items() for end in span[:2]]
        ends += [{key: value} for key, values in choices.items() for value in values]
        self._ends = [run.entry for point in ends for run in plan.at(point)]
        sources = [  # Where a file has its runs sent makes no new search.
            ({k: v for k, v in source.keys.items() if k not in OUTLETS}, source.simulator_steps)
            for source in plan.sources
        ]
        asked = settings(plan.overrides)
        self._name = digest(
            [sources, asked, plan.overrides.get("seed"), plan.seeds, ranges, choices]
        )
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        pruner = optuna.pruners.MedianPruner(_TRIALS_BEFORE_PRUNING, _FIRST_PRUNED_STAGE)
        self._study = optuna.create_study(direction="maximize", pruner=pruner)
        self._attempts: dict[int, _Attempt] = {}

    def samples(self) -> Iterable[Entry]:
        """Each end of each range, and each choice."""
        return self._ends

    def open(self, commit: str | None) -> None:
        super().open(commit)
        points = {
            entry.trial.number: {key: self._taken(entry, key) for key in self._space}
            for entry in self.results.read()
            if entry.trial and entry.trial.search == self._name
        }
        for number, point in sorted(points.items()):
            self._begin(number, point)
        self._trials = max(self._trials, len(points))
        self.total = self._trials * len(self._given)

    def take(self) -> Planned | None:
        while not self._queue and len(self._attempts) < self._trials:
            number = max(self._attempts, default=0) + 1
            self._begin(number, self._start if number == 1 else {})
        return super().take()

    def note(self, entry: Entry) -> None:
        super().note(entry)
        self._settle(self._attempt(entry.name))

    def evaluated(self, name: str) -> None:
        if name == (attempt := self._attempt(name)).names[0] and not attempt.is_told:
            is_news = self._report(attempt, read_curve(self.folder(name)))
            if is_news and attempt.stage < _STAGES and attempt.trial.should_prune():
                attempt.is_hopeless = True

    def wants(self, name: str) -> bool:
        return not self._attempt(name).is_hopeless

    def waiting_steps(self) -> int:
        unasked = self._trials - len(self._attempts)
        return super().waiting_steps() + unasked * sum(run.entry.budget for run in self._given)

    def is_over(self, entry: Entry) -> bool:
        """A setting that failed is an answer."""
        return entry.status in ("failed", "pruned") or super().is_over(entry)

    def conclusion(self) -> str:
        scores = {
            n: s for n, each in self._attempts.items() if (s := self._score(each)) is not None
        }
        if not scores:
            return "No trial was completed."
        best = max(scores, key=lambda number: scores[number])
        point = self._attempts[best].point
        words = shlex.join(f"{key}={as_text(value)}" for key, value in point.items())
        return (
            f"Trial {best} is the best, with {figure(scores[best])}: {words}\n"
            "Being the best of many flatters it. Confirm it with a sweep of other seeds."
        )

    def _taken(self, entry: Entry, key: str) -> Any:
        """The key's value in a stored trial. A choice that is a mapping is stored as its keys."""
        if key in entry.overrides:
            return entry.overrides[key]

        def inside(keys: Keys) -> Keys:
            return {
                k: v for k, v in keys.items() if k.startswith(f"{key}.") and k not in self._space
            }

        return next(
            choice
            for choice in self._choices[key]
            if inside(flatten(override_keys(self._plan.overrides | {key: choice})))
            == inside(entry.overrides)
        )

    def _distribution(self, key: str, low: float, high: float, log: bool) -> BaseDistribution:
        """Whole numbers if the key takes only those, or if it is the user's own and they are."""
        taken = (self._plan.at({key: end})[0].entry.config for end in (low, high))
        if all(isinstance(flatten(config).get(key), int) for config in taken):
            return IntDistribution(int(low), int(high), log)
        return FloatDistribution(low, high, log)

    def _begin(self, number: int, fixed: Keys) -> None:
        if fixed:
            self._study.enqueue_trial({k: self._as_param(k, v) for k, v in fixed.items()})
        # Seeded by the trial, or a resumed search would draw its first values again.
        self._study.sampler = optuna.samplers.TPESampler(
            n_startup_trials=_RANDOM_TRIALS, seed=number
        )
        trial = self._study.ask(self._space)
        point = {key: self._as_value(key, trial.params[key]) for key in self._space} | fixed
        self._attempts[number] = attempt = _Attempt(trial, point)
        label = Trial(search=self._name, number=number)
        try:
            runs = self._named(self._plan.at(point, label))
        except UsageError as error:  # values that are each allowed, but not together
            self._refuse(attempt, label, str(error))
        else:
            attempt.names = [run.entry.name for run in runs]
            self._add(runs)
        self._settle(attempt)

    def _refuse(self, attempt: _Attempt, label: Trial, cause: str) -> None:
        for run in self._given:
            entry = run.entry.but(
                name=f"{run.entry.name}-{label.search}-trial{label.number}",
                status="failed",
                cause=cause,
                overrides=run.entry.overrides | attempt.point,
                trial=label,
            )
            attempt.names.append(entry.name)
            super().note(entry)

    def _settle(self, attempt: _Attempt) -> None:
        """Tell the study of a trial that is over."""
        entries = [self.entries[name] for name in attempt.names]
        is_lost = any(entry.status in ("failed", "pruned") for entry in entries)
        if attempt.is_told or not (is_lost or all(entry.is_finished for entry in entries)):
            return
        attempt.is_told, attempt.is_hopeless = True, is_lost
        self._report(attempt, entries[0].curve, to_the_end=entries[0].is_finished)
        if not is_lost:
            self._study.tell(attempt.trial, self._score(attempt))
            return
        self._study.tell(attempt.trial, state=TrialState.PRUNED)  # It would not learn from FAIL.
        for run in [run for run in self._queue if run.entry.name in attempt.names]:
            self._queue.remove(run)
            super().note(run.entry if run.entry.is_finished else run.entry.but(status="pruned"))

    def _report(self, attempt: _Attempt, curve: list[Point], *, to_the_end: bool = False) -> bool:
        """Whether the curve has passed another stage. One that ended early keeps its last value."""
        if not curve:
            return False
        steps, *_, returns = np.array(curve).T
        budget, before = max(1, self.entries[attempt.names[0]].budget), attempt.stage
        reached = _STAGES if to_the_end else min(_STAGES, int(_STAGES * steps[-1] / budget))
        for stage in range(before + 1, reached + 1):
            attempt.trial.report(float(np.interp(stage * budget / _STAGES, steps, returns)), stage)
            attempt.stage = stage
        return attempt.stage > before

    def _score(self, attempt: _Attempt) -> float | None:
        entries = [self.entries[name] for name in attempt.names]
        is_whole = all(entry.is_finished for entry in entries)
        return fmean(entry.scores["best"] for entry in entries) if is_whole else None

    def _attempt(self, name: str) -> _Attempt:
        trial = self.entries[name].trial
        assert trial
        return self._attempts[trial.number]

    def _as_param(self, key: str, value: Any) -> Any:
        """Optuna is given a choice's number, since a choice may be a list."""
        return self._choices[key].index(value) if key in self._choices else value

    def _as_value(self, key: str, param: Any) -> Any:
        if key in self._choices:
            return self._choices[key][param]
        space = self._space[key]
        if isinstance(space, FloatDistribution):  # short enough to type
            return min(max(float(f"{param:.4g}"), space.low), space.high)
        return param
