"""Which named arrays the frames of an observation space hold, and of what kind each is."""

import math
from typing import Any

import numpy as np

from mullzero.config.env import EnvConfig
from mullzero.envs.games import openspiel
from mullzero.envs.spaces.frames import Space, entries
from mullzero.errors import UsageError
from mullzero.spec import LEAST_CAMERA_SIDE, LONE_NAME, MOST_CODES, ArraySpec, EnvSpec

MAX_VECTOR_SIZE = 16_384
MIN_IMAGE_SIDE = 5
LEFT_OUT = "left_out"
"""The entry of a Dict's or Tuple's space that lists the keys of its texts."""
_LEAST_PHOTOGRAPH_SIDE = 16
_FLOAT_IMAGE_BOUNDS = [(0, 1), (-1, 1), (0, 255)]
_MOST_EXACT_IN_FLOAT32 = 2**24


def box_of(space: Any, config: EnvConfig) -> Space:
    """How to read a Box or a MultiBinary. Its `image` is None if it is a vector."""
    shape = [int(side) for side in space.shape]
    low = np.asarray(getattr(space, "low", 0), float).min(initial=math.inf).item()
    high = np.asarray(getattr(space, "high", 1), float).max(initial=-math.inf).item()
    is_float, image = space.dtype.kind == "f", _axes(shape, config)
    fits_a_byte = (low, high) in _FLOAT_IMAGE_BOUNDS if is_float else 0 < high - low <= 255
    image = image and image | ({"low": low, "high": high} if fits_a_byte else {})
    if config.observations == "flat":
        return {"type": "Box", "shape": shape, "image": image if fits_a_byte else None}
    is_wide = space.dtype.itemsize > 4 if is_float else max(-low, high) > _MOST_EXACT_IN_FLOAT32
    dtype = "float64" if is_wide else "float32"
    if image and fits_a_byte and not is_float:
        # Many grids of codes, such as MiniGrid's, claim the bounds of a photograph.
        is_small = max(image["shape"][1:]) < _LEAST_PHOTOGRAPH_SIDE
        image["kind"], dtype = "grid" if is_small or high - low < MOST_CODES else "image", "uint8"
    elif image and (fits_a_byte or min(image["shape"][1:]) >= LEAST_CAMERA_SIDE):
        image["kind"] = "floats"
    else:
        image = None
    return {"type": "Box", "shape": shape, "image": image, "dtype": dtype}


def frame_fields(config: EnvConfig, space: Space, actions: dict[str, Any]) -> dict[str, Any]:
    """The spec's fields that say what a frame is. `actions` are those that say what one is."""
    found, is_flat = entries(space), config.observations == "flat"
    if not found:
        raise UsageError("its observations hold only text. Add what it means, as numbers.")
    if len(found) == 1 and (image := found[0][1].get("image")) and "low" not in image:
        box = found[0][1]  # floats of no picture's bounds are a vector where they can be
        if math.prod(box["shape"]) <= MAX_VECTOR_SIZE and not (
            config.image_size or config.grayscale
        ):
            box["image"] = None
    arrays: list[ArraySpec] = []
    for path, leaf in found:
        name = _unused(".".join(map(str, path)) or LONE_NAME, arrays)
        arrays.append(_array(name, leaf if len(found) == 1 or not is_flat else _flat(leaf)))
    arrays = _fitted(config, arrays)
    size = sum(array.size for array in arrays if not array.is_picture)
    if size > MAX_VECTOR_SIZE:
        is_stacked = any(len(leaf["shape"]) > 3 for _, leaf in found)
        raise UsageError(
            f"its vectors hold {size:,} numbers, and the limit is {MAX_VECTOR_SIZE:,}. Give the "
            f"largest as a Box of two or three axes, with sides of {LEAST_CAMERA_SIDE} or more."
            + is_stacked
            * " If an axis stacks frames, give one frame and set env.frame_stack."
        )
    if config.history:
        arrays.append(_previous_action(_unused("previous_action", arrays), actions))
    shape: tuple[int, ...] = arrays[0].shape if len(arrays) == 1 else ()
    if all(array.kind == "vector" for array in arrays):  # joined, so of one type
        shape, widest = (size,), max(array.dtype for array in arrays)
        arrays = [array.model_copy(update={"dtype": widest}) for array in arrays]
    return {
        "frame_shape": shape,
        "frame_stack": max(config.frame_stack, config.history or 1),
        "arrays": () if is_flat else arrays,
    }


def text_notice(spec: EnvSpec) -> str | None:
    """What a run should be told, if its agent does not see all of an observation."""
    if not (names := _texts(spec.observation_space)):
        return None
    return (
        f"The agent does not see the observation's text: {', '.join(map(repr, names))}. If the "
        "task depends on it, wrap the environment so that it gives the same as numbers."
    )


def _texts(space: Space) -> list[str]:
    parts = zip(space.get("keys", ()), space.get("parts", ()), strict=True)
    nested = [f"{key}.{name}" for key, part in parts for name in _texts(part)]
    return [*map(str, space.get(LEFT_OUT, ())), *nested]


def _axes(shape: list[int], config: EnvConfig) -> Space | None:
    """Where the channels and the sides are, if it is large enough for a picture."""
    # Frames on a first axis become channels. A stack that fits a vector is one in stored agents.
    is_stack = len(shape) == 4 and math.prod(shape) > MAX_VECTOR_SIZE
    if len(frame := shape[1:] if is_stack else shape) not in (2, 3):
        return None
    is_known_first = config.id.startswith(openspiel.PREFIX)
    channels_last = len(frame) == 3 and not is_known_first and _has_channels_last(*frame)
    sides = frame[:2] if channels_last else frame[-2:]
    if min(sides) < MIN_IMAGE_SIDE:
        return None
    return {"shape": [math.prod(shape) // math.prod(sides), *sides], "channels_last": channels_last}


def _has_channels_last(first: int, middle: int, last: int) -> bool:
    """Two equal sides make the picture. Failing that, the channels are the shorter end."""
    return first == middle or (middle != last and last <= first)


def _unused(name: str, arrays: list[ArraySpec]) -> str:
    return _unused(f"{name}_", arrays) if any(name == each.name for each in arrays) else name


def _flat(leaf: Space) -> Space:
    return leaf | {"image": None}


def _array(name: str, leaf: Space) -> ArraySpec:
    if "counts" in leaf:
        return ArraySpec(name=name, kind="vector", shape=(sum(leaf["counts"]),), dtype="float32")
    if not (image := leaf["image"]):
        size, dtype = math.prod(leaf["shape"]), leaf.get("dtype", "float32")
        return ArraySpec(name=name, kind="vector", shape=(size,), dtype=dtype)
    kind, dtype = image.get("kind", "image"), leaf.get("dtype", "uint8")
    levels = int(image["high"] - image["low"]) + 1 if kind == "grid" else 0
    return ArraySpec(name=name, kind=kind, shape=image["shape"], dtype=dtype, levels=levels)


def _fitted(config: EnvConfig, arrays: list[ArraySpec]) -> list[ArraySpec]:
    """Resized and grey: a lone picture, or among other arrays the cameras that gain by it."""
    side, is_lone = config.image_size, len(arrays) == 1
    if not (side or config.grayscale):
        return arrays
    fits = [array.is_picture if is_lone else array.is_camera for array in arrays]
    if not any(fits):
        raise UsageError(
            "env.image_size and env.grayscale need observations that hold an image. "
            "Unset them, or set env.pixels=true to observe the rendered picture."
        )
    if config.grayscale and is_lone and (channels := arrays[0].shape[0]) not in (1, 3):
        raise UsageError(f"env.grayscale needs RGB images, and these have {channels} channels.")

    def fitted(array: ArraySpec) -> ArraySpec:
        channels, *sides = array.shape
        sides = [side, side] if side and (is_lone or max(sides) > side) else sides
        shape = (1 if config.grayscale and channels == 3 else channels, *sides)
        blended = {"kind": "image", "levels": 0} if array.levels and shape != array.shape else {}
        return array.model_copy(update={"shape": shape, **blended})

    return [fitted(array) if fit else array for array, fit in zip(arrays, fits, strict=True)]


def _previous_action(name: str, actions: dict[str, Any]) -> ArraySpec:
    size = actions["action_size"]
    if actions.get("continuous"):
        return ArraySpec(name=name, kind="action", shape=(size,), dtype="float32")
    return ArraySpec(name=name, kind="action", shape=(1,), dtype="int64", levels=size)
