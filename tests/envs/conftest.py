import sys
from types import ModuleType

import pytest

from mullzero.config.env import EnvConfig
from mullzero.envs import Environment


@pytest.fixture
def play(monkeypatch):
    """Open an Environment from an id or a factory, and close it after the test."""
    module = ModuleType("fake_envs")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    opened = []

    def play(source, *, seed=0, training=True, render=False, **keys):
        if callable(source):
            module.make, source = source, "fake_envs:make"
        config = EnvConfig(id=source, **keys)
        opened.append(Environment(config, seed=seed, training=training, render=render))
        return opened[-1]

    yield play
    for env in opened:
        env.close()
