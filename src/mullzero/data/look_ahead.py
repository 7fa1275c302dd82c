"""What an algorithm's targets need of replay. Plain data, so that replay loads no torch."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mullzero.config.model import ModelConfig
from mullzero.config.targets import TargetsConfig
from mullzero.data.records import Array
from mullzero.spec import EnvSpec


@dataclass(frozen=True, kw_only=True)
class LookAhead:
    unroll: int  # K
    steps: int  # L, those that the targets of a sample depend on
    bootstraps: int  # V, the values of consecutive positions that they need
    first_bootstrap: int  # the first of those positions, for a new step
    aging_steps: int | None  # it comes one nearer for so many steps of age
    has_turns: bool  # whether a step says who moves next
    learns_rules: bool  # whether the model learns that, or else where episodes end
    learns_masks: bool  # and which actions are legal then
    has_afterstates: bool  # whether it learns the value of an action before chance has moved
    has_traces: bool  # whether it has a trace coefficient, as in Retrace
    has_states: bool  # whether a position is searched from its state, with the true rules
    values_are_searched: bool  # a position's value is then its search's
    values_last: bool  # and serves at any age. Not where short returns lean on it, under chance
    values_are_imagined: bool  # without a search, it is then that of one step of the policy

    @classmethod
    def of(
        cls,
        targets: TargetsConfig,
        spec: EnvSpec,
        model: ModelConfig = ModelConfig(),  # noqa: B008
        *,
        rules: bool = False,
    ) -> Self:
        is_n_step = targets.returns == "n_step"
        last = targets.unroll_steps if is_n_step else targets.look_ahead
        learns_rules = spec.has_turns if rules else model.learns_rules(spec)
        return cls(
            unroll=targets.unroll_steps,
            steps=targets.look_ahead,
            bootstraps=0 if targets.value == "search" else last + 1,
            first_bootstrap=targets.td_steps if is_n_step else 0,
            aging_steps=targets.aging_steps if targets.value == "sarsa" else None,
            has_turns=spec.has_turns,
            learns_rules=learns_rules,
            learns_masks=learns_rules and not spec.continuous,
            has_afterstates=bool(model.outcomes),
            has_traces=spec.is_game or (targets.cut_returns and not spec.continuous),
            has_states=rules,
            values_are_searched=spec.is_game or rules,
            values_last=spec.is_game and not (rules and spec.has_chance),
            values_are_imagined=targets.returns == "q_lambda" and not rules,
        )

    def periods(self, age: Array) -> Array:
        """Old rewards came from an old policy, so the returns of old steps use fewer of them."""
        return age / self.aging_steps if self.aging_steps else np.zeros(len(age))

    def first(self, age: Array) -> Array:
        """`first_bootstrap` for steps of these ages: the n of an n-step return."""
        aged = self.first_bootstrap - self.periods(age).astype(np.int64)
        return np.asarray(np.maximum(aged, min(self.first_bootstrap, 1)))
