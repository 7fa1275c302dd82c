"""What follows from an environment: the traits of its spaces, and its benchmark's protocol."""

from dataclasses import dataclass
from typing import Any, Self

from mullzero.config.env import EnvConfig
from mullzero.spec import ArraySpec, EnvSpec

_PROTOCOLS: dict[str, dict[str, Any]] = {
    "dmc/": {"env.action_repeat": 2},
    "MinAtar/": {"budget.env_steps": 500_000},
}
_LARGEST_IMAGE_SIDE = 64
_LEAST_SHIFTED_SIDE = 48
_FEW_ACTIONS = 8


@dataclass(frozen=True)
class Traits:
    """All that the recipe knows of an environment."""

    samples_actions: bool = False
    """The search samples candidates, as an action is a vector."""
    is_continuous: bool = False
    """The action is continuous throughout."""
    has_many_actions: bool = False
    action_size: int = _FEW_ACTIONS
    has_pictures: bool = False
    has_flags: bool = False
    """A picture is a grid whose cells are on or off."""
    has_camera: bool = False
    """There are images, each so large that a shift by two pixels leaves it the same scene."""
    is_tabular: bool = False
    """An observation is one state's number, so that no state says anything about another."""
    is_game: bool = False

    @classmethod
    def of(cls, spec: EnvSpec) -> Self:
        space = spec.observation_space
        is_number = space.get("type") == "Choices" and not space["shape"]
        cameras = [part for part in spec.parts if part.is_camera]
        return cls(
            samples_actions=spec.continuous,
            is_continuous=spec.continuous and not spec.choices,
            has_many_actions=spec.action_size > (1 if spec.continuous else _FEW_ACTIONS),
            action_size=spec.action_size,
            has_pictures=spec.has_pictures,
            has_flags=any(part.kind == "grid" and part.levels == 2 for part in spec.parts),
            has_camera=bool(cameras) and all(map(_may_shift, cameras)),
            is_tabular=is_number and not spec.has_history,
            is_game=spec.is_game,
        )


def derived_keys(env: EnvConfig, spec: EnvSpec) -> dict[str, Any]:
    """Dotted keys of how the environment is played. They yield to all that the user sets."""
    keys: dict[str, Any] = {}
    for prefix, protocol in _PROTOCOLS.items():
        keys |= protocol if env.id.startswith(prefix) else {}
    if any(
        part.is_camera and max(part.shape[1:]) > 96 and _may_shrink(part) for part in spec.parts
    ):
        keys["env.image_size"] = _LARGEST_IMAGE_SIDE
    return keys


def _may_shrink(camera: ArraySpec) -> bool:
    """A long table of floats is no picture, and would lose its rows."""
    return camera.kind == "image" or min(camera.shape[1:]) > 96


def _may_shift(camera: ArraySpec) -> bool:
    """Floats have no least variance, so a thing shifted into a still cell would be magnified."""
    return camera.kind == "image" and min(camera.shape[1:]) >= _LEAST_SHIFTED_SIDE
