"""Settings of what a new run starts from."""

from mullzero.config.section import Section


class StartConfig(Section):
    """What a new run starts from. A resumed run has it already."""

    weights: str | None = None
    """A run's folder or an exported file, as the learner finds it, whose weights to start from."""
    data: str | None = None
    """A Minari data set, by id or by folder, whose episodes replay starts with."""
