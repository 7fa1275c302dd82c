import pytest

from mullzero.search import run


@pytest.fixture(params=["kernels", "tensors"])
def backend(request, monkeypatch):
    """Run a test on the compiled kernels, then on the accelerators' tree with CPU tensors."""
    if request.param == "tensors":
        monkeypatch.setattr(run, "grow_on_host", run.grow_on_device)
