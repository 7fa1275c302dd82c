import os

# The tests' tensors are tiny, and threads that spin would only starve the services under test.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # since some tests import ONNX Runtime themselves

import signal
import sys
from pathlib import Path

import pytest
import torch
from harness import SMALL

import mullzero
from mullzero import cli
from mullzero.algorithm import build_algorithm
from mullzero.config import load_config
from mullzero.envs import describe
from mullzero.runs.stored_agent import StoredAgent

# Stored runs name the tests' own environments and networks, which are not in the working folder.
os.environ["MULLZERO_ALLOW"] = " ".join({path.stem for path in Path(__file__).parent.rglob("*.py")})
# A shell's background job ignores Ctrl-C, and so would the processes that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

TINY = (*SMALL, "budget.env_steps=240")
"""Ten updates."""

SLOW = ("deploy/test_stack", "learning/", "store/test_s3", "services/resi", "services/schemes/")


def pytest_collection_modifyitems(items):
    """Slow files go first, so that neither worker is left alone with one at the end."""
    items.sort(key=lambda item: [not item.nodeid.startswith(f"tests/{each}") for each in SLOW])


@pytest.fixture(scope="session")
def train_tiny(tmp_path_factory):
    def train(source, *overrides, run_dir=None, **options):
        run_dir = run_dir or tmp_path_factory.mktemp("run")
        words = [*TINY, *overrides]
        options = {"single_process": True, "quiet": True} | options
        return mullzero.train(source, words, run_dir=run_dir, **options)

    return train


@pytest.fixture(scope="session")
def cartpole(train_tiny):
    """A finished run, which no test may change."""
    return train_tiny("cartpole").run_dir


@pytest.fixture
def empty_folder(tmp_path, monkeypatch):
    """And whatever a command changes in its own process is put back."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    for name in ("train", "sweep"):
        monkeypatch.setattr(f"mullzero.cli.{name}.start_logging", lambda _: None)
    variables, threads = dict(os.environ), torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs `mullzero` in this process, which spares the imports. Returns its output or error."""

    def run(*words, status=0):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["mullzero", *map(str, words)])
        with pytest.raises(SystemExit) as ending:
            cli.main()
        out, err = capsys.readouterr()
        assert ending.value.code == status, out + err
        return err if status else out

    return run


@pytest.fixture
def untrained(tmp_path):
    """Makes an agent's file with random weights, none of them the zeros that heads start with."""

    def make(source, *overrides, reward_scale=1.0):
        config = load_config(source, overrides)
        spec = describe(config.env)
        network = build_algorithm(config, spec).network(device=torch.device("cpu"), seed=1)
        noise = torch.Generator().manual_seed(0)
        for parameter in network.parameters():
            parameter.data += 0.1 * torch.randn(parameter.shape, generator=noise)
        weights = {name: each.numpy().copy() for name, each in network.inference_weights().items()}
        path = tmp_path / f"untrained-{reward_scale}.safetensors"
        StoredAgent(
            config=config, spec=spec, weights=weights, version=0, reward_scale=reward_scale
        ).save(path)
        return path

    return make


@pytest.fixture
def tiny_pictures_cached(monkeypatch):
    monkeypatch.setattr("mullzero.data.frames._MOST_UNCACHED_BYTES", 0)


@pytest.fixture
def no_trials(monkeypatch):
    """So that in this process, an environment's first step is one of the run's."""
    for trial in ("_chance", "_wide_counts"):
        monkeypatch.setattr(f"mullzero.envs.trials.{trial}", lambda _: False)
