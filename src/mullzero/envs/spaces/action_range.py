"""The part of a Box's bounds within which the agent acts."""

import numpy as np

from mullzero.config.env import ActionRange
from mullzero.data.records import Array
from mullzero.envs.spaces.factored import leaves
from mullzero.envs.spaces.frames import Space
from mullzero.errors import UsageError
from mullzero.spec import EnvSpec

NARROWED = "narrowed"
_VAST = 1e6
"""A bound so far out, and so many times as far as the other, only stands for having none."""


def narrow(space: Space, wanted: ActionRange) -> None:
    """Replace the bounds of every Box in an action space by its working range."""
    boxes = _boxes(space)
    if not boxes and not isinstance(wanted, str):
        raise UsageError("its actions have no Box for env.action_range to apply to. Unset that.")
    low, high = (np.array(_joined(boxes, side), float) for side in ("low", "high"))
    least, most = _working_range(low, high, wanted)
    start = 0
    for box in boxes:
        span = slice(start, start := start + len(box["low"]))
        if (least[span] != low[span]).any() or (most[span] != high[span]).any():
            box |= {"low": least[span].tolist(), "high": most[span].tolist(), NARROWED: True}


def range_notice(spec: EnvSpec) -> str | None:
    """What a run should be told, if its agent cannot reach its bounds."""
    boxes = _boxes(spec.action_space)
    if not any(NARROWED in box for box in boxes):
        return None
    pairs = zip(_joined(boxes, "low"), _joined(boxes, "high"), strict=True)
    ranges = [f"{low:g} to {high:g}" for low, high in pairs]
    shown = ranges[0] if len(set(ranges)) == 1 else ", ".join(ranges)
    return (
        f"Continuous actions go from {shown}, which is less than their bounds allow. For another "
        "working range, set env.action_range to a number R, for ±R, or to [low, high]."
    )


def _boxes(space: Space) -> list[Space]:
    return [leaf for leaf in leaves(space) if "low" in leaf]


def _joined(boxes: list[Space], side: str) -> list[float]:
    return [bound for box in boxes for bound in box[side]]


def _working_range(low: Array, high: Array, wanted: ActionRange) -> tuple[Array, Array]:
    """From the bounds of all of an action's dimensions, each float64 [D]."""
    if wanted == "auto":
        return _closed(low, high)
    if wanted == "bounds":
        if not np.isfinite([low, high]).all():
            raise UsageError("its actions are unbounded, so env.action_range cannot be `bounds`.")
        return low, high
    sides = wanted if isinstance(wanted, tuple) else (-wanted, wanted)
    if any(np.ndim(side) and np.size(side) != len(low) for side in sides):
        raise UsageError(
            f"a list in env.action_range needs a number for each of its {len(low)} continuous "
            "action dimensions."
        )
    least, most = np.maximum(low, sides[0]), np.minimum(high, sides[1])
    if (empty := (least >= most) & (low < high) | (least > most)).any():
        at = int(empty.argmax())
        raise UsageError(
            f"env.action_range leaves nothing of action dimension {at}, which goes from "
            f"{low[at]:g} to {high[at]:g}. Give [low, high], each a number or one a dimension."
        )
    return least, most


def _closed(low: Array, high: Array) -> tuple[Array, Array]:
    """No bounds become ±1. A lone bound b gets another, 2·max(1, |b|) away."""
    unbounded = (low <= -_VAST) & (high >= _VAST)
    low, high = np.where(unbounded, -1.0, low), np.where(unbounded, 1.0, high)
    low_size, high_size = np.maximum(1, np.abs(low)), np.maximum(1, np.abs(high))
    with np.errstate(invalid="ignore", over="ignore"):  # on the side that is not taken
        return (
            np.where(-low / _VAST >= high_size, high - 2 * high_size, low),
            np.where(high / _VAST >= low_size, low + 2 * low_size, high),
        )
