"""Gathers what a new run's config follows from: its environment's spec and its first weights."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

from mullzero.config import Config
from mullzero.config.env import EnvConfig
from mullzero.config.loading import Keys, env_to_describe, given_keys, merge, resolve, source_keys
from mullzero.config.start import StartConfig
from mullzero.errors import MullZeroError, UsageError
from mullzero.spec import EnvSpec

Describe = Callable[[EnvConfig], EnvSpec]


def describe(env: EnvConfig) -> EnvSpec:
    from mullzero import envs  # Only here, since Gymnasium is slow to load.

    return envs.describe(env)


def training_config(
    source: str | Path, overrides: Iterable[str] | Mapping[str, Any] = ()
) -> Config:
    """`load_config` as a new run has it, which may build the environment."""
    return complete(merge(source_keys(source), given_keys(overrides)))


def complete(keys: Keys, describe: Describe = describe) -> Config:
    return resolve(keys, *gather(keys, describe))


def gather(keys: Keys, describe: Describe = describe) -> tuple[EnvSpec | None, Config | None]:
    """The spec, and the config of `start.weights`. Either is None where it has no say."""
    spec, started = None, None
    if env := env_to_describe(keys):
        # A preset resolves where its simulator is missing. Training then says what to install.
        with suppress(UsageError) if "preset" in keys else nullcontext():
            spec = describe(env)
    # `resolve` names a wrong key, and a run that needs missing weights says so.
    with suppress(ValueError, MullZeroError):
        if weights := StartConfig.model_validate(keys.get("start", {})).weights:
            from mullzero.runs.stored_agent import StoredAgent  # which loads gRPC

            started = StoredAgent.find(weights, to_build=()).config
    return spec, started
