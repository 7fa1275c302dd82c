"""From the rewards that were paid to those that are trained on. Pure."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mullzero.data.records import Array

DWARFING = 20.0
"""What is so many times the size of the other rewards, or of their differences, hides them."""
FIRST_FLOOR = -5.0
"""After scaling."""

_LARGEST_SCALE = 1e30


@dataclass(frozen=True, kw_only=True)
class Paid:
    """Some steps, each [N]."""

    reward: Array
    terminated: Array
    time: Array  # the steps before it in its episode, or -1 if that is unknown
    scales_only: bool = False
    """Any other change would favour one of two players, or part from a simulator's rewards."""


@dataclass(frozen=True, kw_only=True)
class RewardFit:
    """A reward is trained on as `scale` times its `shaped` value, held to the `floor`."""

    scale: float
    offset: float = 0.0
    floor: float = -math.inf
    longest_ended: int = 0
    """The most steps after which an episode has terminated."""
    longest_unended: int = 0
    """The most after which one has not."""

    @classmethod
    def of(cls, paid: Paid, discount: float, *, may_floor: bool) -> Self | None:
        """None if there was no reward. Ordinary rewards only get a root mean square of 1."""
        rewards = paid.reward.astype(float)
        if not rewards.any():
            return None
        offset = float(np.quantile(rewards, 0.5, method="lower"))
        spread = _typical(rewards - offset, may_floor)
        if 0 < DWARFING * spread <= abs(offset) and not paid.scales_only:
            fit = cls(scale=1 / spread, offset=offset).with_lengths(paid)
            shaped = fit.scale * fit.shaped(paid, discount)
            # Where an early end gains that much, the constant is what the task is about.
            if shaped.max() < DWARFING and (may_floor or shaped.min() > -DWARFING):
                return fit if shaped.min() > -DWARFING else fit.floored()
        typical = _typical(rewards, may_floor)
        fit = cls(scale=min(1 / typical, _LARGEST_SCALE)).with_lengths(paid)
        return fit.floored() if typical < _root_mean_square(rewards) else fit

    @property
    def has_floor(self) -> bool:
        return self.floor > -math.inf

    @property
    def has_last_step(self) -> bool:
        """Whether there is a step, as far as is known, at which every episode terminates."""
        return self.longest_ended > self.longest_unended

    def with_lengths(self, paid: Paid) -> Self:
        ended, unended = paid.time[paid.terminated], paid.time[~paid.terminated]
        return replace(
            self,
            longest_ended=max(self.longest_ended, 1 + int(ended.max(initial=-1))),
            longest_unended=max(self.longest_unended, 1 + int(unended.max(initial=-1))),
        )

    def floored(self) -> Self:
        return replace(self, floor=FIRST_FLOOR / self.scale)

    def shaped(self, paid: Paid, discount: float) -> Array:
        """Before the floor. An episode's last step pays the offset of all that it forgoes.

        That is shaping by a potential (Ng et al., 1999): every return from a step falls by the same
        amount, whenever the episode ends, so the best behaviour stays what it was.
        """
        shaped, time = paid.reward.astype(float), paid.time[paid.terminated]
        if not self.offset:
            return shaped
        left = np.where(time < 0, 1, max(self.longest_ended, self.longest_unended) - time)
        if discount < 1:  # Otherwise for ever has no sum, and the longest so far stands for it.
            left = (1 - discount ** (left if self.has_last_step else math.inf)) / (1 - discount)
        shaped[paid.terminated] -= self.offset * (left - 1)
        return np.asarray(shaped - self.offset)


def _typical(rewards: Array, without_penalties: bool) -> float:
    """The root mean square of those that are not 0, less any penalties that dwarf the rest."""
    whole = _root_mean_square(rewards)
    if not (whole and without_penalties):
        return whole
    small = np.quantile(np.abs(rewards[rewards != 0]), 0.2, method="lower")
    if len(gains := rewards[rewards > 0]):
        small = min(small, np.median(gains))
    is_penalty = rewards < -DWARFING / 2 * small
    penalties, others = -rewards[is_penalty], rewards[~is_penalty]
    if whole < DWARFING * (rest := _root_mean_square(others)):
        return whole
    # Penalties stand apart. A steep cost, which takes every size, is no such thing.
    return rest if np.quantile(penalties, 0.25) >= DWARFING * np.abs(others).max() else whole


def _root_mean_square(rewards: Array) -> float:
    earned = rewards[rewards != 0]
    return float(np.sqrt(np.mean(earned**2))) if len(earned) else 0.0
