"""Scores over seeds and over tasks, with 95% intervals (Agarwal et al., 2021, arXiv:2108.13264)."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtrit  # scipy.stats takes half a second to load

from mullzero.data.records import Array

_RESAMPLES = 10_000


@dataclass(frozen=True)
class Estimate:
    value: float | None = None
    interval: tuple[float, float] | None = None  # if each task has two runs, and some differ


def mean_over_seeds(scores: Sequence[float]) -> Estimate:
    """With Student's interval."""
    mean = float(np.mean(scores))
    if len(scores) < 2:
        return Estimate(mean)
    return _with_interval(mean, float(np.std(scores, ddof=1)) / math.sqrt(len(scores)), len(scores))


def interquartile_mean(*tasks: Array, axis: int = -1) -> Any:
    """The mean of the middle half of all runs."""
    runs = np.sort(np.concatenate(tasks, axis), axis)
    dropped = (count := runs.shape[axis]) // 4
    return runs.take(range(dropped, count - dropped), axis).mean(axis)


def mean_of_means(*tasks: Array, axis: int = -1) -> Any:
    return np.mean([task.mean(axis) for task in tasks], axis=0)


def over_tasks(statistic: Callable[..., Any], tasks: Sequence[Sequence[float]]) -> Estimate:
    """With Student's interval, on the standard error of a bootstrap that redraws each task apart.

    The bootstrap's own percentiles cover 79% with two seeds. One task may hold all the variance, so
    the degrees of freedom are those of the task with the fewest seeds.
    """
    samples = [np.sort(np.array(scores, float)) for scores in tasks]
    value, seeds = float(statistic(*samples)), min(map(len, samples))
    if seeds < 2:
        return Estimate(value)
    rng = np.random.default_rng(0)
    redrawn = statistic(*(rng.choice(each, (_RESAMPLES, len(each))) for each in samples))
    # A bootstrap's variance is too small by (n - 1) / n.
    error = float(np.std(redrawn)) * math.sqrt(seeds / (seeds - 1))
    # The IQM drops whole runs, so of few it drops less than a quarter. Of four copies it does not.
    exact = float(statistic(*(np.tile(each, 4) for each in samples)))
    return _with_interval(value, error, seeds, bias=value - exact)


def _with_interval(value: float, standard_error: float, seeds: int, bias: float = 0) -> Estimate:
    """Seeds that all agree, as at a task's ceiling, say nothing of how far the next may fall."""
    if math.isclose(value + standard_error, value):
        return Estimate(value)
    margin = float(stdtrit(seeds - 1, 0.975)) * standard_error
    return Estimate(value, (value - margin - max(bias, 0), value + margin - min(bias, 0)))
