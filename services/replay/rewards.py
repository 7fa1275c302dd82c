"""The rewards that a run trains on: fitted to its first ones, and changed only where they must."""

import logging
import math
from dataclasses import asdict, replace

import numpy as np

from mullzero.config import Config
from mullzero.config.pacing import Pace
from mullzero.data.records import Array, Steps
from mullzero.data.versions import ABSENT
from mullzero.errors import InvalidMessageError

from .reward_fit import Paid, RewardFit
from .ring import StepRing
from .storage.journal import Journal

log = logging.getLogger(__name__)

_LARGEST_REWARD = 1e30
"""After scaling. Returns are sums of many, in float32."""
_LATE_PENALTY = -300.0
"""After scaling: what gets a floor, though the first rewards showed no need of one."""
_CHANGE = 4.0
"""The factor by which the floor sinks, and the room that a lowered scale leaves."""
_REVIEWS, _LEAST_REVIEW_UPDATES = 50, 200
_OPTING_OUT = "To train on the rewards as they are, set env.reward_scale."


class Rewards:
    """Call it within the journal's transactions, where it keeps its fit.

    A floor on penalties only makes the task kinder, so a policy that is best under it and pays none
    is best without it. While the agent's own choices go on paying them, the floor sinks.
    """

    def __init__(self, config: Config, pace: Pace, ring: StepRing, journal: Journal) -> None:
        self._config, self._ring, self._journal = config, ring, journal
        self.shaped = np.zeros(ring.capacity, np.float32)
        """By slot: what is trained on, before the scale."""
        self._time = np.zeros(ring.capacity, np.int32)
        # Commit 2c3d770 stored a scale alone, and its runs keep to that.
        fixed = config.env.reward_scale or journal.fact("reward_scale")
        self._is_fixed, stored = bool(fixed), journal.fact("reward_fit")
        self.fit = RewardFit(scale=fixed) if fixed else stored and RewardFit(**stored)
        self._inherited: list[float] | None = journal.fact("inherited_rewards")
        # Only play can show that a floor must sink.
        self._has_turns = ring.steps.turn is not None
        # By slot: the least and the most that the next mover has gained since any earlier step.
        self._leads = np.zeros((ring.capacity * self._has_turns, 2), np.float32)
        self._scales_only = self._has_turns or config.search.uses_rules
        self._may_floor = (
            pace.online_updates > config.budget.offline_updates and not self._scales_only
        )
        least_steps = math.ceil(_LEAST_REVIEW_UPDATES / pace.ratio)
        self._review_steps = max(pace.total_steps // _REVIEWS, least_steps)
        self._steps, self._sum, self._paid = 0, 0.0, 0  # since the last review
        self._paid_before = math.inf
        self._first_gain: int | None = None  # the id of the first step that earned anything

    @property
    def scale(self) -> float | None:
        return self.fit.scale if self.fit else None

    @property
    def search_scale(self) -> float:
        """For a simulator's rewards, which meet inherited values even before there is a fit."""
        return self.scale or (self._inherited[0] if self._inherited else 1.0)

    def inherit(self, scale: float, offset: float) -> None:
        """The units of the weights that the run starts from."""
        self._inherited = [scale, 0.0 if self._scales_only else offset]
        self._journal.set_facts(inherited_rewards=self._inherited)

    def check(self, steps: Steps) -> None:
        reward = float(np.abs(steps.reward).max())
        if self._is_fixed and reward * (self.scale or 0.0) > _LARGEST_REWARD:
            raise InvalidMessageError(
                f"A reward of size {reward:g} would overflow a return. Clip the rewards."
            )

    def add(self, ids: Array, previous: Array) -> None:
        """Steps that the ring has taken, each with the id of the one before it, as in a `Row`."""
        time, capacity, first = self._time, self._ring.capacity, self._ring.first_id
        if not self.fit or self.fit.offset:
            for step, before in zip(ids.tolist(), previous.tolist(), strict=True):
                known = before >= first and time[before % capacity] >= 0
                time[step % capacity] = time[before % capacity] + 1 if known else -(before != -1)
        self._shape(ids % capacity)
        if self._has_turns:
            self._add_leads(ids, previous)
        if self._first_gain is None and len(gains := ids[self.shaped[ids % capacity] > 0]):
            self._first_gain = int(gains[0])

    def settle(self, count: int | None = None) -> None:
        """Fit the rewards of the ring's oldest `count` steps, unless there is a fit already."""
        if self.fit:
            return
        fit = self._fit_to(self._slots()[:count])
        if fit and self._inherited:
            scale, offset = self._inherited
            fit = replace(fit, scale=scale, offset=offset, floor=fit.floor * fit.scale / scale)
        if fit:
            self._adopt(self._fitting_leads(fit, self._slots()))

    def follow(self, ids: Array, steps: Steps) -> None:
        """Change the fit as far as these steps, which were just played and added, call for."""
        if self._is_fixed or not (fit := self.fit):
            return
        paid = self._paid_at(ids % self._ring.capacity)
        if fit.offset:
            fit = fit.with_lengths(paid)
        elif not fit.has_floor and (self._first_gain or 0) >= ids[0]:
            # What set the scale may turn out to have been penalties.
            anew = self._fit_to(self._slots())
            fit = anew if anew and anew.has_floor and not anew.offset else fit
        shaped = fit.shaped(paid, self._config.targets.discount)
        if self._may_floor and not fit.has_floor and shaped.min() * fit.scale < _LATE_PENALTY:
            fit, self._paid_before = fit.floored(), math.inf
        if (is_spared := shaped < fit.floor).any():
            self._paid += int((is_spared & _is_chosen(steps)).sum())
        floored = np.maximum(shaped, fit.floor)
        self._steps, self._sum = self._steps + len(ids), self._sum + float(floored.sum())
        fit = self._fitting(fit, float(np.abs(floored).max()), self._config.model.reward_limit)
        fit = self._fitting_leads(fit, ids % self._ring.capacity)
        if self._steps >= self._review_steps and not self._has_turns:
            fit = self._reviewed(fit)
        if fit != self.fit:
            self._adopt(fit)

    def _add_leads(self, ids: Array, previous: Array) -> None:
        ring, discount = self._ring, self._config.targets.discount
        assert ring.steps.turn is not None
        slots = ids % ring.capacity
        columns = (slots, previous, ring.steps.reward[slots], ring.steps.turn[slots])
        for slot, before, reward, turn in zip(*(each.tolist() for each in columns), strict=True):
            known = before >= ring.first_id
            least, most = self._leads[before % ring.capacity].tolist() if known else (0, 0)
            least, most = reward + discount * min(least, 0), reward + discount * max(most, 0)
            self._leads[slot] = (-most, -least) if turn < 0 else (least, most)

    def _fitting_leads(self, fit: RewardFit, slots: Array) -> RewardFit:
        """A game's value is the lead that is yet to be gained, and its rewards' mean is about 0."""
        lead = float(np.abs(self._leads[slots]).max()) if self._has_turns else 0.0
        return self._fitting(fit, lead, self._config.model.value_limit)

    def _reviewed(self, fit: RewardFit) -> RewardFit:
        if self._paid >= max(1, self._paid_before / 2):  # it is not learning to avoid them
            fit = replace(fit, floor=fit.floor * _CHANGE)
        horizon = 1 / max(1 - self._config.targets.discount, 1 / self._steps)
        value = abs(self._sum) / self._steps * horizon
        self._steps, self._sum, self._paid, self._paid_before = 0, 0.0, 0, self._paid
        return self._fitting(fit, value, self._config.model.value_limit)

    def _fitting(self, fit: RewardFit, size: float, limit: float) -> RewardFit:
        """With a lower scale, if the network would clip something of this size."""
        if size * fit.scale <= limit or self._config.model.scalar_head == "symlog":
            return fit
        return replace(fit, scale=limit / (_CHANGE * size))

    def _fit_to(self, slots: Array) -> RewardFit | None:
        discount = self._config.targets.discount
        return RewardFit.of(self._paid_at(slots), discount, may_floor=self._may_floor)

    def _adopt(self, fit: RewardFit) -> None:
        old, self.fit = self.fit or RewardFit(scale=fit.scale), fit
        self._journal.set_facts(reward_fit=asdict(fit))
        slots = self._slots()
        is_reshaped = (fit.offset, fit.floor) != (old.offset, old.floor)
        self._shape(slots if is_reshaped else slots[self._ring.steps.terminated[slots]])
        if fit.offset != old.offset:
            log.warning(
                f"The rewards differ little around {fit.offset:g}, so training takes that off, in "
                f"a way that keeps the best behaviour. {_OPTING_OUT}"
            )
        if fit.has_floor and not old.has_floor:
            log.warning(
                "Some penalties dwarf the other rewards, so training counts them as "
                f"{fit.floor:.3g}, and as more while the agent keeps paying them. {_OPTING_OUT}"
            )

    def _shape(self, slots: Array) -> None:
        if fit := self.fit:
            shaped = fit.shaped(self._paid_at(slots), self._config.targets.discount)
            self.shaped[slots] = np.maximum(shaped, fit.floor)
        else:
            self.shaped[slots] = self._ring.steps.reward[slots]

    def _slots(self) -> Array:
        return np.arange(self._ring.first_id, self._ring.next_id) % self._ring.capacity

    def _paid_at(self, slots: Array) -> Paid:
        steps = self._ring.steps
        return Paid(
            reward=steps.reward[slots],
            terminated=steps.terminated[slots],
            time=self._time[slots],
            scales_only=self._scales_only,
        )


def _is_chosen(steps: Steps) -> Array:
    """Whether each action was the search's, and not a random one."""
    same = (steps.action == steps.searches.chosen).reshape(len(steps.action), -1).all(1)
    return np.asarray(same & (steps.searches.version != ABSENT))
