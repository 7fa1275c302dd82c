"""Stands in for the readings of a flaky sensor."""

from typing import Any, Literal

import numpy as np

from mullzero.data.records import Array

Replacement = Literal["previous"] | float


def replace_readings(frame: Array, previous: Any, replacement: Replacement) -> int:
    """Replace what is not finite, in place, and count it. With no `previous` frame, 0 stands in."""
    if names := frame.dtype.names:
        return sum(
            replace_readings(frame[name], None if previous is None else previous[name], replacement)
            for name in names
        )
    faulty = ~np.isfinite(frame)
    if replacement != "previous":
        frame[faulty] = replacement
    else:
        frame[faulty] = 0 if previous is None else previous[faulty]
    return int(np.count_nonzero(faulty))
