"""Training targets from sampled steps and their fresh searches and values. Pure."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mullzero.base.compiled import kernel
from mullzero.config.targets import TargetsConfig
from mullzero.data.look_ahead import LookAhead
from mullzero.data.records import Array, Assignment, Searches, Targets

_LOWEST_AGED_LAMBDA = 0.65
_HALVING_UPDATES = 3000


@kernel
def n_step_returns(reward: Array, value: Array, length: Array, n: Array, discount: float) -> Array:
    """y[j] = Σ_{i<e} γ^i r[j+i] + γ^e v[j], where e = min(n, length - j).

    reward: [B, L]. value: [B, V], that of position j + e, and 0 if it is terminal. length, n: [B].
    Returns [B, V], meaningless from `length` on.
    """
    returns = np.empty(value.shape, np.float32)
    for row in range(len(value)):
        for j in range(value.shape[1]):
            total, weight = 0.0, 1.0
            for i in range(j, min(j + n[row], length[row], reward.shape[1])):
                total += weight * reward[row, i]
                weight *= discount
            returns[row, j] = total + weight * value[row, j]
    return returns


def gae_returns(reward: Array, value: Array, length: Array, lam: Array, discount: float) -> Array:
    """y[j] = v[j] + A[j], where A[j] = δ[j] + γλA[j+1], and A = 0 from `length` on.

    reward: [B, L]. value: [B, L+1], 0 where terminal. length, lam: [B]. Returns [B, L].
    """
    delta = reward + discount * value[:, 1:] - value[:, :-1]
    advantage = np.zeros(value.shape)
    for j in reversed(range(reward.shape[1])):
        advantage[:, j] = (delta[:, j] + discount * lam * advantage[:, j + 1]) * (j < length)
    return np.asarray(value + advantage)[:, :-1]


@kernel
def q_lambda_returns(
    reward: Array, value: Array, length: Array, lam: Array, discount: float
) -> Array:
    """Peng's Q(λ): y[j] = (1 - λ)v[j] + λ(r[j] + γy[j+1]), and y = v from `length` on.

    reward, lam: [B, L]. value: [B, L+1], of the present policy, 0 if terminal. Returns [B, L+1].
    """
    returns = value.copy()
    for row in range(len(value)):
        for j in range(min(length[row], reward.shape[1]) - 1, -1, -1):
            played = reward[row, j] + discount * returns[row, j + 1]
            returns[row, j] += lam[row, j] * (played - value[row, j])
    return returns


def value_prefixes(reward: Array, horizon: int) -> Array:
    """The running sums of reward [B, K], which start again after every `horizon` steps."""
    if horizon == 1:
        return reward.copy()
    steps = np.arange(reward.shape[1])
    summed = (steps[:, None] <= steps) & (steps[:, None] // horizon == steps // horizon)
    return np.asarray(reward @ summed, np.float32)


def q_lambda(update: int, config: TargetsConfig) -> float:
    """The real steps of a return, 1 / (1 - λ), go halfway to their last number at a fixed pace."""
    if config.final_lambda is None:
        return config.gae_lambda
    first, last = 1 / (1 - config.gae_lambda), 1 / (1 - config.final_lambda)
    return float(1 - 1 / (last + (first - last) * 0.5 ** (update / _HALVING_UPDATES)))


@dataclass(frozen=True, kw_only=True)
class ValueEstimates:
    """What a value target is made from. In a game, each value is that of the player to move."""

    drawn: Assignment
    searched: Array  # [B, K+1] the search's value of each position
    bootstraps: Array  # [B, V]
    update: int
    config: TargetsConfig
    look_ahead: LookAhead

    @cached_property
    def acted(self) -> Array:
        """bool [B, K+1]: the positions that lie within the episode. No other target counts."""
        return np.arange(self.config.unroll_steps + 1) < self.drawn.length[:, None]

    @cached_property
    def returns(self) -> Array:
        """[B, K+1]: the bootstrapped returns of `targets.returns`."""
        drawn, value = self.drawn, self.bootstraps
        if drawn.turn is None:
            return self._returns(drawn.reward, value)
        # Seen from one side a game is like any task, so all turns to the first mover's and back.
        valued = side = np.ones((len(value), drawn.turn.shape[1] + 1), np.float32)
        side[:, 1:] = np.where(drawn.turn < 0, -1, 1).cumprod(1)
        if self.config.returns == "n_step":
            ends = self.look_ahead.first(drawn.age)[:, None] + np.arange(value.shape[1])
            valued = np.take_along_axis(side, np.minimum(ends, drawn.length[:, None]), 1)
        returns = self._returns(drawn.reward * side[:, :-1], value * valued)
        return np.asarray(returns * side[:, : returns.shape[1]])

    def mixed(self) -> Array:
        """The returns early in the run and for young steps, and otherwise the search's values."""
        if self.update < self.config.mixed_start_updates:
            return self.returns
        is_young = self.drawn.age[:, None] < self.config.mixed_min_age
        return np.where(is_young, self.returns, self.searched)

    def _returns(self, reward: Array, value: Array) -> Array:
        drawn, config = self.drawn, self.config
        length, discount, width = drawn.length, config.discount, config.unroll_steps + 1
        if config.returns == "n_step":
            return n_step_returns(reward, value, length, self.look_ahead.first(drawn.age), discount)
        if config.returns == "gae":
            aged = config.gae_lambda - self.look_ahead.periods(drawn.age) / 10
            lam = np.maximum(aged, min(_LOWEST_AGED_LAMBDA, config.gae_lambda))
            return gae_returns(reward, value, length, lam, discount)[:, :width]
        lam = np.full(reward.shape, q_lambda(self.update, config))
        if drawn.trace_coefficient is not None:
            # An outcome says nothing of the position before a blunder.
            lam *= drawn.trace_coefficient
        return q_lambda_returns(reward, value, length, lam, discount)[:, :width]


def build_targets(
    drawn: Assignment,
    searches: Searches,
    values: Array,
    *,
    update: int,
    config: TargetsConfig,
    look_ahead: LookAhead,
    value_target: Callable[[ValueEstimates], Array],
    reward_horizon: int,
) -> Targets:
    """The targets of the batch for update number `update`. searches: [B, K+1]. values: [B, V]."""
    estimates = ValueEstimates(
        drawn=drawn,
        searched=searches.root_value,
        bootstraps=values,
        update=update,
        config=config,
        look_ahead=look_ahead,
    )
    acted, terminated = estimates.acted, drawn.terminated[:, None]
    reached = np.arange(config.unroll_steps + 1) <= drawn.length[:, None]
    known = reached | (terminated & config.absorbing)
    reward = drawn.reward[:, : config.unroll_steps]
    value = np.where(acted, value_target(estimates), 0).astype(np.float32)
    turn = afterstate_value = None
    if drawn.turn is not None:
        turn = drawn.turn[:, : config.unroll_steps]
    elif look_ahead.learns_rules:
        turn = (acted[:, 1:] | ~terminated).astype(np.int32)
    if look_ahead.has_afterstates and turn is not None:
        afterstate_value = (config.discount * turn * value[:, 1:]).astype(np.float32)
    return Targets(
        action=drawn.action,
        reward=value_prefixes(reward, reward_horizon),
        value=value,
        policy=searches.policy,
        candidates=searches.candidates,
        chosen=searches.chosen,
        reward_mask=known[:, 1:],
        consistency_mask=reached[:, 1:],
        value_mask=acted | (known & terminated),
        policy_mask=acted,
        turn=turn,
        legal=drawn.next_legal,
        afterstate_value=afterstate_value,
    )
