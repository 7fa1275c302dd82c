"""Scores over seeds and over tasks, with 95% intervals (Agarwal et al., 2021, arXiv:2108.13264)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from mullzero.data.records import Array

_RESAMPLES = 50_000
_BATCH = 5_000


@dataclass(frozen=True)
class Estimate:
    value: float | None = None
    interval: tuple[float, float] | None = None  # None unless every task has two runs or more


def mean_over_seeds(scores: Sequence[float]) -> Estimate:
    """With Student's interval."""
    mean = float(np.mean(scores))
    if len(scores) < 2:
        return Estimate(mean, None)
    margin = float(stats.t.ppf(0.975, len(scores) - 1) * stats.sem(scores))
    return Estimate(mean, (mean - margin, mean + margin))


def interquartile_mean(*tasks: Array, axis: int = -1) -> Any:
    """The mean of the middle half of all runs."""
    return stats.trim_mean(np.concatenate(tasks, axis), 0.25, axis=axis)


def mean_of_means(*tasks: Array, axis: int = -1) -> Any:
    return np.mean([task.mean(axis) for task in tasks], axis=0)


def over_tasks(statistic: Callable[..., Any], tasks: Sequence[Sequence[float]]) -> Estimate:
    """With the percentile interval of a stratified bootstrap, which redraws each task apart."""
    samples = [np.sort(np.array(scores, float)) for scores in tasks]
    value = float(statistic(*samples))
    if min(map(len, samples)) < 2:
        return Estimate(value, None)
    low, high = stats.bootstrap(
        samples, statistic, n_resamples=_RESAMPLES, batch=_BATCH, method="percentile", rng=0
    ).confidence_interval
    return Estimate(value, (float(low), float(high)))
