"""The numbers that an environment puts in `info` at the end of an episode, such as `is_success`."""

import logging
import statistics
from collections import deque
from collections.abc import Mapping
from itertools import islice
from typing import Any

import numpy as np

from mullzero.errors import InvalidMessageError

log = logging.getLogger(__name__)

MOST_NAMES = 32
_ALWAYS = ("is_success", "success")
"""These have their places, however many other keys come first."""
_MOST_ENTRIES = 256  # that are looked at in one info
_LONGEST_NAME = 100
_LARGEST = 1e38  # TensorBoard stores float32


class InfoMeans:
    """Each number's mean over those of the latest episodes that gave it.

    Its work and its size are bounded, whatever the infos hold.
    """

    def __init__(self, episodes: int | None = None) -> None:
        self._episodes: deque[dict[str, float]] = deque(maxlen=episodes)
        self._names = set(_ALWAYS)
        self._has_warned = False

    def add(self, info: object) -> None:
        """The info of an episode's last step. A nested key is joined to its parent's by a dot."""
        if not isinstance(info, Mapping):
            return
        numbers: dict[str, float] = {}
        entries = [("", key, info[key]) for key in _ALWAYS if key in info]
        entries += [("", *entry) for entry in islice(info.items(), _MOST_ENTRIES)]
        for prefix, key, value in entries:  # which grow as they are read
            if isinstance(value, dict):
                room, parent = max(0, _MOST_ENTRIES - len(entries)), f"{prefix}{_text(key)}."
                entries += [(parent, *entry) for entry in islice(value.items(), room)]
            elif (number := _number(value)) is not None and self._admits(
                name := prefix + _text(key)
            ):
                numbers[name] = number
        self._episodes.append(numbers)

    def means(self) -> dict[str, float]:
        names = sorted({name for episode in self._episodes for name in episode})
        return {
            name: statistics.fmean(each[name] for each in self._episodes if name in each)
            for name in names
        }

    def clear(self) -> None:
        """Forget the episodes. The names keep their places."""
        self._episodes.clear()

    def _admits(self, name: str) -> bool:
        if len(self._names) < MOST_NAMES and len(name) <= _LONGEST_NAME:
            self._names.add(name)
        if name not in self._names and not self._has_warned:
            self._has_warned = True
            log.warning(
                f"The environment's info[{name!r:.50}] is not recorded. Only {MOST_NAMES} numbers "
                f"are, under keys of up to {_LONGEST_NAME} characters: put those that matter first."
            )
        return name in self._names


def checked_info(means: Mapping[str, float]) -> dict[str, float]:
    """Those that another service has sent."""
    fit = (
        name.isprintable() and len(name) <= _LONGEST_NAME and abs(mean) <= _LARGEST
        for name, mean in means.items()
    )
    if len(means) > MOST_NAMES or not all(fit):
        raise InvalidMessageError(
            f"info holds up to {MOST_NAMES} numbers within ±{_LARGEST:g}, under names of up to "
            f"{_LONGEST_NAME} printables."
        )
    return dict(sorted(means.items()))


def _text(key: object) -> str:
    text = str(key)[: _LONGEST_NAME + 1]
    return text if text.isprintable() else repr(text)[1:-1]


def _number(value: Any) -> float | None:
    is_numpy = isinstance(value, np.generic | np.ndarray)
    if is_numpy and value.size == 1 and value.dtype.kind in "biuf":
        value = value.item()
    return float(value) if isinstance(value, int | float) and abs(value) < _LARGEST else None
