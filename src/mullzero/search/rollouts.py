"""Plays continuous actions by rollouts of the policy, weighted as in MPPI (Williams et al., 2017).

A tree samples its actions below the root, whose luck hides the gaps between candidates, and plays
the best one, which is mostly the one whose value errs the most. Here all go on by the same rule,
and the errors average out: over a rollout's depths, and then over the candidates.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from mullzero.data.records import Array
from mullzero.search.model import CompiledModel, Model, as_array, not_finite
from mullzero.search.options import Options
from mullzero.search.result import LIKELY, PrincipalLine, SearchResult
from mullzero.search.roots import ACTION_LIMIT
from mullzero.search.stepping import Start, copied, step

_MOST_ROWS = 4096
"""Of one call of the model, which bounds the memory."""
_RANGE = 4
"""Of the Q values, in standard deviations. Their true range would grow with their number."""


class _Step(NamedTuple):
    action: Array  # [N, D]
    reward: Array  # [N]
    value: Array  # [N] of where it leads
    discount: Array  # [N] the model's


@dataclass(frozen=True, kw_only=True)
class _Result(SearchResult):
    _roll_out: Callable[[Array, Array], Iterator[_Step]] = field(repr=False)

    def principal_line(self, root: int) -> PrincipalLine:
        """The action is none of the candidates, so the model is asked for its rollout now."""
        steps = []
        for taken in self._roll_out(np.array([root]), self.action[root, None]):
            steps.append([part[0].copy() for part in taken])
            if abs(taken.discount[0]) < LIKELY:
                break
        actions, rewards, values, discounts = map(np.array, zip(*steps, strict=True))
        return PrincipalLine(actions=actions, rewards=rewards, values=values, discounts=discounts)


def search_by_rollouts(
    model: Model | CompiledModel,
    root: Start,
    options: Options,
    rng: np.random.Generator,
) -> SearchResult:
    """Each simulation is a candidate of its own. Their mean under the improved policy is played."""
    config, root = options.config, copied(root)
    mean, std = np.split(as_array(root.policy)[:, None], 2, axis=2)
    (batch, _, size), count = mean.shape, config.simulations
    # In mirrored pairs, so that equal weights give the mode. An odd one out is the mode itself.
    half = rng.standard_normal((batch, count // 2, size), np.float32)
    unsquashed = mean + std * np.concatenate([half, -half, np.zeros_like(mean)[:, : count % 2]], 1)
    candidates = _squash(unsquashed)
    _check_finite(as_array(root.value)[:, None], unsquashed.reshape(batch, count * size))
    roll_out = partial(_roll_out, model, root, config.rollout_steps)
    rows, firsts = np.arange(batch).repeat(count), candidates.reshape(-1, size)
    q_values = np.empty((batch, count), np.float32)
    for start in range(0, len(rows), _MOST_ROWS):
        some = slice(start, start + _MOST_ROWS)
        q_values.flat[some] = _mean_return(roll_out(rows[some], firsts[some]), options.discount)
    _check_finite(q_values)
    shortfall = q_values.max(1, keepdims=True) - q_values
    spread = np.maximum(_RANGE * q_values.std(1, keepdims=True), config.q_range_floor)
    policy = np.exp(-config.c_visit * config.c_scale * shortfall / spread)
    policy /= policy.sum(1, keepdims=True)
    return _Result(
        action=_squash((policy[..., None] * unsquashed).sum(1)),
        policy=policy,
        candidates=candidates,
        root_value=(policy * q_values).sum(1),
        visits=np.ones((batch, count), np.int64),
        q_values=q_values,
        _roll_out=roll_out,
    )


def _roll_out(
    model: Model | CompiledModel, start: Start, depth: int, rows: Array, actions: Array
) -> Iterator[_Step]:
    """These actions from those rows of the start, and then the policy's modes."""
    size = actions.shape[1]
    for left in reversed(range(depth)):
        start, answer = step(model, start, rows, actions, is_last=not left)
        reward, value, policy, discount, _ = answer
        yield _Step(actions, reward, value, discount)
        if left:
            rows, actions = np.arange(len(rows)), _squash(policy[:, :size])


def _mean_return(steps: Iterator[_Step], discount: float) -> Array:
    """Of the n-step returns, over all n."""
    earned: Array | float = 0.0
    weight: Array | float = 1.0
    returns = []
    for taken in steps:
        earned, weight = earned + weight * taken.reward, weight * discount * taken.discount
        returns.append(earned + weight * taken.value)
    return np.asarray(np.mean(returns, 0))


def _check_finite(*arrays: Array) -> None:
    """Each is [B, ...]."""
    if not (is_finite := np.isfinite(np.concatenate(arrays, 1)).all(1)).all():
        raise not_finite(int(is_finite.argmin()))


def _squash(unsquashed: Array) -> Array:
    return np.asarray(np.tanh(unsquashed).clip(-ACTION_LIMIT, ACTION_LIMIT))
