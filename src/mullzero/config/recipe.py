"""The default agent, as keys over the plain defaults. docs/tuning.md gives the reasons."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from mullzero.config.derived import Traits
from mullzero.config.pace import BudgetConfig

Keys = dict[str, Any]

_SHORT_RUN_STEPS = 30_000
_SMALL_GAME_STEPS = 300_000
_EVALUATIONS = 20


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


def recipe_keys(budget: BudgetConfig, traits: Traits, given: Mapping[str, Any]) -> Keys:
    """Dotted keys for such a run. They yield to the dotted keys that are `given`."""
    is_long = budget.env_steps > _SHORT_RUN_STEPS
    parts = [
        *_search(traits, is_long=is_long),
        *_network(traits, is_long=is_long),
        *_targets(traits, is_long=is_long),
        *_training(traits, is_long=is_long),
        *_evaluation(traits, budget, given),
        *(_short_and_small() if _is_short_and_small(traits, is_long=is_long) else ()),
        *(_game(traits, budget) if traits.is_game else ()),
    ]
    kept = [part for part in parts if not part.is_declined(given)]
    return {key: value for part in kept for key, value in part.keys.items()}


def _search(traits: Traits, *, is_long: bool) -> Iterator[Part]:
    width = 16 if traits.has_many_actions else 8
    # Only a long run's values get exact enough for small differences between them to be true.
    trusts_values = is_long and not traits.samples_actions
    # Such a policy follows the faintest slope to a corner, where nothing new is ever seen.
    imitates_one_candidate = traits.is_continuous and traits.has_many_actions
    searches_all = traits.is_tabular or not (is_long or traits.has_many_actions)
    yield Part(
        {
            "search.simulations": width,
            "search.candidates": width,
            "search.batch_rounds": True,
            "search.uniform_prior": 0.02,
            "search.q_range_floor": 0.05 if trusts_values else 0.3,
            "search.c_scale": 0.15,
            "search.widened_fraction": 0.5,
            "search.std_magnification": 2,
            "search.candidate_noise": 0.3 if is_long and imitates_one_candidate else 0,
            "actor.exploration": 0.3 if traits.is_tabular else 0.15,
            "reanalyzer.ratio": 1.0 if searches_all else 0.34,
            "reanalyzer.weights_interval": 50 if is_long else 20,
            "reanalyzer.weights_lag": False,
        }
    )
    if traits.is_tabular and _weighs_each_action(traits, is_long=is_long):
        # One step. Under chance a second would borrow the luck that led replay to its action.
        width = min(width, max(2, traits.action_size))
        yield Part(
            {
                "search.algorithm": "gumbel",
                "search.simulations": width,
                "search.candidates": width,
                # Only trying an action again corrects its value, if it was unlucky at first.
                "search.uniform_prior": 0.8,
            },
            ["search.algorithm"],
        )


def _network(traits: Traits, *, is_long: bool) -> Iterator[Part]:
    weighs_each = _weighs_each_action(traits, is_long=is_long)
    is_deep = is_long and not (traits.is_tabular or (weighs_each and traits.has_pictures))
    is_wide = is_deep or traits.has_pictures or (traits.samples_actions and traits.has_many_actions)
    layers = {f"model.{name}_layers": 1 + is_deep for name in ("encoder", "dynamics", "head")}
    yield Part({"model.hidden_size": 128 if is_wide else 64, **layers})
    yield Part({"model.gated_dynamics": weighs_each})
    is_paired = is_long and traits.has_pictures and not traits.is_game
    yield Part(
        {"model.pair_reach": 3 if is_paired else 0, "model.crowd_gain": 1 / 32 if is_paired else 1},
        ["model.channels", "model.downsample"],
    )
    # Smooth physics can be predicted closely. Elsewhere the error that must remain would, at such
    # a weight, drown the value's.
    is_smooth = is_long and traits.is_continuous and not traits.has_pictures
    is_filmed = weighs_each and traits.has_camera
    rough_weight = 5 if is_filmed else 20
    yield Part(
        {
            "model.state_norm": "layer",
            "model.consistency": "direct",
            "loss.consistency_weight": 200 if is_smooth else rough_weight,
        },
        ["model.state_norm", "model.consistency", "model.predictor_size"]
        + [f"model.{key}" for key in ("projector_layers", "projector_size", "projection_size")],
    )
    # Many choices together all but name a sample, and the dynamics would learn its luck by heart.
    yield Part(
        {"loss.value_trains_dynamics": traits.is_continuous or not traits.samples_actions},
        ["model.consistency", "loss.consistency_weight"],
    )
    of_grid_state = [f"model.{key}" for key in ("conv_blocks", "head_channels", "action_planes")]
    yield Part({"model.image_state": "vector"}, of_grid_state)
    yield Part(
        {
            "model.image_state": "vector",  # Repeated, so that only `grid` declines the rest.
            "model.camera_waves": 4 if is_filmed else 0,
            "model.sketch_waves": 8 if is_filmed else 0,
            "loss.augmentation": is_filmed,
            "loss.augmentation_shift": 2 if is_filmed else 4,
        },
        [*of_grid_state, "model.image_state", "model.factory"],
    )
    yield Part(
        {
            "model.scalar_head": "logarithmic",
            "model.value_limit": 2e5,
            "model.reward_limit": 2e3,
            "model.value_atoms": 192,
            "model.reward_atoms": 60,
        },
        ["model.scalar_head", "model.value_atoms", "model.reward_atoms"],
    )


def _targets(traits: Traits, *, is_long: bool) -> Iterator[Part]:
    # A short run refreshes its targets too seldom to carry a reward far in small steps.
    first, last, steps = 0.9, None, 10
    # On other kinds of observation, the optimism that the cut invites cost more than it saved.
    is_cut = _weighs_each_action(traits, is_long=is_long) and (
        traits.has_flags or traits.is_tabular
    )
    if is_long and traits.is_tabular:
        first, last, steps = 0.5, 0.0, 2
    elif is_long and traits.is_continuous:
        first, last, steps = 0.8, 0.6, 3
    elif is_long:
        first, last, steps = 0.9, 0.6, 3 if is_cut else 6
    returns = ["targets.returns", "targets.aging_steps"]
    yield Part({"targets.unroll_steps": 2, "model.value_prefix": False}, ["model.value_prefix"])
    yield Part(
        {"targets.returns": "q_lambda", "targets.gae_lambda": first, "targets.td_steps": steps},
        returns,
    )
    yield Part({"targets.final_lambda": last}, ["targets.gae_lambda"])
    yield Part({"targets.cut_returns": is_cut})


def _training(traits: Traits, *, is_long: bool) -> Iterator[Part]:
    yield Part(
        {
            "budget.updates_per_step": _updates_per_step(traits),
            "budget.warmup_steps": 1000 if is_long else 400,
            "learner.batch_size": 128 if traits.samples_actions and traits.has_many_actions else 64,
            "learner.schedule": "cosine",
            "learner.average_updates": 20 if is_long else 10,
            "loss.value_weight": 8,
            "loss.reward_weight": 2,
            "replay.alpha": 0,
            "env.crash_rate": 0.05,
        }
    )
    yield Part(
        {
            "learner.optimizer": "adamw",
            "learner.learning_rate": 1e-3,
            "learner.weight_decay": 0.05,
            "learner.decay_matrices_only": True,
        },
        ["learner.optimizer"],
    )


def _evaluation(traits: Traits, budget: BudgetConfig, given: Mapping[str, Any]) -> Iterator[Part]:
    """Only a run that waits for a target needs more scores than draw a curve."""
    is_given = "budget.updates_per_step" in given
    ratio = budget.updates_per_step if is_given else _updates_per_step(traits)
    updates = budget.env_steps * ratio + budget.offline_updates
    spacing = round(updates / _EVALUATIONS) if budget.target_return is None else 0
    yield Part({"evaluator.weights_interval": min(max(500, spacing), 10_000)})


def _updates_per_step(traits: Traits) -> float:
    return 0.5 if traits.samples_actions else 0.25


def _short_and_small() -> Iterator[Part]:
    """Over the other parts. Such a run ends before its values are exact, so it trusts them less."""
    # A small replay, or a short round, would have no room for such a look-ahead.
    room = ["replay.capacity", "replay.window", "pace.scheme"]
    yield Part(
        {"targets.returns": "n_step", "targets.td_steps": 30, "targets.value": "max"},
        ["targets.returns", "targets.aging_steps", "targets.gae_lambda", *room],
    )
    yield Part({"targets.discount": 0.997, "search.q_range_floor": 1, "actor.exploration": 0.02})
    yield Part({"learner.learning_rate": 2e-3}, ["learner.optimizer"])


def _game(traits: Traits, budget: BudgetConfig) -> Iterator[Part]:
    """Over the other parts. Moves cost little and say little, so many go into each update."""
    steps = max(budget.env_steps, 1)
    is_large = steps > _SMALL_GAME_STEPS
    ratio = min(0.25, round(0.05 * (100_000 / steps) ** 0.3, 3))
    yield Part(
        {
            "search.simulations": 16,
            "search.candidates": 16,
            "search.q_range_floor": 0.5,
            "actor.environments": min(128, max(8, steps // 1000)),
            "actor.exploration": 0.15,
            # A short run keeps all its steps, whose first searches soon mislead.
            "reanalyzer.ratio": min(1.0, max(0.05, round(10_000 / steps, 2))),
            "reanalyzer.weights_interval": 50,
            "budget.updates_per_step": ratio,
            "budget.warmup_steps": min(2000, max(100, steps // 10)),
            "learner.batch_size": 256,
            "replay.capacity": max(100_000, steps // 8),
            "evaluator.episodes": 100,
            "evaluator.weights_interval": max(100, round(ratio * steps / _EVALUATIONS)),
            "targets.discount": 1.0,
            "model.hidden_size": 256 if is_large else 128,
            "model.latent_size": 128 if is_large or traits.has_pictures else 64,
            "model.channels": 48 if is_large else 32,
            "model.head_size": 64,
            "model.normalize_observations": not traits.has_pictures,
            "loss.value_weight": 4,
            "loss.reward_weight": 4,
            "model.encoder_layers": 0 if traits.has_pictures else 1,
            "model.dynamics_layers": 1,
            "model.head_layers": 1,
        }
    )
    yield Part({"learner.learning_rate": 3e-3}, ["learner.optimizer"])
    yield Part({"targets.unroll_steps": 3}, ["model.value_prefix"])
    yield Part(
        {"targets.gae_lambda": 0.8, "targets.final_lambda": None, "targets.td_steps": 8},
        ["targets.returns", "targets.aging_steps"],
    )
    # Rewards are scaled to about 1, and by less in the few games where they add up to more.
    yield Part(
        {
            "model.scalar_head": "categorical",
            "model.value_limit": 30,
            "model.reward_limit": 10,
            "model.value_atoms": 21,
            "model.reward_atoms": 11,
        },
        ["model.scalar_head"],
    )
    yield Part({"loss.consistency_weight": 0}, ["model.state_norm", "model.consistency"])


def _weighs_each_action(traits: Traits, *, is_long: bool) -> bool:
    """A long run of one player, whose search tells discrete actions apart by their values."""
    return is_long and not (traits.samples_actions or traits.is_game)


def _is_short_and_small(traits: Traits, *, is_long: bool) -> bool:
    """A short run of a small network that weighs every action makes the fewest updates of all."""
    others = traits.samples_actions, traits.has_pictures, traits.is_tabular, traits.is_game
    return not (is_long or any(others))
