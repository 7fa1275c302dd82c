"""Opens what a run starts from, and refuses what it could not use."""

from typing import TYPE_CHECKING

from mullzero.config import Config
from mullzero.errors import UsageError
from mullzero.runs.stored_agent import StoredAgent
from mullzero.spec import EnvSpec

if TYPE_CHECKING:
    from mullzero.datasets import DataSet
    from mullzero.models import Network
    from mullzero.models.transfer import Transfer


def run_spec(config: Config, spec: EnvSpec) -> EnvSpec:
    """The environment's, once its rules have been checked, if the run is to search with them."""
    if not config.search.uses_rules:
        return spec
    from mullzero.envs.simulators import checked_rules  # which loads Gymnasium

    return checked_rules(config.env, spec)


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


def start_agent(config: Config) -> StoredAgent | None:
    return StoredAgent.find(config.start.weights, to_build=()) if config.start.weights else None


def start_weights(config: Config, network: "Network") -> "Transfer | None":
    """The network's weights, with those layers of `start.weights` that fit it."""
    if not (stored := start_agent(config)):
        return None
    from mullzero.models.transfer import transfer  # needs torch

    same_task = stored.config.env.id == config.env.id
    found = transfer(network, stored.weights, stored.spec, stored.config.model, same_task=same_task)
    if not found.is_useful:
        remedy = f"Set {' '.join(found.other_keys)}" if found.other_keys else "Give other weights"
        raise UsageError(f"No layer of start.weights={config.start.weights} fits. {remedy}.")
    return found
