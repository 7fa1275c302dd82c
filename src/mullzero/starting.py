"""Opens what `start` names, and refuses what the run could not use."""

from pathlib import Path
from typing import TYPE_CHECKING

from mullzero.config import Config
from mullzero.errors import UsageError
from mullzero.spec import EnvSpec
from mullzero.weights import StoredAgent

if TYPE_CHECKING:
    from mullzero.datasets import DataSet


def start_data(config: Config, spec: EnvSpec) -> "DataSet | None":
    if not (name := config.start.data):
        return None
    from mullzero.datasets import DataSet  # an extra

    data = DataSet(name, config.env, spec)
    if data.steps > config.replay.capacity:
        raise UsageError(
            f"The data set {name} has {data.steps:,} steps, and replay.capacity="
            f"{config.replay.capacity} would drop some. Raise it to {data.steps} or more."
        )
    if data.steps + config.budget.env_steps < config.learner.batch_size:
        raise UsageError(
            f"The {data.steps} steps of the data set {name} cannot fill one batch of "
            f"learner.batch_size={config.learner.batch_size}. Lower that, or give more data."
        )
    return data


def start_reward_scale(config: Config) -> float | None:
    """On the same environment, `start.weights` go on with the scale that they learned."""
    if not config.start.weights:
        return None
    stored = StoredAgent.find(Path(config.start.weights))
    return stored.reward_scale if stored.config.env.id == config.env.id else None
