"""Settings of what a new run starts from."""

import os
from typing import Annotated

from pydantic import AfterValidator

from mullzero.base.section import Section

PathText = Annotated[str, AfterValidator(os.path.expanduser)]


class StartConfig(Section):
    """What a new run starts from. A resumed run has it already."""

    weights: PathText | None = None
    """A run's folder or store, whose best weights to start from, or an exported agent."""
    data: PathText | None = None
    """A Minari data set, by id or folder, that replay starts with, on top of `budget.env_steps`."""
