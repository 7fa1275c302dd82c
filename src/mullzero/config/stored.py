"""A config as runs and exported agents store it: whole, and perhaps by an earlier release."""

from typing import Annotated

from pydantic import BeforeValidator

from mullzero.config.loading import merge
from mullzero.config.predated import PREDATED
from mullzero.config.schema import Config

StoredConfig = Annotated[
    Config, BeforeValidator(lambda keys: merge(PREDATED, keys) if isinstance(keys, dict) else keys)
]
