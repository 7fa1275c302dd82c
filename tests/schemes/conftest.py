import pytest
from learner.conftest import one_thread  # noqa: F401
from schemes.cluster import Recording


@pytest.fixture
def recording(monkeypatch):
    return Recording(monkeypatch)
