"""Settings of what a new run starts from."""

import os
from typing import Annotated

from pydantic import AfterValidator

from mullzero.base.section import Section
from mullzero.config.store import is_url, plain_url

PathText = Annotated[str, AfterValidator(os.path.expanduser)]


def _plain_place(text: str) -> str:
    return plain_url(text) if is_url(text) else os.path.expanduser(text)  # noqa: PTH111


class StartConfig(Section):
    """What a new run starts from. A resumed run has it already."""

    weights: Annotated[str, AfterValidator(_plain_place)] | None = None
    """A run's folder or store, whose best weights to start from, or an exported agent."""
    data: PathText | None = None
    """A Minari data set, by id or folder, that replay starts with, on top of `budget.env_steps`."""
