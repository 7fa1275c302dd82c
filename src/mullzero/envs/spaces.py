"""Write the spaces of Gymnasium or `gym` down as strict JSON, and refuse those that cannot work."""

import math
from typing import Any

import numpy as np

from mullzero.config.env import EnvConfig
from mullzero.envs.action_range import narrow
from mullzero.envs.factored import choices_of, dials_of
from mullzero.envs.frames import Space, lone_image, vector_size
from mullzero.envs.masks import mask_source, without_mask
from mullzero.errors import UsageError
from mullzero.spec import EnvSpec, MaskSource

MAX_VECTOR_SIZE = 16_384
MIN_IMAGE_SIDE = 5
_FLOAT_IMAGE_BOUNDS = [(0, 1), (-1, 1), (0, 255)]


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
        observations = _observations(observation_space)
        frame_shape = _frame_shape(config, observations)
    except UsageError as error:
        raise UsageError(f"Environment {config.id} cannot be used: {error}") from None
    return EnvSpec(
        frame_shape=frame_shape,
        frame_stack=config.frame_stack,
        **_encoding(actions, config.joint_actions),
        observation_space=observations,
        action_space=actions,
        mask_source=masks,
    )


def kind_of(space: Any) -> str | None:
    """By name, so that the classes of both packages, and their subclasses, are recognised."""
    known = {"Box", "Discrete", "MultiDiscrete", "MultiBinary", "Tuple", "Dict"}
    return next((cls.__name__ for cls in type(space).__mro__ if cls.__name__ in known), None)


def _observations(space: Any) -> Space:
    match kind := kind_of(space):
        case "Discrete" | "MultiDiscrete":
            return _choices(space)
        case "Box" | "MultiBinary":
            return {"type": "Box", "shape": _shape(space), "image": _image(space)}
        case "Tuple" | "Dict" if len(space.spaces):
            keys = sorted(space.spaces, key=str) if kind == "Dict" else range(len(space.spaces))
            parts = [_observations(space.spaces[key]) for key in keys]
            return {"type": kind, "keys": list(keys), "parts": parts}
    raise UsageError(
        f"the observation space {space!r} is not supported. Wrap the environment so that it "
        "gives a Box, Discrete, MultiDiscrete or MultiBinary, or a Tuple or Dict of those."
    )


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
    return {"action_size": dials_of(actions) + sum(choices), "continuous": True, "choices": choices}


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


def _image(space: Any) -> Space | None:
    """How to read an array as a picture, if it is large enough and 8 bits a value will hold it."""
    shape = _shape(space)
    if len(shape) not in (2, 3):
        return None
    channels_last = len(shape) == 3 and _has_channels_last(*shape)
    sides = shape[:2] if channels_last else shape[-2:]
    if min(sides) < MIN_IMAGE_SIDE:
        return None
    low, high = float(np.min(getattr(space, "low", 0))), float(np.max(getattr(space, "high", 1)))
    fits = (low, high) in _FLOAT_IMAGE_BOUNDS if space.dtype.kind == "f" else 0 < high - low <= 255
    if not fits:
        return None
    return {
        "shape": [math.prod(shape) // math.prod(sides), *sides],
        "channels_last": channels_last,
        "low": low,
        "high": high,
    }


def _has_channels_last(first: int, middle: int, last: int) -> bool:
    """Two equal sides make the picture. Failing that, the channels are the shorter end."""
    return first == middle or (middle != last and last <= first)


def _frame_shape(config: EnvConfig, observations: Space) -> tuple[int, ...]:
    if found := lone_image(observations):
        channels, height, width = found[1]["image"]["shape"]
        if config.grayscale and channels not in (1, 3):
            raise UsageError(f"env.grayscale needs RGB images, and these have {channels} channels.")
        side = config.image_size
        return (1 if config.grayscale else channels, side or height, side or width)
    if config.image_size or config.grayscale:
        raise UsageError(
            "env.image_size and env.grayscale need observations that are one image. "
            "Unset them, or set env.pixels=true to observe the rendered picture."
        )
    if (size := vector_size(observations)) > MAX_VECTOR_SIZE:
        raise UsageError(
            f"an observation flattens to {size:,} numbers, and the limit is {MAX_VECTOR_SIZE:,}. "
            "If it holds an image, give that alone, as a uint8 Box."
        )
    return (size,)
