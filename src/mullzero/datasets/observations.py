"""Frames as a data set holds them: one array, or a Dict if they are not all vectors.

Previous actions are left out, so that the same data serves any `env.history`.
"""

import math
from typing import Any
from urllib.parse import quote

import numpy as np
from gymnasium import spaces

from mullzero.data.frames import split_frames
from mullzero.data.records import Array
from mullzero.envs.spaces.frames import entries
from mullzero.spec import ArraySpec, EnvSpec


def stored_space(spec: EnvSpec) -> spaces.Space[Any]:
    observed = _observed(spec)
    if _is_dict(observed):
        return spaces.Dict({_key(part): _box(part.shape, part.dtype) for part in observed})
    shape = (sum(part.shape[0] for part in observed), *observed[0].shape[1:])
    return _box(shape, max(part.dtype for part in observed))


def to_stored(frames: Array, spec: EnvSpec) -> Array | dict[str, Array]:
    if not spec.is_record:
        return frames
    arrays = {_key(part): frames[part.name] for part in _observed(spec)}
    return arrays if _is_dict(_observed(spec)) else np.concatenate([*arrays.values()], 1)


def check_stored(space: Any, spec: EnvSpec, version: int) -> None:
    """Raise ValueError unless `from_stored` can read observations of this space."""
    wanted: Any = stored_space(spec)
    if version == 1 and _is_dict(observed := _observed(spec)):
        wanted = _box((sum(part.size for part in observed),), "float32")
    if _shapes(space) != _shapes(wanted):
        raise ValueError(f"its observations make frames of {_shapes(space)}, not {_shapes(wanted)}")


def from_stored(stored: Any, spec: EnvSpec, version: int) -> Array:
    """Frames, whose previous actions are left to the caller."""
    observed = _observed(spec)
    if isinstance(stored, dict):
        arrays = [stored[_key(part)] for part in observed]
    else:
        ends = np.cumsum([part.size for part in observed])[:-1]
        arrays = np.split(stored.reshape(len(stored), -1), ends, 1)
    frames = np.zeros((len(arrays[0]), *spec.frame_shape), spec.frame_dtype)
    views = split_frames(frames, spec)
    for index, (part, array) in enumerate(zip(observed, arrays, strict=True)):
        if part.is_picture and version == 1:
            array = _from_flat(array, part, spec, index)
        views[part.name][...] = array.reshape(-1, *part.shape)
    return frames


def _from_flat(array: Array, part: ArraySpec, spec: EnvSpec, index: int) -> Array:
    """A picture of `env.observations=flat`: levels to 255, or to 1 as part of a vector."""
    if array.dtype == part.dtype == "uint8":
        return array
    box = entries(spec.observation_space)[index][1]
    image = box["image"]
    if "low" not in image:  # it was never taken for a picture
        cells = array.reshape(-1, *box["shape"])
        return cells.transpose(0, 3, 1, 2) if image["channels_last"] else cells
    share = array / 255 if array.dtype == np.uint8 else array
    if part.dtype == "uint8":
        return np.asarray(np.rint(share * 255))
    return np.asarray(image["low"] + share * (image["high"] - image["low"]))


def _observed(spec: EnvSpec) -> list[ArraySpec]:
    return [part for part in spec.parts if part.kind != "action"]


def _is_dict(observed: list[ArraySpec]) -> bool:
    return len(observed) > 1 and any(part.is_picture for part in observed)


def _key(part: ArraySpec) -> str:
    return quote(part.name, safe=" ")  # HDF5 takes a slash for a path


def _box(shape: tuple[int, ...], dtype: str) -> spaces.Box:
    low, high = (0, 255) if dtype == "uint8" else (-math.inf, math.inf)
    return spaces.Box(low, high, shape, np.dtype(dtype).type)


def _shapes(space: Any) -> object:
    is_dict = isinstance(space, spaces.Dict)
    return {key: box.shape for key, box in space.items()} if is_dict else space.shape
