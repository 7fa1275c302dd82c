"""Turn raw observations into frames. Whatever does not fit its space raises ValueError."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from mullzero.data.records import Array
from mullzero.envs.contract import ContractError, PictureBounds, checked_choice, checked_shape
from mullzero.envs.spaces.resizing import fit
from mullzero.spec import EnvSpec

Space = dict[str, Any]  # as `description.py` writes it down
Path = tuple[Any, ...]
Encoder = Callable[[Any], Array]


def entries(space: Space, path: Path = ()) -> list[tuple[Path, Space]]:
    """Each array that holds a number: the keys that lead to it, and its space."""
    if "parts" not in space:
        return [(path, space)] if all(space["shape"]) else []
    parts = zip(space["keys"], space["parts"], strict=True)
    return [entry for key, part in parts for entry in entries(part, (*path, key))]


def frame_encoder(spec: EnvSpec) -> Encoder:
    """Its frames may hold what is not finite. Their previous action is left to the caller."""
    found = entries(spec.observation_space)
    arrays = spec.arrays or spec.parts * len(found)
    encoders = [
        _at(path, _array_encoder(space, array.shape, array.dtype, by_area=bool(spec.arrays)))
        for (path, space), array in zip(found, arrays, strict=False)
    ]
    if spec.is_record:
        names = [array.name for array in arrays]
        return partial(
            _record, np.dtype(spec.frame_dtype), dict(zip(names, encoders, strict=False))
        )
    if len(encoders) == 1:
        return encoders[0]
    return lambda raw: np.concatenate([encode(raw) for encode in encoders])


def where_not_finite(spec: EnvSpec, raw: Any) -> str:
    """Names the first such number of an observation, as the environment would index it."""
    for path, space in entries(spec.observation_space):
        exact = np.asarray(_part(raw, path), np.float64)
        with np.errstate(over="ignore"):
            kept = exact if space.get("dtype") == "float64" else exact.astype(np.float32)
        if len(faults := np.argwhere(~np.isfinite(np.atleast_1d(kept)))):
            index = tuple(faults[0].tolist())[: exact.ndim]
            value = float(exact[index])
            what = {"nan": "a NaN", "inf": "an infinity"}.get(str(abs(value)), "beyond float32")
            return f"{_name(path)}{list(index) or ''} is {what}"
    return "the observation overflows when it is resized"


def unbatch(space: Space, batch: Any) -> list[Any]:
    """The observations of a list or an array, or of a vector environment's dict or tuple."""
    if "parts" not in space or not isinstance(batch, Mapping if space["type"] == "Dict" else tuple):
        return list(batch)
    parts = zip(space["keys"], space["parts"], strict=True)
    columns = {key: unbatch(part, _part(batch, (key,))) for key, part in parts if entries(part)}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _array_encoder(space: Space, shape: tuple[int, ...], dtype: str, *, by_area: bool) -> Encoder:
    if "counts" in space:
        return partial(_one_hot, space)
    if not space["image"]:
        return partial(_flat, tuple(space["shape"]), dtype)
    kept = "uint8" if len(shape) == 1 else dtype
    planes = partial(_planes, space, kept, PictureBounds(space["image"], kept))
    if len(shape) == 1:
        return lambda raw: planes(raw).ravel() / np.float32(255)
    return lambda raw: fit(planes(raw), shape, by_area=by_area)


def _at(path: Path, encode: Encoder) -> Encoder:
    def encode_entry(raw: Any) -> Array:
        entry = _part(raw, path)
        try:
            return encode(entry)
        except ValueError as error:
            kind = type(error) if isinstance(error, ContractError) else ContractError
            raise kind(f"{_name(path)}: {error}") from None

    return encode_entry if path else encode


def _name(path: Path) -> str:
    return "observation" + "".join(f"[{key!r}]" for key in path)


def _part(raw: Any, path: Path) -> Any:
    try:
        for key in path:
            raw = raw[key]
    except (LookupError, TypeError):
        raise ContractError(f"the observation has no entry {key!r}") from None
    return raw


def _record(dtype: np.dtype[Any], encoders: dict[str, Encoder], raw: Any) -> Array:
    frame = np.zeros((), dtype)
    for name, encode in encoders.items():
        frame[name] = encode(raw)
    return frame


def _flat(shape: tuple[int, ...], dtype: str, raw: Any) -> Array:
    return checked_shape(np.array(raw, dtype), shape).ravel()


def _one_hot(space: Space, raw: Any) -> Array:
    values = checked_shape(np.asarray(raw), tuple(space["shape"])).ravel().tolist()
    vector, offset = np.zeros(sum(space["counts"]), np.float32), 0
    for value, start, count in zip(values, space["starts"], space["counts"], strict=True):
        vector[offset + checked_choice(value, start, count)] = 1
        offset += count
    return vector


def _planes(box: Space, dtype: str, bounds: PictureBounds, raw: Any) -> Array:
    """A picture as [C, H, W], perhaps a view. As uint8, its bounds are stretched to 0 and 255."""
    image = box["image"]
    pixels = checked_shape(np.asarray(raw), tuple(box["shape"]))
    bounds.check(pixels)
    if dtype != "uint8":
        pixels = pixels.astype(dtype, copy=False)
    elif pixels.dtype != np.uint8 or (image["low"], image["high"]) != (0, 255):
        # float32 would merge whole numbers that are far from 0.
        exact = pixels.astype(np.float64 if abs(image["low"]) > 2**23 else np.float32)
        levels = (exact - image["low"]) * (255 / (image["high"] - image["low"]))
        pixels = np.rint(levels).clip(0, 255).astype(np.uint8)
    if image["channels_last"]:
        pixels = pixels.transpose(*range(pixels.ndim - 3), -1, -3, -2)
    return pixels.reshape(image["shape"])
