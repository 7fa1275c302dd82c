"""Loads numba-cuda, which the extra `cuda` brings, or raises ImportError.

Numba's own CUDA target is deprecated, and numba-cuda-mlir has no simulator in which to test a
kernel without a GPU.
"""

import importlib
import site
import sys
from pathlib import Path
from typing import Any

import numpy as np


def _load() -> Any:
    # scripts/setup may lend the host's packages through sys.path. That skips the hook which makes
    # `numba.cuda` mean numba-cuda, and hides CUDA's wheels, which are sought under site's prefixes.
    importlib.import_module("_numba_cuda_redirector")
    folders = (Path(entry) for entry in sys.path if entry.endswith("-packages"))
    site.PREFIXES.extend(str(folder.parent.parent.parent) for folder in folders)
    vars(np).setdefault("row_stack", np.vstack)  # numba-cuda names it, and NumPy 2.5 has dropped it
    return importlib.import_module("numba.cuda")


cuda = _load()
