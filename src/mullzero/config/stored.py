"""A config as runs and exported agents store it: whole, and perhaps by an earlier release."""

from typing import Annotated

from pydantic import BeforeValidator

from mullzero.config.loading import merge
from mullzero.config.predated import PREDATED
from mullzero.config.schema import Config
from mullzero.config.secrets import conceal_stored


def _brought_up_to_date(keys: object) -> object:
    return merge(PREDATED, conceal_stored(keys)) if isinstance(keys, dict) else keys


StoredConfig = Annotated[Config, BeforeValidator(_brought_up_to_date)]
