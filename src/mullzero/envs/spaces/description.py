"""Write the spaces of Gymnasium or `gym` down as strict JSON, and refuse those that cannot work."""

import math
from typing import Any

import numpy as np

from mullzero.config.env import EnvConfig
from mullzero.envs.spaces.action_range import narrow
from mullzero.envs.spaces.arrays import LEFT_OUT, box_of, frame_fields
from mullzero.envs.spaces.factored import choices_of, continuous_size
from mullzero.envs.spaces.frames import Space
from mullzero.envs.spaces.masks import mask_source, without_mask
from mullzero.errors import UsageError
from mullzero.spec import EnvSpec, MaskSource


def spec_of(
    config: EnvConfig, observation_space: Any, action_space: Any, masks: MaskSource | None = None
) -> EnvSpec:
    """Unless it is told where `masks` are, it goes by the observation space."""
    try:
        actions = _actions(action_space)
        narrow(actions, config.action_range)
        masks = (masks or mask_source(config, observation_space)) if choices_of(actions) else "info"
        if masks == "observation":
            observation_space = without_mask(observation_space)
        observations = _observations(observation_space, config)
        encoding = _encoding(actions, config.joint_actions)
        frames = frame_fields(config, observations, encoding)
    except UsageError as error:
        raise UsageError(f"Environment {config.id} cannot be used: {error}") from None
    return EnvSpec(
        **frames,
        **encoding,
        observation_space=observations,
        action_space=actions,
        mask_source=masks,
    )


def kind_of(space: Any) -> str | None:
    """By name, so that the classes of both packages, and their subclasses, are recognised."""
    known = {"Box", "Discrete", "MultiDiscrete", "MultiBinary", "Tuple", "Dict"}
    return next((cls.__name__ for cls in type(space).__mro__ if cls.__name__ in known), None)


def _observations(space: Any, config: EnvConfig) -> Space:
    match kind := kind_of(space):
        case "Discrete" | "MultiDiscrete":
            return _choices(space)
        case "Box" | "MultiBinary":
            return box_of(space, config)
        case "Tuple" | "Dict" if len(space.spaces):
            keys = sorted(space.spaces, key=str) if kind == "Dict" else range(len(space.spaces))
            texts = [key for key in keys if _is_text(space.spaces[key])]
            parts = {k: _observations(space.spaces[k], config) for k in keys if k not in texts}
            left_out = {LEFT_OUT: texts} if texts else {}
            return {"type": kind, "keys": list(parts), "parts": list(parts.values()), **left_out}
    raise UsageError(
        f"the observation space {space!r} is not supported. Wrap the environment so that it "
        "gives a Box, Discrete, MultiDiscrete or MultiBinary, or a Tuple or Dict of those."
    )


def _is_text(space: Any) -> bool:
    return getattr(getattr(space, "dtype", None), "kind", None) in ("U", "S")


def _actions(space: Any) -> Space:
    match kind := kind_of(space):
        case "Discrete" | "MultiDiscrete" | "MultiBinary":
            return _choices(space)
        case "Tuple" | "Dict" if len(space.spaces):
            keys = sorted(space.spaces, key=str) if kind == "Dict" else range(len(space.spaces))
            parts = [_actions(space.spaces[key]) for key in keys]
            return {"type": kind, "keys": list(keys), "parts": parts}
        case "Box":
            bounds = {"low": space.low.ravel().tolist(), "high": space.high.ravel().tolist()}
            return {"type": "Box", "shape": _shape(space), "dtype": space.dtype.name, **bounds}
    raise UsageError(
        f"the action space {space!r} is not supported. Wrap the environment so that it takes "
        "a Discrete, MultiDiscrete, MultiBinary or Box, or a Tuple or Dict of those."
    )


def _encoding(actions: Space, most_combinations: int) -> dict[str, Any]:
    """The spec's fields that say what the agent's actions are."""
    choices = choices_of(actions)
    if "counts" in actions and (not actions["shape"] or math.prod(choices) <= most_combinations):
        return {"action_size": math.prod(choices)}
    return {
        "action_size": continuous_size(actions) + sum(choices),
        "continuous": True,
        "choices": choices,
    }


def _shape(space: Any) -> list[int]:
    return [int(side) for side in space.shape]


def _choices(space: Any) -> Space:
    """An array of integers, each with its own range. A Discrete is one with no axes."""
    kind = kind_of(space)
    counts = 2 if kind == "MultiBinary" else space.n if kind == "Discrete" else space.nvec
    return {
        "type": "Choices",
        "shape": _shape(space),
        "dtype": space.dtype.name,
        "counts": np.broadcast_to(counts, space.shape).ravel().tolist(),
        "starts": np.broadcast_to(getattr(space, "start", 0), space.shape).ravel().tolist(),
    }
