"""The shape of the networks. The defaults are small enough to train quickly on a CPU."""

from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    JsonValue,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from mullzero.base.section import ImportPath, Section
from mullzero.spec import ArraySpec, EnvSpec

Atoms = Annotated[int, Field(ge=2)]

RECONSTRUCTION_KEYS = ("sketch_waves", "reconstructs_vectors")
"""They give the learner a head that is no part of the weights."""
_MOST_PAIRED_PLANES = 12
"""The pairs grow with their square."""
_LONGEST_PAIRED_SIDE = 20


class ModelConfig(Section):
    """The networks. The convolutional one serves pictures with `image_state=grid`."""

    factory: ImportPath | None = None
    """Your own encoder and dynamics, as `module:callable`: (spec, this section) gives a `Body`."""
    kwargs: dict[str, JsonValue] = Field(default={})
    """Keyword arguments for the factory."""
    flatten_images: bool = False
    """Feed images to the vector network, which is much faster on small grids."""

    image_state: Literal["grid", "vector"] = "vector"
    """Whether the convolutional network's state stays a grid, or its convolutions feed the vector
    network, whose imagined steps cost far less."""
    pair_reach: Annotated[int, Field(ge=0, le=10)] = 0
    """With a vector state, a grid of up to 12 planes and 20 cells a side is read as the pairs of
    things that are at most so many cells apart. 0: by convolutions. Games never are."""
    crowd_gain: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The input gain of multi-object planes, where a grid read as pairs also has a plane with a
    single lit cell, as a player's. Pairs of two multi-object planes count by the square of this."""
    camera_waves: Annotated[int, Field(ge=0, le=16)] = 0
    """With a vector state, a camera's feature maps become Fourier features, with so many cosine
    frequencies along each side. 0 keeps their cells, which has more detail but learns slower."""

    latent_size: PositiveInt = 64
    """Vector network: the width of a latent state."""
    hidden_size: PositiveInt = 128
    """The width of hidden layers. It stands in for each `_size` below that is `null`."""
    encoder_layers: NonNegativeInt = 2
    """Vector network: hidden layers between the observation and its latent state."""
    dynamics_layers: PositiveInt = 2
    """Vector network: hidden layers between a state and action, and the change in the state."""
    gated_dynamics: bool = True
    """Vector network: the action also multiplies the last of those layers, by gains of its own."""
    blocks: NonNegativeInt = 0
    """Vector network: residual blocks that end the encoder, and as many that end the dynamics."""
    normalize_observations: bool = True
    """Vector network: standardise each input by its running mean and variance."""
    octaves: Annotated[int, Field(ge=0, le=64)] = 0
    """Vector network: each number of a vector also comes as its logarithm, and as a flag for each
    of so many doublings. Standardised alone, small counts look alike beside large ones."""
    standardizer: Literal["exact", "damped"] = "exact"
    """`exact` serves any scale and offset. `damped` starts from numbers of size 1, and magnifies
    none more than 316 times."""

    channels: PositiveInt = 16
    """Convolutional network: the channels of a latent state."""
    conv_blocks: NonNegativeInt = 1
    """Convolutional network: residual blocks at each resolution, and in the dynamics."""
    downsample: Literal["auto"] | Annotated[int, Field(ge=0, le=64)] = "auto"
    """Convolutional network: how often the image is halved. `auto`: until no side exceeds 10."""
    head_channels: PositiveInt = 4
    """Convolutional network: the channels that a head keeps before it flattens a state."""
    action_planes: Literal["one_hot", "index"] = "one_hot"
    """Convolutional network: a discrete action as one plane per action, or as one plane a / A."""

    outcomes: Annotated[int, Field(ge=0, le=1024)] = 0
    """Stochastic MuZero: an action leads to an afterstate, from which chance picks one of so many
    learned outcomes. 0: an action has one result."""
    predicts_ends: bool = False
    """Each step predicts whether the episode goes on, and which actions are then legal, as it
    always does in a game or a model of chance or of flags. Otherwise an end is a value of 0."""
    action_embedding: PositiveInt | None = None
    """The width, or the channels, of an encoded action. `null`: half a state's."""
    normalization: Literal["layer", "batch"] = "layer"
    """The normalisation layer of the heads, and of the whole convolutional network."""
    state_norm: bool | Literal["layer"] = "layer"
    """Scale each latent state, real or imagined: `true` to [0, 1], as MuZero does, and `layer` to
    mean 0 and variance 1."""

    head_blocks: NonNegativeInt = 0
    """Residual blocks that open each head. For images, one set that value and policy share."""
    head_layers: NonNegativeInt = 2
    """Hidden layers of the reward, value and policy heads."""
    head_size: PositiveInt | None = None
    """The width of the heads' hidden layers."""
    policy_head_size: PositiveInt | None = None
    """The same for the policy head. `null`: `head_size`."""
    value_heads: PositiveInt = 1
    """Value heads. With several, the search takes the lower of two, which curbs optimism."""

    consistency: Literal["projected", "direct", "observation"] = "direct"
    """Compare an imagined state with the real one by the cosine of their projections, as
    EfficientZero does, or by their squared distance, which needs a `state_norm`. With
    `observation`, the dynamics predict the next observation's flags, which are encoded anew."""
    projector_layers: NonNegativeInt = 1
    """Hidden layers of the projector, through which the consistency loss compares states."""
    projector_size: PositiveInt | None = None
    """The width of the projector's hidden layers."""
    projection_size: PositiveInt | None = None
    """The width of what the consistency loss compares."""
    predictor_size: PositiveInt | None = None
    """The hidden width of the predictor, which follows the projector on the predicted side."""
    sketch_waves: Annotated[int, Field(ge=0, le=32)] = 0
    """Each state, real or imagined, learns to reconstruct the cameras coarsely, as so many Fourier
    coefficients along each side, and so keeps track of where things are. 0 turns this off."""
    reconstructs_vectors: bool = False
    """The same for an observation with no picture: each state learns to reconstruct all of it."""

    value_prefix: bool = False
    """Predict the sum of rewards since the last reset, with an LSTM, in place of each reward."""
    prefix_horizon: PositiveInt = 5
    """The value prefix and its LSTM are reset after this many steps."""
    lstm_size: PositiveInt = 64
    """The width of the value prefix's LSTM."""

    caution: NonNegativeFloat = 0.0
    """In play, a range of Q values counts as at least so many times the value's usual error in
    training, so that the search overrules the policy only for a clear gain. 0 turns this off."""

    scalar_head: Literal["categorical", "logarithmic", "symlog"] = "logarithmic"
    """Predict a value or reward as a distribution over bins (atoms), spaced by square roots
    (`categorical`) or by ratios (`logarithmic`), or as one unbounded number on a log scale."""
    value_limit: PositiveFloat = 2e5
    """With atoms: values are clipped to ± this, after `env.reward_scale`."""
    reward_limit: PositiveFloat = 2e3
    """Likewise for one reward. A value prefix gets `prefix_horizon` times as much."""
    value_atoms: Atoms = 192
    """The bins of a value."""
    reward_atoms: Atoms = 60
    """The bins of a reward."""

    @model_validator(mode="after")
    def _check_parts(self) -> Self:
        if self.kwargs and not self.factory:
            raise ValueError("model.kwargs are for a model.factory, and there is none")
        if self.outcomes and self.value_prefix:
            raise ValueError(
                "model.value_prefix cannot serve a model of chance: set model.outcomes=0"
            )
        if self.outcomes and self.predicts_observations:
            raise ValueError(
                "model.consistency=observation cannot serve a model of chance: set "
                "model.consistency=projected, or model.outcomes=0"
            )
        return self

    @property
    def predicts_observations(self) -> bool:
        return self.consistency == "observation"

    def learns_rules(self, spec: EnvSpec) -> bool:
        """Whether a step predicts who moves next, if anybody, and which actions are then legal."""
        return self.predicts_ends or self.tells_ends_apart(spec)

    def tells_ends_apart(self, spec: EnvSpec) -> bool:
        """A single agent's latent state may instead stand for outcomes of which only some end."""
        return spec.has_turns or self.predicts_observations or bool(self.outcomes)

    @property
    def reward_horizon(self) -> int:
        """How many rewards the reward head sums before it starts again: 1 without the prefix."""
        return self.prefix_horizon if self.value_prefix else 1

    def octaves_of(self, spec: EnvSpec) -> int:
        return self.octaves if len(spec.frame_shape) == 1 and not self.factory else 0

    def sees_pairs(self, array: ArraySpec, spec: EnvSpec) -> bool:
        if not self.pair_reach or array.kind != "grid" or spec.is_game:
            return False
        is_built_in = not (self.factory or self.flatten_images)
        ends_flat = spec.is_record or self.image_state == "vector"
        planes, *sides = spec.input_shapes[array.name][-3:]
        is_small = planes <= _MOST_PAIRED_PLANES and max(sides) <= _LONGEST_PAIRED_SIDE
        return is_built_in and ends_flat and is_small
