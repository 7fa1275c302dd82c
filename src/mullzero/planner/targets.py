"""Training targets from sampled steps and their fresh searches and values. Pure."""

import numpy as np

from mullzero.base.compiled import kernel
from mullzero.config.targets import TargetsConfig
from mullzero.data.aging import gae_lambda, q_lambda, td_steps
from mullzero.data.records import Array, Assignment, Searches, Targets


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


def build_targets(
    drawn: Assignment,
    searches: Searches,
    value: Array,
    config: TargetsConfig,
    *,
    reward_horizon: int,
    update: int,
) -> Targets:
    """The targets of the batch for update number `update`. searches: [B, K+1]. value: [B, V]."""
    unroll = np.arange(config.unroll_steps + 1)
    length, terminated = drawn.length[:, None], drawn.terminated[:, None]
    acted = unroll < length
    reached = unroll <= length
    known = reached | (terminated & config.absorbing)
    returns = _value_targets(drawn, searches.root_value, value, config, update)
    return Targets(
        action=drawn.action,
        reward=value_prefixes(drawn.reward[:, : config.unroll_steps], reward_horizon),
        value=np.where(acted, returns, 0).astype(np.float32),
        policy=searches.policy,
        candidates=searches.candidates,
        chosen=searches.chosen,
        reward_mask=known[:, 1:],
        consistency_mask=reached[:, 1:],
        value_mask=acted | (known & terminated),
        policy_mask=acted,
        turn=None if drawn.turn is None else drawn.turn[:, : config.unroll_steps],
        legal=drawn.next_legal,
    )


def _value_targets(
    drawn: Assignment, searched: Array, value: Array, config: TargetsConfig, update: int
) -> Array:
    if config.value == "search":
        return searched
    if drawn.turn is None:
        returns = _returns(drawn, drawn.reward, value, config, update)
    else:
        returns = _game_returns(drawn, drawn.turn, value, config, update)
    if config.value == "max":
        return np.asarray(np.maximum(returns, searched))
    if config.value == "mixed" and update >= config.mixed_start_updates:
        return np.where(drawn.age[:, None] < config.mixed_min_age, returns, searched)
    return returns


def _game_returns(
    drawn: Assignment, turn: Array, value: Array, config: TargetsConfig, update: int
) -> Array:
    """Seen from one side a game is like any task, so all turns to the first mover's and back."""
    side = np.ones((len(turn), turn.shape[1] + 1), np.float32)
    side[:, 1:] = np.where(turn < 0, -1, 1).cumprod(1)
    valued = side
    if config.returns == "n_step":
        ends = td_steps(drawn.age, config)[:, None] + np.arange(value.shape[1])
        valued = np.take_along_axis(side, np.minimum(ends, drawn.length[:, None]), 1)
    returns = _returns(drawn, drawn.reward * side[:, :-1], value * valued, config, update)
    return np.asarray(returns * side[:, : returns.shape[1]])


def _returns(
    drawn: Assignment, reward: Array, value: Array, config: TargetsConfig, update: int
) -> Array:
    """[B, K+1]"""
    length, discount, width = drawn.length, config.discount, config.unroll_steps + 1
    if config.returns == "n_step":
        return n_step_returns(reward, value, length, td_steps(drawn.age, config), discount)
    if config.returns == "gae":
        return gae_returns(reward, value, length, gae_lambda(drawn.age, config), discount)[
            :, :width
        ]
    lam = np.full(reward.shape, q_lambda(update, config))
    if drawn.trace_coefficient is not None:
        # An outcome says nothing of the position before a blunder.
        lam *= drawn.trace_coefficient
    return q_lambda_returns(reward, value, length, lam, discount)[:, :width]
