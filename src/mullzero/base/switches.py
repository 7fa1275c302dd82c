"""The switch for the speed-ups. It belongs to a process, and is no part of a run."""

import os

from mullzero.errors import UsageError

SPEEDUPS_VARIABLE = "MULLZERO_SPEEDUPS"


def speedups_are_on() -> bool:
    if (setting := os.environ.get(SPEEDUPS_VARIABLE) or "1") not in ("0", "1"):
        raise UsageError(f"{SPEEDUPS_VARIABLE}={setting} must be 1, or 0 to turn speed-ups off.")
    return setting == "1"
