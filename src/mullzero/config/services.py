"""Settings of each service."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from mullzero.base.section import Fraction, Section
from mullzero.config.start import PathText
from mullzero.config.training import OptimizerConfig

Device = Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")]
Replicas = Annotated[int, Field(ge=1, le=256)]


class InferenceConfig(Section):
    """What the services that search have in common."""

    device: Device = "auto"
    """`auto`, `cpu`, `cuda` or `cuda:N`."""
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """The number format of inference. `auto`: bf16 where the hardware has it and it is faster."""
    batch_limit: PositiveInt = 2048
    """The most positions that are searched at once, which bounds memory."""


class ActorConfig(InferenceConfig):
    """Actors play."""

    replicas: Replicas = 1
    """The actors that `train` starts."""
    environments: Annotated[int, Field(ge=1, le=4096)] = 8
    """The environments of each actor, all searched in one batch."""
    weights_interval: PositiveInt = 20
    """Updates between fresh weights for the actors."""
    random_warmup: bool = True
    """Act at random during the warm-up, in place of searching with untrained weights."""
    exploration: Fraction = 0.15
    """The share of steps in which a random action is held for a random while. It falls to a tenth
    of this by the middle of the run. Above 0, all steps are random until rewards differ.
    In a game it stays, each move is drawn anew, and above 0 games open with random moves."""
    temperatures: Annotated[tuple[tuple[Fraction, PositiveFloat], ...], Field(min_length=1)] = (
        (0.0, 1.0),
        (0.5, 0.5),
        (0.75, 0.25),
    )
    """With pUCT: pairs of a fraction of all updates, and the temperature from then on."""


class ReanalyzerConfig(InferenceConfig):
    """Reanalyzers turn stored steps into batches with fresh targets."""

    replicas: Replicas | Literal["auto"] = "auto"
    """The reanalyzers that `train` starts. `auto`: one, and more while the learner waits for them
    and the machine has room, up to half of `learner.credits`."""
    ratio: Fraction = 0.34
    """The share of each batch that is searched with current weights. The rest keeps the newest
    search result that replay has."""
    reuse: bool = True
    """Search a position once for each version of the weights. `false` searches every time."""
    weights_interval: PositiveInt = 50
    """Updates between fresh weights for the reanalyzers."""
    weights_lag: bool = False
    """Search with the weights of the refresh before the last, which steadies the targets."""

    @property
    def first_replicas(self) -> int:
        """Those that a run begins with."""
        return 1 if self.replicas == "auto" else self.replicas

    def most_replicas(self, learner: "LearnerConfig", cores: int) -> int:
        """Each needs two credits. With asynchronous gradients, more would learn something else."""
        if self.replicas != "auto" or learner.async_gradients:
            return self.first_replicas
        return max(1, min(learner.credits // 2, cores - 1))


def _anchored(opponent: str) -> str:
    """A path is kept whole, so that the run can be used from any folder."""
    return str(Path(opponent).resolve()) if Path(opponent).exists() else opponent


class EvaluatorConfig(InferenceConfig):
    """The evaluator scores weights, keeps the best and stops the run at its target."""

    weights_interval: PositiveInt = 1250
    """Updates between evaluations. A busy evaluator skips to the newest weights."""
    episodes: PositiveInt = 10
    """The episodes of one evaluation."""
    confirm_episodes: Annotated[int, Field(ge=2)] = 100
    """The fresh episodes that must confirm `budget.target_return` before the run stops."""
    opponent: Annotated[PathText, AfterValidator(_anchored)] = "random"
    """Whom a game's agent is scored against: `random`, `mcts:N` for OpenSpiel's bot with N
    simulations, or another run's folder or exported file."""
    baseline: Annotated[str, Field(pattern=r"^(random|[\w.-]+:\w+)$")] | None = None
    """`random`, or your `module:function`. It plays the evaluations' episodes once, and its return
    is drawn as a line in the plots."""


class LearnerConfig(OptimizerConfig):
    """The learner updates the model."""

    device: Device = "auto"
    """`auto`, `cpu`, `cuda` or `cuda:N`."""
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """The number format of updates. `auto`: bf16 where the hardware has it and it is faster."""
    batch_size: PositiveInt = 64
    """Samples in an update."""
    credits: Annotated[int, Field(ge=1, le=1024)] = 8
    """The most batches in the making or waiting. Each reanalyzer needs two to stay busy."""
    checkpoint_updates: PositiveInt = 10_000
    """Updates between checkpoints, unless `checkpoint_seconds` pass first."""
    checkpoint_seconds: PositiveFloat = 10.0
    """Seconds between checkpoints: the most training that a crash costs."""
    checkpoints_kept: Annotated[int, Field(ge=2)] = 3
    """The newest checkpoints that stay on disk."""
    replicas: Replicas = 1
    """Learner processes (ranks) that share each batch, with one GPU each if there are any."""
    async_gradients: bool = False
    """Have reanalyzers send the gradients of their batches, and apply each as it arrives."""
    max_staleness: NonNegativeInt = 8
    """With `async_gradients`: drop a gradient whose model is more updates behind than this."""
    direct_weights: bool = False
    """Broadcast weights to actors and reanalyzers through `torch.distributed`. The parameter server
    then serves only those that are in no group."""

    def check_ranks(self, ranks: int) -> None:
        """Raise a ValueError if so many ranks make no sense, whoever starts them."""
        if ranks > 1 and self.async_gradients:
            raise ValueError(
                f"learner.async_gradients leaves no backward pass for {ranks} ranks to share. "
                "Run one learner, and raise reanalyzer.replicas."
            )
        if ranks > 1 and self.batch_size < 2 * ranks:  # a batch norm cannot do with less
            raise ValueError(
                f"learner.batch_size={self.batch_size} cannot give two samples to each of {ranks} "
                "ranks. Raise it, or lower learner.replicas."
            )

    @model_validator(mode="after")
    def _check_replicas(self) -> Self:
        self.check_ranks(self.replicas)
        return self


class ReplayConfig(Section):
    """Replay stores steps and draws batches from them."""

    capacity: PositiveInt = 200_000
    """The steps that are kept. The oldest are evicted."""
    window: PositiveInt | None = None
    """Draw only from this many newest steps. `null`: from all."""
    alpha: NonNegativeFloat = 0.0
    """Steps are drawn in proportion to priority to this power. 0 is uniform."""
    beta: Fraction = 0.4
    """The exponent of the importance weights at the start. It rises to 1 over the run."""
    min_weight: Fraction = 0.1
    """The floor of the importance weights."""
    lease_seconds: PositiveFloat = 10.0
    """How long an actor may be silent before its steps go to others."""


class WatchdogConfig(Section):
    """What counts as stuck, and when to give up."""

    stall_seconds: PositiveFloat = 300.0
    """A service is restarted when one piece of work, such as an environment's step, takes this
    long, or when it is silent for this long."""
    max_restarts: NonNegativeInt = 5
    """The run fails when one service has crashed more often than this in a row."""


class TlsConfig(Section):
    """TLS for all services. The paths are those on each service's own machine."""

    certificate: PathText
    """The PEM certificate that every service presents. It must name `mullzero`."""
    key: PathText
    """Its PEM private key."""
    authority: PathText
    """The PEM certificate that signed it, or the certificate itself if it is self-signed."""
