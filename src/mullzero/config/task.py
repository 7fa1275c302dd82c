"""What the rules for defaults may ask about a run: its structure and its budget."""

from collections.abc import Callable
from typing import Any, Literal

from mullzero.config.pace import BudgetConfig
from mullzero.spec import ArraySpec, EnvSpec

FEW_ACTIONS = 8
_MOST_WIDE_COUNTS = 128
_LONGEST_BOARD_SIDE = 26
_MOST_FLAGS = 1024

Given = Callable[[str, str], object]
"""From a section and a name to the user's value of that key, or None."""


class Task:
    def __init__(self, env_id: str, spec: EnvSpec, budget: BudgetConfig, given: Given) -> None:
        self.env_id, self._budget = env_id, budget
        self.derived: dict[str, Any] = {}  # by the rules so far
        self.game, self.has_chance, self.time_limit = spec.is_game, spec.has_chance, spec.time_limit
        self.early_ends = spec.has_early_ends and not spec.has_chance

        self.sampled = spec.continuous  # The search samples candidates, as an action is a vector.
        self.continuous = spec.continuous and not spec.choices
        self.many_continuous = spec.has_several_continuous_actions
        self.discrete_solo = not (self.sampled or self.game)
        self.actions = spec.action_size
        self.many_actions = spec.action_size > (1 if spec.continuous else FEW_ACTIONS)

        self.wide_counts = spec.has_wide_counts and spec.input_shape[0] <= _MOST_WIDE_COUNTS
        self.pictures, self.board = spec.has_pictures, _is_board(spec)
        self.flags = any(part.kind == "grid" and part.levels == 2 for part in spec.parts)
        self.only_flags = spec.has_flags
        cameras = [part for part in spec.parts if part.is_camera]
        self.camera = bool(cameras) and all(map(_may_shift, cameras))
        self.oversized = any(map(_is_oversized, cameras))

        self.brings_rules = spec.rules == "openspiel"
        searched = given("search", "model") or ("rules" if self.brings_rules else "learned")
        model = "rules" if searched == "rules" else _learned_model(spec, given)
        self.chance, self.predicts_flags = model == "chance", model == "flags"
        self.rules_and_chance = spec.has_chance and model == "rules"
        self.real_positions = model in ("rules", "flags")  # are all that the network values

    @property
    def budget(self) -> BudgetConfig:
        """The user's, and where that is silent the rules' so far."""
        unset = BudgetConfig.model_fields.keys() - self._budget.model_fields_set
        keys = {name: f"budget.{name}" for name in unset}
        derived = {name: self.derived[key] for name, key in keys.items() if key in self.derived}
        return self._budget.model_copy(update=derived)

    @property
    def steps(self) -> int:
        return max(self.budget.env_steps, 1)


def _learned_model(spec: EnvSpec, given: Given) -> Literal["chance", "flags", "latent"]:
    """As docs/models.md has it. A user's key that only one kind reads asks for that kind."""
    outcomes, has_prefix = given("model", "outcomes"), given("model", "value_prefix")
    is_scene = spec.has_pictures and not spec.is_game
    if (spec.has_chance and not (has_prefix or is_scene)) if outcomes is None else outcomes:
        return "chance"
    consistency = given("model", "consistency")
    if has_prefix or given("model", "factory") or consistency not in (None, "observation"):
        return "latent"
    if spec.has_chance or spec.continuous or spec.is_record or spec.frame_stack > 1:
        return "latent"
    is_choices = spec.observation_space.get("type") == "Choices"
    is_few = is_choices and spec.frame_shape[:1] <= (_MOST_FLAGS,)
    return "flags" if is_few or (spec.has_flags and _is_board(spec)) else "latent"


def _is_board(spec: EnvSpec) -> bool:
    is_small = max(spec.frame_shape[1:], default=0) <= _LONGEST_BOARD_SIDE
    return spec.is_image and is_small and not spec.parts[0].is_camera


def _is_oversized(camera: ArraySpec) -> bool:
    """A long table of floats is no picture, and would lose its rows."""
    return (max if camera.kind == "image" else min)(camera.shape[1:]) > 96


def _may_shift(camera: ArraySpec) -> bool:
    """Floats have no least variance, so a thing shifted into a still cell would be magnified."""
    return camera.kind == "image" and (min(camera.shape[1:]) >= 48 or _is_oversized(camera))
