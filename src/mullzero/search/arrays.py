"""What comes before and after the kernels is written once, in calls that NumPy and torch share.

There an `Array` may be a tensor. Nothing may read one, since a CUDA graph cannot record that.
"""

from typing import Any

import numpy as np
import torch

from mullzero.data.records import Array


def library(array: Array) -> Any:
    return np if isinstance(array, np.ndarray) else torch


def all_true(flags: Array) -> bool:
    """On the host only. On a few flags, several times as fast as their `all`."""
    return bool(np.count_nonzero(flags) == flags.size)
