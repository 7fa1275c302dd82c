"""Settings of how long a run is, and of how acting and learning wait for each other."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from mullzero.base.section import Section

MOST_COUNTED = 10**12
"""Steps or updates. A version of the weights has 40 bits for its update."""

Count = Annotated[int, Field(ge=0, le=MOST_COUNTED)]


class BudgetConfig(Section):
    """How long the run is."""

    env_steps: Count = 100_000
    """Steps to play. A step is one decision of the agent, whatever the action repeat."""
    target_return: float | None = None
    """Stop once evaluation confirms this mean return. `null`: no early stop."""
    compute: Annotated[float, Field(ge=0.1, le=1000)] = 1.0
    """How much arithmetic to spend on each step, as a multiple of the usual. It buys more updates
    and a wider network, where no key or preset sets those."""
    updates_per_step: Annotated[float, Field(ge=1e-6)] = 0.25
    """Gradient updates for each step after the warm-up."""
    warmup_steps: Count = 1000
    """Steps before the first update, or more if they do not yet fill a batch."""
    offline_updates: Count = 0
    """Further updates after the last step."""


class PaceConfig(Section):
    """How acting and learning wait for each other."""

    scheme: Literal["paced", "free", "rounds"] = "paced"
    """`paced` holds the ratio of updates to steps, `free` lets nobody wait, and `rounds` takes
    turns."""
    slack: Annotated[int, Field(ge=2)] = 16
    """With `paced`: the updates by which either side may run ahead."""
    round_steps: PositiveInt = 200
    """With `rounds`: the steps of a round. Its updates follow from `budget.updates_per_step`."""
    round_offset: NonNegativeInt = 0
    """With `rounds`: the rounds by which actors may run ahead of the learner."""
    round_sweep: bool = False
    """With `rounds`: train on every step of the newest round, in place of drawing by priority."""
    publish_seconds: PositiveFloat | None = None
    """With `free`: give actors fresh weights by the clock, in place of by update count."""
