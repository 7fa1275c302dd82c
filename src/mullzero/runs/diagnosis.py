"""Reads a run's scalars for the usual reasons why it does not learn, and for when it has."""

from collections import deque
from collections.abc import Callable, Mapping
from itertools import pairwise
from statistics import mean, stdev

from mullzero.base.numbers import figure
from mullzero.config import Config
from mullzero.envs.families.loading import reward_threshold

Row = Mapping[str, float]

_STEPS_WITHOUT_REWARD = 2000
_SETTLING_UPDATES = 20
_COLLAPSED_UPDATES = 500
_CERTAIN_NATS = 0.02
_SATURATED_NATS = -3.0
"""Only continuous actions have a negative entropy. One this low means actions at their bounds."""
_LEAST_SPREAD = 0.01
_PLATEAU_UPDATES, _PLATEAU_EVALUATIONS = 2000, 4


class Diagnosis:
    """Give it every row of scalars, in order. It makes each finding once."""

    def __init__(self, config: Config) -> None:
        self._checks: dict[str, Callable[[Row], str | None]] = {
            "warned_no_reward": _NoReward(config),
            "warned_clipped_targets": lambda row: _clipped_targets(row, config),
            "warned_collapsed_policy": _Collapse(),
            "warned_collapsed_states": _SameStates(),
            "warned_plateau": _Plateau(config),
        }
        threshold, target = reward_threshold(config.env), config.budget.target_return
        if threshold is not None and (target is None or target > threshold):  # or it stops there
            self._checks["passed_threshold"] = lambda row: _passed(row, config.env.id, threshold)

    def examine(self, row: Row) -> dict[str, str]:
        """New findings, by the name of the scalar that marks each as made."""
        findings = {name: text for name, check in self._checks.items() if (text := check(row))}
        for name in self._checks.keys() & {*findings, *row}:
            del self._checks[name]
        return findings


class _NoReward:
    """Replay reports a reward scale from its first reward on."""

    def __init__(self, config: Config) -> None:
        patience = max(_STEPS_WITHOUT_REWARD, 2 * config.budget.warmup_steps)
        self._steps = min(patience, config.budget.env_steps or 1, config.replay.capacity)
        self._rewarded = False

    def __call__(self, row: Row) -> str | None:
        self._rewarded |= "reward_scale" in row
        steps = row.get("replay_steps", 0)
        if self._rewarded or steps < self._steps or row["updates"] < _SETTLING_UPDATES:
            return None
        return (
            f"All {steps:,.0f} steps so far have paid a reward of 0, so there is nothing to learn "
            "from. Check that the environment pays any. If rewards are rare, add some for "
            "progress, or give start.data a few episodes that earn one."
        )


def _clipped_targets(row: Row, config: Config) -> str | None:
    if not row.get("clipped_targets_total"):
        return None
    model = config.model
    return (
        "Some values or rewards are too large for the network, so it cannot tell them apart. "
        f"Raise model.value_limit ({model.value_limit:g}) or model.reward_limit "
        f"({model.reward_limit:g}), lower env.reward_scale ({row.get('reward_scale', 1):.3g}), or "
        "set model.scalar_head=symlog."
    )


def _passed(row: Row, env_id: str, threshold: float) -> str | None:
    """The return at which Gymnasium counts the task as solved."""
    if "eval_update" not in row or row["eval_return"] < threshold:
        return None
    return (
        f"An evaluation's return of {figure(row['eval_return'], 6)} has passed the reward "
        f"threshold of {env_id}, {threshold:.12g}. To stop a run once fresh episodes confirm that, "
        f"give it budget.target_return={threshold:.12g}"
    )


class _Collapse:
    """A policy that has solved its task is certain too, so the return must also be poor."""

    def __init__(self) -> None:
        self._first_return: float | None = None  # of the policy while it was still undecided
        self._certain_since: float | None = None  # in updates

    def __call__(self, row: Row) -> str | None:
        entropy = row.get("policy_entropy")
        if entropy is not None:
            if not (0 <= entropy < _CERTAIN_NATS or entropy < _SATURATED_NATS):
                self._certain_since = None
            elif self._certain_since is None:
                self._certain_since = row["updates"]
        if self._first_return is None and self._certain_since is None:
            self._first_return = row.get("train_return")
        if self._first_return is None or self._certain_since is None or "eval_return" not in row:
            return None
        lasted = row["eval_update"] - self._certain_since
        if lasted < _COLLAPSED_UPDATES or row["eval_return"] > self._first_return:
            return None
        return (
            f"The policy has collapsed: for {lasted:,.0f} updates it has been all but certain of "
            f"its actions, yet it scores {figure(row['eval_return'])}, and scored "
            f"{figure(self._first_return)} at the start. Lower learner.learning_rate, raise "
            "search.q_range_floor or, if actions are continuous, raise loss.entropy_weight."
        )


class _SameStates:
    """Equal states satisfy the consistency loss, and leave the heads nothing to read."""

    def __init__(self) -> None:
        self._differed = 0.0  # the latest update at which they did

    def __call__(self, row: Row) -> str | None:
        if (spread := row.get("latent_spread")) is None:
            return None
        if spread >= _LEAST_SPREAD:
            self._differed = row["updates"]
        if row["updates"] - self._differed < _COLLAPSED_UPDATES:
            return None
        return (
            f"The representation has collapsed: all observations get nearly one state (a spread of "
            f"{spread:.2g}). If the observations do differ, lower loss.consistency_weight or "
            "learner.learning_rate."
        )


class _Plateau:
    """Halfway through the run, evaluations are within their noise of the first games played."""

    def __init__(self, config: Config) -> None:
        self._least_steps = config.budget.env_steps / 2
        self._first_return: float | None = None
        self._scores: deque[float] = deque(maxlen=_PLATEAU_EVALUATIONS)
        # Other weights or data may play well from the start.
        self._starts_blind = config.start == type(config.start)()

    def __call__(self, row: Row) -> str | None:
        if self._first_return is None and row["updates"] < _PLATEAU_UPDATES / 2:
            self._first_return = row.get("train_return")
        if self._first_return is None or "eval_return" not in row or not self._starts_blind:
            return None
        self._scores.append(row["eval_return"])
        is_late = row["updates"] >= _PLATEAU_UPDATES and row["env_steps"] >= self._least_steps
        if not is_late or len(self._scores) < _PLATEAU_EVALUATIONS:
            return None
        # The spread of the steps between scores, since that of the scores would count a rise.
        noise = stdev(later - earlier for earlier, later in pairwise(self._scores))
        if (score := mean(self._scores)) > self._first_return + noise / 2:
            return None
        return (
            f"After {row['env_steps']:,.0f} steps the agent scores {figure(score)}, and its first "
            f"games, which were all but random, scored {figure(self._first_return)}. If what it "
            "needs to know lies in earlier observations, set env.history. If one action changes "
            "little, raise env.action_repeat. If rewards come late, raise targets.discount."
        )
