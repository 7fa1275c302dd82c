"""The checks on what an environment returns, which `Agent.act` and data sets go through too.

Whatever would be misread raises `ContractError`. Floats are kept as they come, so they may leave
their bounds, as those of many well-known environments do.
"""

import math
import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from mullzero.data.records import Array
from mullzero.spec import LEAST_CAMERA_SIDE, MOST_CODES

_NUMBERS, _FLAGS = (float, int, np.floating, np.integer), (bool, np.bool_)
_MAPPINGS = (dict, Mapping)  # The first spares a slow look at the second.
_LARGEST_REWARD = float(np.finfo(np.float32).max)
_OVERSHOOT = 0.25
"""The share of their range by which noise or a filter may carry intensities beyond a bound."""
_OTHER_SCALE = 16
"""Floats this far out are no overshoot of a camera whose bounds are ±1 at most."""
_ROUNDING = 0.01
_DARK = 1 / 32
"""Floats within this share of their range of 0 are more likely shares, or standard deviations."""


class ContractError(ValueError):
    """What was returned does not fit what was declared."""


class RangeError(ContractError):
    """An array has the right shape, and the wrong values."""


def checked_shape(values: Array, shape: tuple[int, ...]) -> Array:
    if values.shape != shape:
        raise ContractError(f"the observation has shape {values.shape}, but its space has {shape}")
    return values


def checked_choice(value: Any, start: int, count: int) -> int:
    """Counted from 0."""
    if not start <= value < start + count:
        raise RangeError(f"the observation {value} is outside {start} to {start + count - 1}")
    if (whole := int(value)) != value:
        raise RangeError(
            f"the observation {value} is no whole number from {start} to {start + count - 1}. "
            "Declare it as a Box"
        )
    return whole - start


class PictureBounds:
    """Holds the pictures of one array to the bounds that `arrays.box_of` has written down."""

    def __init__(self, image: dict[str, Any], dtype: str) -> None:
        self._low, self._high = low, high = image.get("low", -math.inf), image.get("high", math.inf)
        self._is_kept, self._holds_codes = dtype != "uint8", image.get("kind") == "grid"
        self._is_camera = min(image["shape"][1:]) >= LEAST_CAMERA_SIDE
        self._knows_scale = False
        self._safe_types = {"?": low <= 0 < 1 <= high, "B": low <= 0 < 255 <= high}

    def check(self, pixels: Array) -> None:
        if self._safe_types.get(pixels.dtype.char):
            return
        if not self._is_kept:
            self._check_bytes(pixels)
        elif self._high == 1 and (self._is_camera or pixels.dtype == np.uint8):
            self._check_scale(pixels)

    def _check_scale(self, pixels: Array) -> None:
        """Nothing is lost here, but an agent that has learned from shares cannot read bytes."""
        if _OTHER_SCALE < (most := float(pixels.max())) <= 255 and (least := pixels.min()) >= 0:
            raise self._error("values", float(least), most, "misread")

    def _check_bytes(self, pixels: Array) -> None:
        least, most = float(pixels.min()), float(pixels.max())
        if not math.isfinite(most - least):
            raise RangeError("a picture that is kept in bytes holds a NaN or an infinity")
        is_float = pixels.dtype.kind == "f"
        if is_float and self._is_rounded_away(pixels, least, most):
            raise self._error("floats", least, most, "rounded")
        if (excess := max(self._low - least, most - self._high)) > _ROUNDING:
            # A whole number out of bounds means something, such as -1 for an unknown cell.
            is_noise = is_float and not self._holds_codes and _has_fractions(pixels)
            if not is_noise or excess > _OVERSHOOT * (self._high - self._low):
                raise self._error("values", least, most, "clipped")

    def _is_rounded_away(self, pixels: Array, least: float, most: float) -> bool:
        span, size = self._high - self._low, max(most, -least)
        if span < MOST_CODES:
            return self._holds_codes and _has_fractions(pixels)
        if size > _DARK * span:
            self._knows_scale = True
            return False
        is_whole = not _has_fractions(pixels)
        if not size or (is_whole and (self._holds_codes or size > 1)):
            return False
        # Once floats have used the range, a dark picture is only dark, unless it is bytes over 255.
        return not self._knows_scale or (size <= 1 and not _has_fractions(pixels * 255))

    def _error(self, what: str, least: float, most: float, fate: str) -> RangeError:
        return RangeError(
            f"the observation holds {what} from {least:g} to {most:g}, but its space has values "
            f"from {self._low:g} to {self._high:g}, so it would be {fate}. Scale it to that range, "
            "or declare its true bounds and dtype in the observation space"
        )


def _has_fractions(pixels: Array) -> bool:
    return bool(np.abs(pixels - np.rint(pixels)).max() > _ROUNDING)


def checked_mask(mask: Any) -> Array:
    """A fresh array of flags."""
    values = np.asarray(mask)
    if values.dtype.kind == "b":
        return values.copy()
    if values.dtype.kind not in "iuf":
        raise _bad_mask(f"is {reprlib.repr(mask)}")
    legal = values.astype(bool)
    if np.count_nonzero(legal != values):
        if not values.min() >= 0:
            raise _bad_mask(f"holds {values.min():g}, as one that is added to logits does")
        if np.array_equal(values, np.arange(values.size)):
            raise _bad_mask("lists the actions' numbers")
    return legal


def _bad_mask(fault: str) -> ContractError:
    return ContractError(
        f"the action mask {fault}. Give 1 for each legal action, and 0 for each other"
    )


def checked_reward(reward: Any) -> float:
    number = float(reward if isinstance(reward, _NUMBERS) else _one_reward(reward))
    if not abs(number) <= _LARGEST_REWARD:
        raise ContractError(f"the reward is {number}, and must be finite in float32")
    return number


def _one_reward(reward: Any) -> Any:
    if (count := _count(reward)) > 1:
        raise ContractError(
            f"the reward has {count} numbers, {reprlib.repr(reward)}, and must be made one. "
            "For several objectives, wrap the environment so that it returns their weighted sum. "
            "For several environments or agents, give only one"
        )
    if not hasattr(number := _item(reward), "__float__"):
        raise ContractError(f"the reward is {reprlib.repr(reward)}, and must be a number")
    return number


def checked_step(result: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
    """What `step` returned, but for its observation and its mask, which a `Translator` reads."""
    try:
        observation, reward, terminated, truncated, info = result
    except (TypeError, ValueError):
        raise ContractError(
            f"`step` returned {reprlib.repr(result)}, and must return the observation, the reward, "
            "terminated, truncated and an info"
        ) from None
    reward = checked_reward(reward)
    flags = checked_flag("terminated", terminated), checked_flag("truncated", truncated)
    return observation, reward, *flags, checked_dict(info)


def checked_reset(result: Any) -> tuple[Any, dict[str, Any]]:
    if not (isinstance(result, tuple | list) and len(result) == 2):
        raise ContractError(
            f"`reset` returned {reprlib.repr(result)}, and must return an observation and an info"
        )
    return result[0], checked_dict(result[1])


def checked_dict(info: Any) -> dict[str, Any]:
    if not isinstance(info, _MAPPINGS):
        raise ContractError(f"the info is {reprlib.repr(info)}, and must be a dict, if only {{}}")
    return info  # type: ignore[return-value]


def checked_flag(name: str, flag: Any) -> bool:
    if flag is None or isinstance(flag, _FLAGS):
        return bool(flag)
    if not (isinstance(value := _item(flag), int) or value in (0, 1)):
        raise ContractError(f"`{name}` is {reprlib.repr(flag)}, and must be one True or False")
    return bool(value)


def _count(value: Any) -> int:
    if isinstance(value, Mapping | list | tuple):
        return len(value)
    return math.prod(getattr(value, "shape", ()))


def _item(value: Any) -> Any:
    """What an array, a tensor or a list of one holds. None for any other collection."""
    if isinstance(value, Mapping) or _count(value) != 1:
        return None
    if isinstance(value, list | tuple):
        return _item(value[0])
    return value.item() if hasattr(value, "item") else value
