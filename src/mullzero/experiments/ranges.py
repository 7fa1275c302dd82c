"""The values that a search may give each key."""

from collections.abc import Iterable, Mapping
from typing import Any

from mullzero.config.text import parse_yaml
from mullzero.errors import UsageError
from mullzero.experiments.plan import by_key, plain

Range = tuple[float, float, bool]
"""The least, the most, and whether the scale between them is logarithmic."""

_FORM = "--range key=LOW:HIGH or key=LOW:HIGH:log"


def parse_ranges(ranges: Iterable[str] | Mapping[str, Any]) -> dict[str, Range]:
    """From `key=low:high[:log]` strings, or such tuples by key."""
    return {key: _range(key, given) for key, given in by_key(ranges, _FORM).items()}


def _range(key: str, given: Any) -> Range:
    if isinstance(given, str):
        parts = [parse_yaml(part.lower(), f"--range {key}") for part in given.split(":")]
    else:
        parts = plain(given)
    match parts:
        case [int() | float() as low, int() | float() as high, *scale] if scale in ([], ["log"]):
            if not -float("inf") < low < high < float("inf"):
                raise UsageError(f"{key} cannot range from {low} to {high}. Put the lower first.")
            if scale and low <= 0:
                raise UsageError(f"{key} cannot range from {low} on a log scale. Start above 0.")
            return low, high, bool(scale)
    raise UsageError(f"{given!r} is no range for {key}. Write {_FORM}.")
