import runpy
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest


@pytest.fixture(scope="session")
def emulation():
    path = Path(__file__).parents[2] / "benchmarks/gpu/emulation.py"
    return SimpleNamespace(**runpy.run_path(str(path)))


@pytest.fixture(params=["host", "device"])
def backend(request, emulation):
    """Run a test on the host's path, then on a GPU's with CPU tensors."""
    with emulation.as_on_a_gpu() if request.param == "device" else nullcontext():
        yield
