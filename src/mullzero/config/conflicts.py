"""Combinations of keys that a new run is refused. A stored config that has one still opens."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from mullzero.config.model import RECONSTRUCTION_KEYS
from mullzero.config.schema import Config
from mullzero.errors import UsageError
from mullzero.presets import OF_THE_PAPER
from mullzero.spec import EnvSpec


def refuse_conflicts(
    config: Config, spec: EnvSpec | None, given: Mapping[str, Any], beneath: Mapping[str, Any]
) -> None:
    """`given` are the user's dotted keys, and `beneath` those of presets, weights and rules."""

    def changed(section: str, names: str) -> list[str]:
        values = getattr(config, section)
        return [
            f"{key}={given[key]}"
            for name in names.split()
            if (key := f"{section}.{name}") in given
            and getattr(values, name) != beneath.get(key, type(values).model_fields[name].default)
        ]

    if given.get("preset") in OF_THE_PAPER and changed("budget", "compute"):
        raise UsageError(
            f"budget.compute would have no effect, as the preset {given['preset']} fixes the "
            "updates and the network. Set budget.updates_per_step and the sizes in model yourself."
        )
    model = config.model
    if spec and spec.has_pictures and changed("model", "reconstructs_vectors"):
        raise UsageError(
            "model.reconstructs_vectors would have no effect, as the observation has a picture. "
            "Leave it out; model.sketch_waves reconstructs a camera."
        )
    is_sampled = not spec or (spec.continuous and not spec.choices)
    needs_tree = not is_sampled or model.outcomes or config.search.uses_rules
    if needs_tree and config.search.rollout_steps and changed("search", "rollout_steps"):
        raise UsageError(
            "search.rollout_steps needs continuous actions, and a learned model with "
            "model.outcomes=0. Leave it out."
        )
    is_direct = model.consistency == "direct" and config.loss.consistency_weight
    if is_direct and not model.state_norm and changed("model", "consistency state_norm"):
        raise UsageError(
            "model.consistency=direct compares states of a fixed scale, which "
            "model.state_norm=false does not give. Set model.consistency=projected, or a norm."
        )
    if model.predicts_observations and not config.search.uses_rules:
        unfit = [] if config.loss.consistency_weight else ["loss.consistency_weight=0"]
        unfit += changed("model", "normalize_observations") * model.normalize_observations
        unfit += changed("model", "downsample") * bool(model.downsample)
        if unfit:
            raise UsageError(
                f"model.consistency=observation cannot learn the next flags with {unfit[0]}. "
                "Set model.consistency=projected too, or leave it out."
            )
    for name in ("value", "reward") if model.scalar_head == "logarithmic" else ():
        atoms, limit = getattr(model, f"{name}_atoms"), getattr(model, f"{name}_limit")
        # With less than one for each doubling, the outermost are so large that they drown the mean.
        fewest = math.ceil(2 * math.log2(limit))
        if atoms < fewest and changed("model", f"scalar_head {name}_atoms {name}_limit"):
            raise UsageError(
                f"model.{name}_atoms={atoms} cannot span model.{name}_limit={limit:g} with "
                f"model.scalar_head=logarithmic. Raise them to {fewest}, or lower the limit."
            )
    for section, names, remedy in _unread(config, spec):
        if idle := changed(section, names):
            raise UsageError(f"{idle[0]} would have no effect. Set {remedy} too, or leave it out.")


def _unread(config: Config, spec: EnvSpec | None) -> Iterator[tuple[str, str, str]]:
    """Keys of a section that belong to a part that is switched off, and what switches it on."""
    model, targets = config.model, config.targets
    if config.search.uses_rules:
        dynamics = "dynamics_layers gated_dynamics action_planes action_embedding"
        others = "outcomes predicts_ends caution consistency prefix_horizon lstm_size reward_atoms"
        terms = "reward_weight consistency_weight sketch_weight value_trains_dynamics"
        yield "model", " ".join([dynamics, others, *RECONSTRUCTION_KEYS]), "search.model=learned"
        yield "loss", terms, "search.model=learned"
        yield "targets", "absorbing", "search.model=learned"
        yield "search", "trust", "search.model=learned"
    if config.search.rollout_steps and not config.search.plays_by_rollouts:
        yield "search", "rollout_steps", "search.algorithm=gumbel"
    if not config.search.widened_fraction:
        yield "search", "std_magnification", "search.widened_fraction=0.5"
    if config.replay.min_weight == 1:
        yield "replay", "beta", "replay.min_weight=0.1"
    if targets.returns == "n_step":
        yield "targets", "gae_lambda", "targets.returns=q_lambda"
    if targets.returns == "q_lambda":
        yield "targets", "aging_steps", "targets.returns=n_step"
    if model.predicts_observations:
        yield (
            "model",
            "gated_dynamics action_planes action_embedding",
            "model.consistency=projected",
        )
    if model.consistency != "projected":
        projector = "projector_layers projector_size projection_size predictor_size"
        yield "model", projector, "model.consistency=projected"
    if spec and spec.has_pictures and not model.factory:
        if model.image_state == "vector":
            yield "model", "conv_blocks head_channels action_planes", "model.image_state=grid"
        if all(model.sees_pairs(part, spec) for part in spec.parts if part.is_picture):
            yield "model", "channels downsample", "model.pair_reach=0"
