"""The numbers of a report: each run, each task's mean, and aggregates over tasks."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from mullzero.config.env import atari_game
from mullzero.envs.families.scores import ATARI_100K
from mullzero.experiments.gathering import Found
from mullzero.experiments.labels import by_setting
from mullzero.experiments.results import Entry
from mullzero.experiments.statistics import (
    Estimate,
    interquartile_mean,
    mean_of_means,
    mean_over_seeds,
    over_tasks,
)
from mullzero.experiments.suites import SUITES, find_task

_STATISTICS = {"IQM": interquartile_mean, "mean": mean_of_means}


@dataclass(frozen=True, kw_only=True)
class Row:
    """One task's runs under one setting, or an aggregate of several such rows."""

    task: str
    setting: str
    suite: str | None  # if it has published scores
    statistic: str
    score: float | None
    interval: tuple[float, float] | None
    published: float | None
    runs: int
    scores: list[float]
    unscored: dict[str, int]  # the other runs, by status
    env_steps: float | None = None  # the mean over the runs with a score, as are the next two
    simulator_steps: float | None = None
    wall_seconds: float | None = None


class Report:
    def __init__(self, runs: Sequence[Found], weights: str = "best") -> None:
        self.runs, self.weights = runs, weights
        rows = [
            self._task_row(label, [run for run in some if run.entry.env == env])
            for label, some in by_setting(runs).items()
            for env in dict.fromkeys(run.entry.env for run in some)
        ]
        self.tasks = sorted(rows, key=lambda row: row.task)
        self.aggregates = [
            aggregate
            for suite, label in dict.fromkeys((row.suite, row.setting) for row in rows)
            for aggregate in _aggregates(
                [r for r in rows if (r.suite, r.setting) == (suite, label)]
            )
        ]

    def _task_row(self, label: str, runs: Sequence[Found]) -> Row:
        entries = sorted((run.entry for run in runs), key=lambda entry: entry.seed)
        scored = [entry for entry in entries if self.weights in entry.scores]
        others = (e for e in entries if self.weights not in e.scores)
        scores, env = [entry.scores[self.weights] for entry in scored], entries[0].config["env"]
        estimate = mean_over_seeds(scores) if scores else Estimate()
        steps = fmean(entry.env_steps for entry in scored) if scored else None
        suite, published = _published(entries[0])
        return Row(
            task=env["id"],
            setting=label,
            suite=suite,
            statistic="mean",
            score=estimate.value,
            interval=estimate.interval,
            published=published,
            runs=len(entries),
            scores=scores,
            unscored=dict(Counter("unscored" if e.is_finished else e.status for e in others)),
            env_steps=steps,
            simulator_steps=steps and steps * env["action_repeat"],
            wall_seconds=fmean(entry.wall_seconds for entry in scored) if scored else None,
        )


def describe_runs(runs: Sequence[Found], weights: str = "best") -> list[dict[str, Any]]:
    settings = {id(run): label for label, some in by_setting(runs).items() for run in some}
    return [
        {
            **run.entry.model_dump(exclude={"format", "curve", "config"}),
            "setting": settings[id(run)],
            "run_dir": run.run_dir and str(run.run_dir),
            "score": run.entry.scores.get(weights),
        }
        for run in runs
    ]


def _published(entry: Entry) -> tuple[str | None, float | None]:
    """The run's benchmark, and its task's published score if that is fair to set beside it."""
    env = entry.config["env"]
    suite, task = find_task(env["id"]) or ("", None)
    # With pixels or arguments it is no longer the task that was published.
    if not task or task.published is None or env["pixels"] or env["kwargs"]:
        return None, None
    most_steps = SUITES[suite].published_steps or task.simulator_steps
    return suite, task.published if entry.budget * env["action_repeat"] <= most_steps else None


def _aggregates(rows: Sequence[Row]) -> Iterator[Row]:
    """Of one setting. Tasks of different benchmarks share no scale, so they are never pooled."""
    if len(rows) < 2:
        return
    scored = [row for row in rows if row.scores]
    count = f"{len(scored)} of {len(rows)}" if len(scored) < len(rows) else len(rows)
    suite = rows[0].suite
    tasks = " ".join(filter(None, [str(count), suite, "tasks"]))
    ours = [[_scaled(row, score) for score in row.scores] for row in scored]
    theirs = [[_scaled(row, row.published)] for row in scored if row.published is not None]
    for name, statistic in _STATISTICS.items():
        estimate = over_tasks(statistic, ours) if ours else Estimate()
        yield Row(
            task=f"{name} of {tasks}" + ", human-normalised" * (suite == "atari"),
            setting=rows[0].setting,
            suite=suite,
            statistic=name.lower(),
            score=estimate.value,
            interval=estimate.interval,
            published=over_tasks(statistic, theirs).value if 0 < len(theirs) == len(ours) else None,
            runs=sum(row.runs for row in rows),
            scores=[score for scores in ours for score in scores],
            unscored=dict(sum((Counter(row.unscored) for row in rows), Counter[str]())),
        )


def _scaled(row: Row, score: float) -> float:
    random, human = ATARI_100K[str(atari_game(row.task))] if row.suite == "atari" else (0, 1)
    return (score - random) / (human - random)
