"""The whole config, and the rules that span its sections."""

from typing import Annotated, Any, Self

from pydantic import (
    BeforeValidator,
    NonNegativeInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from mullzero.base.section import Section
from mullzero.config.env import EnvConfig
from mullzero.config.model import ModelConfig
from mullzero.config.pace import MOST_COUNTED, BudgetConfig, PaceConfig
from mullzero.config.rules import derived_keys
from mullzero.config.search import SearchSection
from mullzero.config.secrets import conceal, conceal_stored
from mullzero.config.services import (
    ActorConfig,
    EvaluatorConfig,
    LearnerConfig,
    ReanalyzerConfig,
    ReplayConfig,
    TlsConfig,
    WatchdogConfig,
)
from mullzero.config.start import StartConfig
from mullzero.config.store import StoreConfig
from mullzero.config.targets import TargetsConfig
from mullzero.config.tracking import TrackingConfig
from mullzero.config.training import LossConfig
from mullzero.migrations import with_predated


class Config(Section):
    """Everything that decides a run."""

    seed: NonNegativeInt = 0
    """Every random stream of the run derives from it."""
    env: EnvConfig
    start: StartConfig = StartConfig()
    budget: BudgetConfig = BudgetConfig()
    pace: PaceConfig = PaceConfig()
    model: ModelConfig = ModelConfig()
    search: SearchSection = SearchSection()
    targets: TargetsConfig = TargetsConfig()
    loss: LossConfig = LossConfig()
    actor: ActorConfig = ActorConfig()
    replay: ReplayConfig = ReplayConfig()
    reanalyzer: ReanalyzerConfig = ReanalyzerConfig()
    learner: LearnerConfig = LearnerConfig()
    evaluator: EvaluatorConfig = EvaluatorConfig()
    watchdog: WatchdogConfig = WatchdogConfig()
    store: StoreConfig = StoreConfig()
    tracking: TrackingConfig = TrackingConfig()
    tls: TlsConfig | None = None

    @property
    def actor_instances(self) -> int:
        """The environments of each actor. Within `env.instances`, one is left for the evaluator."""
        if self.env.instances is None:
            return self.actor.environments
        return min(self.actor.environments, max(1, (self.env.instances - 1) // self.actor.replicas))

    @property
    def evaluator_instances(self) -> int | None:
        """The most that it may have. If `env.instances` is 1, that is the actor's too."""
        if self.env.instances is None:
            return None
        return max(1, self.env.instances - self.actor.replicas * self.actor_instances)

    @property
    def steps_for_a_batch(self) -> int:
        """Steps that surely hold a batch, though the newest of each episode cannot be drawn."""
        environments = self.actor.replicas * self.actor_instances
        return self.learner.batch_size + environments * (self.targets.look_ahead - 1)

    @property
    def least_steps(self) -> int:
        """The smallest `budget.env_steps` that leaves a batch and an update."""
        rounds, ratio = self.pace.scheme == "rounds", self.budget.updates_per_step
        after_warmup = self.pace.round_steps if rounds else int(1 / ratio) + 1
        return max(self.budget.warmup_steps + after_warmup, self.learner.batch_size)

    @model_validator(mode="before")
    @classmethod
    def _follow_rules(cls, keys: Any, info: ValidationInfo) -> Any:
        """As `load_config` does without a spec. A context says that they have been followed."""
        if isinstance(keys, dict) and not info.context:
            for key, value in derived_keys(keys, None).items():
                section, name = key.split(".")
                if isinstance(given := keys.get(section, {}), dict):
                    keys = keys | {section: {name: value} | given}
        return keys

    @field_validator("model")
    @classmethod
    def _conceal(cls, model: ModelConfig) -> ModelConfig:
        return model.model_copy(update={"kwargs": conceal(model.kwargs, "model.kwargs")})

    @model_validator(mode="after")
    def _check_budget(self) -> Self:
        budget, batch_size = self.budget, self.learner.batch_size
        if budget.env_steps < batch_size and not self.start.data:
            raise ValueError(
                f"budget.env_steps={budget.env_steps} cannot fill one batch of "
                f"learner.batch_size={batch_size}. Raise the budget or lower the batch size."
            )
        online = max(0, budget.env_steps - budget.warmup_steps) * budget.updates_per_step
        if online < 1 and not budget.offline_updates:
            raise ValueError(
                f"budget.env_steps={budget.env_steps} leaves no update after "
                f"budget.warmup_steps={budget.warmup_steps}. Raise the one or lower the other."
            )
        if online + budget.offline_updates > MOST_COUNTED:
            raise ValueError(
                f"The budget comes to more than {MOST_COUNTED:,} updates, the limit. "
                "Lower budget.env_steps or budget.updates_per_step."
            )
        if self.search.simulations == 0:
            raise ValueError("search.simulations=0 gives the policy no target. Use 1 or more.")
        return self

    @model_validator(mode="after")
    def _check_instances(self) -> Self:
        instances, actors = self.env.instances, self.actor.replicas
        if instances and actors > max(1, instances - 1):
            raise ValueError(
                f"env.instances={instances} is too few for actor.replicas={actors} and the "
                f"evaluator. Raise it, or set actor.replicas={max(1, instances - 1)}."
            )
        return self

    @model_validator(mode="after")
    def _check_direct_weights(self) -> Self:
        if self.learner.direct_weights and self.tls:
            raise ValueError(
                "learner.direct_weights would send the weights unencrypted, since "
                "torch.distributed does not use tls. Drop either."
            )
        return self

    @model_validator(mode="after")
    def _check_search_model(self) -> Self:
        unroll, algorithm = self.targets.unroll_steps, self.search.algorithm
        if not self.search.uses_rules:
            if not unroll:
                raise ValueError(
                    "targets.unroll_steps=0 trains no dynamics, which search.model=learned needs. "
                    "Use 1 or more, or set search.model=rules."
                )
            return self
        conflicts = {
            f"targets.unroll_steps={unroll} trains dynamics": unroll,
            "model.value_prefix=true predicts rewards": self.model.value_prefix,
            "start.data holds no states to search from": self.start.data,
            f"search.algorithm={algorithm} steps through a learned model": ":" in algorithm,
        }
        if conflict := next((text for text, holds in conflicts.items() if holds), None):
            raise ValueError(
                f"{conflict}, so it cannot serve with search.model=rules. "
                "Change it, or set search.model=learned."
            )
        return self

    @model_validator(mode="after")
    def _check_prefix(self) -> Self:
        if (horizon := self.model.reward_horizon) > max(1, self.targets.unroll_steps):
            raise ValueError(
                f"model.value_prefix with model.prefix_horizon={horizon} has the search use steps "
                f"that targets.unroll_steps={self.targets.unroll_steps} never trains. "
                f"Lower the horizon, or set targets.unroll_steps={horizon}."
            )
        return self

    @model_validator(mode="after")
    def _check_replay(self) -> Self:
        for key, steps in (("capacity", self.replay.capacity), ("window", self.replay.window)):
            if steps is not None and steps < self.steps_for_a_batch:
                raise ValueError(
                    f"replay.{key}={steps} may never hold a batch of steps with their look-ahead. "
                    f"Raise it to {self.steps_for_a_batch}, or lower learner.batch_size or "
                    "targets.td_steps."
                )
        return self

    @model_validator(mode="after")
    def _check_pace(self) -> Self:
        pace, ratio = self.pace, self.budget.updates_per_step
        if pace.scheme == "paced" and pace.slack < ratio:
            raise ValueError(
                f"pace.slack={pace.slack} is less than the {ratio:g} updates of one step, so both "
                "sides would wait for ever. Raise it or lower budget.updates_per_step."
            )
        if pace.scheme != "rounds" and (pace.round_offset or pace.round_sweep):
            raise ValueError("pace.round_offset and pace.round_sweep need pace.scheme=rounds.")
        if pace.scheme != "free" and pace.publish_seconds:
            raise ValueError("pace.publish_seconds needs pace.scheme=free.")
        if pace.scheme == "rounds":
            self._check_rounds()
        return self

    def _check_rounds(self) -> None:
        steps, warmup = self.pace.round_steps, self.budget.warmup_steps
        updates = steps * self.budget.updates_per_step
        if round(updates) < 1 or abs(updates - round(updates)) > 1e-9:
            raise ValueError(
                f"pace.round_steps={steps} times budget.updates_per_step gives {updates:g} updates "
                "a round. Choose them so that it is a whole number, as pace.scheme=rounds needs."
            )
        if (self.budget.env_steps - warmup) % steps:
            raise ValueError(
                f"The {self.budget.env_steps - warmup} steps after the warm-up are no multiple of "
                f"pace.round_steps={steps}. Change that or budget.env_steps."
            )
        if warmup + steps < self.steps_for_a_batch:
            raise ValueError(
                "The first round may end before a batch can be drawn. "
                f"Raise budget.warmup_steps to {self.steps_for_a_batch - steps}, or lower "
                "targets.td_steps."
            )
        if self.pace.round_sweep and round(updates) * self.learner.batch_size < steps:
            raise ValueError(
                f"The {updates:g} batches of a round cannot hold its {steps} steps, as "
                "pace.round_sweep needs. Raise learner.batch_size or budget.updates_per_step."
            )
        if self.pace.round_sweep and self.replay.capacity < steps * (self.pace.round_offset + 1):
            raise ValueError(
                f"replay.capacity={self.replay.capacity} would evict a round before "
                f"pace.round_sweep reaches it. Raise it to {steps * (self.pace.round_offset + 1)}."
            )


def _up_to_date(keys: object) -> object:
    return with_predated(conceal_stored(keys)) if isinstance(keys, dict) else keys


StoredConfig = Annotated[Config, BeforeValidator(_up_to_date)]
"""As runs and exported agents store it: whole, and perhaps by an earlier release."""
