import functools
import uuid
from pathlib import Path

import pytest

from mullzero.config import load_config
from mullzero.experiments.results import Entry, ResultsFile


@functools.cache
def _config():
    return load_config("cartpole").model_dump(mode="json")


@pytest.fixture
def line():
    """Makes the line of a run that never was. Its last weights score 1 less than its best."""

    def make(env="A-v0", seed=0, score=None, overrides=None, env_keys=None, **fields):
        config = _config() | {"seed": seed}
        config["env"] = config["env"] | {"id": env} | (env_keys or {})
        own = {"name": f"{env}{overrides}-seed{seed}", "source": env, "config": config}
        if score is not None:
            own |= {"status": "completed", "episodes": 10, "run_id": uuid.uuid4().hex}
            own |= {"scores": {"best": score, "latest": score - 1}, "env_steps": 100}
            own |= {"curve": [(50, 5, 1.0, 0.0), (100, 10, 2.0, score)]}
        return Entry(env=env, seed=seed, overrides=overrides or {}, **own | fields)

    return make


@pytest.fixture
def results(empty_folder):
    """Writes a results file, and returns its path."""

    def write(*entries, name="results.jsonl"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        ResultsFile(Path(name)).put(*entries)
        return Path(name)

    return write
