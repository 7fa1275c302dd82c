"""What the learner minimises, and how."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt

from mullzero.base.section import Fraction, ImportPath, Section


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


class LossConfig(Section):
    """The terms of the unrolled loss."""

    value_weight: NonNegativeFloat = 8.0
    """Weight of the value loss. The loss is itself halved, unless `iql_weight` is set."""
    policy_weight: NonNegativeFloat = 1.0
    """Weight of the policy loss."""
    reward_weight: NonNegativeFloat = 2.0
    """Weight of the reward, or value prefix, loss."""
    consistency_weight: NonNegativeFloat = 20.0
    """Weight of the agreement between predicted and observed latent states. MuZero has 0."""
    sketch_weight: NonNegativeFloat = 5.0
    """Weight of the reconstruction loss, with `model.sketch_waves` or `reconstructs_vectors`."""
    terms: Annotated[tuple[ImportPath, ...], BeforeValidator(_listed)] = ()
    """Further terms of [your own](extending.md): one `module:function`, or a list."""
    value_trains_dynamics: bool = True
    """Whether the value and policy of imagined states train the dynamics too. If not, only
    rewards, consistency and reconstruction do."""
    entropy_weight: NonNegativeFloat = 0.05
    """Weight of the entropy bonus of a continuous policy."""
    discrete_entropy_weight: NonNegativeFloat = 0.0
    """The same for a discrete policy. It keeps trying actions that the search cannot yet tell
    apart."""
    entropy_draws: PositiveInt = 8
    """Samples from which the entropy of a continuous policy is estimated."""
    iql_weight: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Weigh predicted values that are too low by this, too high by 1 minus this. `null`: by ½."""
    continuous_policy: Literal["auto", "candidates", "chosen"] = "auto"
    """Fit all the search's candidates, or its chosen action. `auto`: candidates if actions have
    one dimension."""
    augmentation: bool = False
    """Shift and brighten training images at random. Leave it off where single pixels matter."""
    augmentation_shift: Annotated[int, Field(ge=0)] = 4
    """The largest shift, in pixels."""
    augmentation_intensity: Annotated[float, Field(ge=0, lt=0.5)] = 0.05
    """The standard deviation of the change in brightness."""


class OptimizerConfig(Section):
    """The optimiser and the schedule of its learning rate."""

    optimizer: Literal["adamw", "adam", "sgd"] = "adamw"
    """`adam` and `sgd` add the weight decay to the gradient; `adamw` applies it separately."""
    learning_rate: PositiveFloat = 1e-3
    """The rate after its warm-up and before any decay."""
    weight_decay: NonNegativeFloat = 0.05
    """L2 decay."""
    decay_matrices_only: bool = True
    """Spare norms and biases the weight decay, and apply it apart from the gradient."""
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    """SGD's momentum, or Adam's β1."""
    max_gradient_norm: PositiveFloat = 5.0
    """The global norm of the gradient is clipped to this."""
    average_updates: PositiveInt = 20
    """Acting, reanalysis and evaluation get a moving average of the weights over about this many
    updates, which has less of their noise."""
    rate_warmup: Fraction = 0.01
    """The rate rises linearly from 0 over this fraction of all updates."""
    schedule: Literal["constant", "step", "cosine"] = "cosine"
    """What the rate does after its warm-up."""
    decay_updates: PositiveInt = 100_000
    """`step`: the rate drops each time this many updates have passed."""
    decay_factor: Fraction = 0.1
    """`step`: each drop multiplies the rate by this. `cosine`: the run ends at this share of it."""
