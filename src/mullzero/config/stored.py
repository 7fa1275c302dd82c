"""A config as runs and exported agents store it: whole, and perhaps by an earlier release."""

from typing import Annotated

from pydantic import BeforeValidator

from mullzero.config.loading import Keys, merge
from mullzero.config.schema import Config

PREDATED: Keys = {
    "tracking": {"wandb": False, "mlflow": False, "project": "mullzero", "wait_seconds": 30.0},
}
"""For each key that is newer than release 0.1, nested: the value that behaves as before."""

StoredConfig = Annotated[
    Config, BeforeValidator(lambda keys: merge(PREDATED, keys) if isinstance(keys, dict) else keys)
]
