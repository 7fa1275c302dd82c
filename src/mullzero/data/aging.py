"""Old rewards came from an old policy, so the returns of old steps rely on fewer of them."""

import numpy as np

from mullzero.config.targets import TargetsConfig
from mullzero.data.records import Array

_LOWEST_AGED_LAMBDA = 0.65
_HALVING_UPDATES = 3000


def td_steps(age: Array, config: TargetsConfig) -> Array:
    """n of each step's n-step return."""
    return np.asarray(np.maximum(config.td_steps - _periods(age, config).astype(np.int64), 1))


def gae_lambda(age: Array, config: TargetsConfig) -> Array:
    lowest = min(_LOWEST_AGED_LAMBDA, config.gae_lambda)
    return np.asarray(np.maximum(config.gae_lambda - _periods(age, config) / 10, lowest))


def q_lambda(update: int, config: TargetsConfig) -> float:
    """The real steps of a return, 1 / (1 - λ), go halfway to their last number at a fixed pace."""
    if config.final_lambda is None:
        return config.gae_lambda
    first, last = 1 / (1 - config.gae_lambda), 1 / (1 - config.final_lambda)
    return float(1 - 1 / (last + (first - last) * 0.5 ** (update / _HALVING_UPDATES)))


def _periods(age: Array, config: TargetsConfig) -> Array:
    period = config.aging_steps if config.value == "sarsa" else None
    return age / period if period else np.zeros(len(age))
