"""What a preset would hold for a bare environment: sizes from its spaces, and its protocol."""

from typing import Any

from mullzero.base import upcalls
from mullzero.config.env import EnvConfig
from mullzero.spec import ArraySpec, EnvSpec

DERIVED = {"search.simulations", "search.candidates", "reanalyzer.ratio", "env.image_size"}
DERIVED |= {"budget.updates_per_step", "model.hidden_size", "learner.batch_size"}
DERIVED |= {"model.encoder_layers", "model.dynamics_layers", "budget.warmup_steps"}

_PROTOCOLS: dict[str, dict[str, Any]] = {
    "dmc/": {"env.action_repeat": 2},
    "MinAtar/": {"budget.env_steps": 500_000},
}
_LARGEST_IMAGE_SIDE = 64


def derived_keys(env: EnvConfig) -> dict[str, Any]:
    """Dotted keys that go over the recipe, and yield to all that the user sets."""
    spec: EnvSpec = upcalls.describe_environment(env)
    keys: dict[str, Any] = {}
    for prefix, protocol in _PROTOCOLS.items():
        keys |= protocol if env.id.startswith(prefix) else {}
    if spec.continuous:
        keys["budget.updates_per_step"] = 0.5
    if spec.action_size > (1 if spec.continuous else 8):
        keys |= {"search.simulations": 16, "search.candidates": 16, "reanalyzer.ratio": 0.34}
    if spec.continuous and spec.action_size > 1:
        keys |= {"model.hidden_size": 128, "learner.batch_size": 128}
    if spec.has_pictures:
        keys["model.hidden_size"] = 128
    if any(
        part.is_camera and max(part.shape[1:]) > 96 and _may_shrink(part) for part in spec.parts
    ):
        keys["env.image_size"] = _LARGEST_IMAGE_SIDE
    return keys


def _may_shrink(camera: ArraySpec) -> bool:
    """A long table of floats is no picture, and would lose its rows."""
    return camera.kind == "image" or min(camera.shape[1:]) > 96
