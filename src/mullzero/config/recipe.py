"""The default agent, as keys over the plain defaults. docs/tuning.md gives the reasons."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from mullzero.config.pace import BudgetConfig

Keys = dict[str, Any]

_SHORT_RUN_STEPS = 30_000


@dataclass(frozen=True)
class Part:
    """Keys that only make sense together."""

    keys: Keys
    unless: list[str] = field(default_factory=list)
    """Giving one of these another value asks for the plain alternative to all of `keys`."""

    def is_declined(self, given: Mapping[str, Any]) -> bool:
        return any(
            given[key] not in (self.keys.get(key), None) for key in given.keys() & self.unless
        )


def parts(budget: BudgetConfig) -> list[Part]:
    # A short run refreshes its targets too seldom to carry a reward far in small steps.
    is_short = budget.env_steps <= _SHORT_RUN_STEPS
    return [
        Part(
            {
                "search.simulations": 8,
                "search.candidates": 8,
                "search.batch_rounds": True,
                "search.uniform_prior": 0.02,
                "search.q_range_floor": 0.3,
                "search.c_scale": 0.15,
                "search.widened_fraction": 0.5,
                "search.std_magnification": 2,
                "loss.value_weight": 8,
                "loss.reward_weight": 2,
                "actor.exploration": 0.15,
                "replay.alpha": 0,
                "reanalyzer.weights_interval": 20 if is_short else 50,
                "reanalyzer.weights_lag": False,
                "learner.schedule": "cosine",
                "learner.average_updates": 10 if is_short else 50,
            }
        ),
        Part(
            {
                "model.state_norm": "layer",
                "model.consistency": "direct",
                "loss.consistency_weight": 20,
            },
            ["model.state_norm", "model.consistency", "model.predictor_size"]
            + [f"model.{key}" for key in ("projector_layers", "projector_size", "projection_size")],
        ),
        Part(
            {"model.image_state": "vector"},
            [f"model.{key}" for key in ("conv_blocks", "head_channels", "action_planes")],
        ),
        Part(
            {
                "model.scalar_head": "logarithmic",
                "model.value_limit": 2e5,
                "model.reward_limit": 2e3,
                "model.value_atoms": 192,
                "model.reward_atoms": 60,
            },
            ["model.scalar_head", "model.value_atoms", "model.reward_atoms"],
        ),
        Part({"targets.unroll_steps": 2, "model.value_prefix": False}, ["model.value_prefix"]),
        Part(
            {
                "targets.returns": "q_lambda",
                "targets.gae_lambda": 0.9 if is_short else 0.7,
                "targets.td_steps": 10 if is_short else 2,
            },
            ["targets.returns", "targets.aging_steps"],
        ),
        Part(
            {
                "learner.optimizer": "adamw",
                "learner.weight_decay": 0.05,
                "learner.decay_matrices_only": True,
            },
            ["learner.optimizer"],
        ),
        Part({"env.crash_rate": 0.05}),
    ]


def recipe_keys(budget: BudgetConfig, given: Mapping[str, Any]) -> Keys:
    """Dotted keys for a run of this budget. They yield to the dotted keys that are `given`."""
    kept = [part for part in parts(budget) if not part.is_declined(given)]
    return {key: value for part in kept for key, value in part.keys.items()}
