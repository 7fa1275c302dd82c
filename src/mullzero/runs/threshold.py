"""Tells when a run has passed the return at which Gymnasium counts its task as solved."""

from collections.abc import Mapping

from mullzero.config import Config
from mullzero.envs.families.loading import reward_threshold

_MARK = "passed_threshold"


class Threshold:
    """Give it every row of scalars, in order. It tells once, and like a `Diagnosis`."""

    def __init__(self, config: Config) -> None:
        self._config, self._threshold = config, reward_threshold(config.env)
        target = config.budget.target_return
        if self._threshold is not None and target is not None and target <= self._threshold:
            self._threshold = None  # The run stops there by itself.

    def examine(self, row: Mapping[str, float]) -> dict[str, str]:
        threshold = self._threshold
        if threshold is None or "eval_update" not in row or row["eval_return"] < threshold:
            return {}
        self._threshold = None
        return {
            _MARK: f"An evaluation's return of {row['eval_return']:.6g} has passed the reward "
            f"threshold of {self._config.env.id}, {threshold:.12g}. To stop a run once fresh "
            f"episodes confirm that, give it budget.target_return={threshold:.12g}"
        }
