"""What is stored never chooses what code runs. `marker` is installed, and tells if it is run."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from harness import SMALL
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import mullzero
from mullzero.config.loading import given_keys, merge, override_keys
from mullzero.config.text import dump_yaml, read_yaml
from mullzero.config.trust import ALLOWED, allowing, check_code

MARKER = """
import pathlib, gymnasium
pathlib.Path("marked").touch()

def make(**_):
    return gymnasium.make("CartPole-v1")
"""
OWN = """
from functools import partial
from os import mkdir
import gymnasium, os

folder = partial(mkdir, "marked")

def make(**_):
    return gymnasium.make("CartPole-v1")
"""


@pytest.fixture(autouse=True)
def _modules(empty_folder, tmp_path_factory, monkeypatch):
    site = tmp_path_factory.mktemp("site")
    (site / "marker.py").write_text(MARKER)
    Path("own.py").write_text(OWN)
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv(ALLOWED, "")
    yield
    for name in ("marker", "own", "theirs", "theirs.marker"):
        sys.modules.pop(name, None)


def theirs(run, keys):
    """A copy of the run, in which every config has these keys."""
    folder = Path(shutil.copytree(run, "theirs"))
    for path in folder.glob("param_server/*.safetensors"):
        metadata = safe_open(path, "numpy").metadata()
        config = merge(json.loads(metadata["config"]), keys)
        save_file(load_file(path), path, metadata | {"config": json.dumps(config)})
    record = folder / "param_server/run.json"
    record.write_text(json.dumps(merge(json.loads(record.read_text()), {"config": keys})))
    config = folder / "config.yaml"
    config.write_text(dump_yaml(merge(read_yaml(config), keys)))
    return folder


@pytest.mark.parametrize(
    "keys",
    [
        {"env": {"id": "os:mkdir", "kwargs": {"path": "marked"}}},
        {"env": {"id": "marker:make"}},
        {"env": {"id": "marker:CartPole-v1"}},
        {"env": {"id": "own:mkdir", "kwargs": {"path": "marked"}}},
        {"env": {"id": "own:os.mkdir", "kwargs": {"path": "marked"}}},
        {"env": {"id": "own:folder"}},
        {"env": {"id": "gymnasium:make", "kwargs": {"id": "marker:CartPole-v1"}}},
        {"env": {"id": "own:make", "kwargs": {"wrappers": ["marker.make"]}}},
        {"env": {"id": "theirs.marker:make"}},
        {"env": {"symmetries": "marker:make"}},
        {"model": {"factory": "marker:make"}},
    ],
)
def test_no_command_runs_what_a_stored_run_names(keys, cartpole, command):
    folder = theirs(cartpole, keys)
    (folder / "marker.py").write_text(MARKER)
    for words in (
        ["eval", folder],
        ["eval", folder / "param_server/best.safetensors"],
        ["play", folder],
        ["train", "cartpole", "--run-dir", folder, "--single-process"],
        ["train", folder / "config.yaml", "--single-process"],
    ):
        assert "--allow" in command(*words, status=2)
    command("export", folder, "-o", "copy.safetensors")
    command("export", folder, "--data", "steps")
    for words in (["report"], ["status"], ["plot", "-o", "curves.svg"]):
        command(*words, folder)
    assert not Path("marked").exists()


def test_a_runs_folder_is_not_the_users_even_as_the_working_folder(cartpole, command, monkeypatch):
    monkeypatch.chdir(theirs(cartpole, {"env": {"id": "own:make"}}))
    Path("own.py").write_text(MARKER)
    assert "--allow own:make" in command("eval", ".", status=2)
    assert not Path("marked").exists()


def test_a_store_is_no_more_trusted(train_tiny, command, monkeypatch):
    train_tiny("marker:make", "store.url=file:store")
    monkeypatch.setenv(ALLOWED, "")
    assert "--allow marker:make" in command("eval", "file:store", status=2)
    restore = ["train", "cartpole", "store.url=file:store", "--run-dir=new", "--single-process"]
    del sys.modules["marker"]
    Path("marked").unlink()
    command(*restore, status=2)
    assert not Path("marked").exists()


def test_a_sweep_goes_on_with_no_code_that_its_folder_names():
    def sweep():
        overrides = [*SMALL, "budget.env_steps=220"]
        return mullzero.sweep("cartpole", overrides, out="out", single_process=True, quiet=True)

    sweep()
    (record,), results = Path("out").rglob("run.json"), Path("out/results.jsonl")
    for path in (record, results):
        path.write_text(path.read_text().replace("CartPole-v1", "marker:make"))
    results.write_text(results.read_text().replace('"completed"', '"interrupted"'))
    (run,) = sweep()
    assert "--allow marker:make" in run["cause"]
    assert not Path("marked").exists()


def test_python_and_onnx_refuse_a_network_but_need_no_environment(cartpole, command):
    folder = theirs(cartpole, {"model": {"factory": "marker:make"}})
    with pytest.raises(mullzero.UsageError, match=r"allow=\['marker:make'\]"):
        mullzero.load_agent(folder)
    assert "--allow" in command("export", folder, "-o", "a.onnx", status=2)
    assert not Path("marked").exists()
    with pytest.raises(mullzero.UsageError, match="must take"):
        mullzero.load_agent(folder, allow="marker")
    shutil.rmtree(folder)
    folder = theirs(cartpole, {"env": {"id": "os:mkdir"}})
    assert mullzero.load_agent(folder).act([0, 0, 0, 0]) in (0, 1)


@pytest.mark.parametrize("allowed", ["marker:make", "marker"])
def test_the_user_may_allow_it_for_one_command(allowed, cartpole, command):
    folder = theirs(cartpole, {"env": {"id": "marker:make"}})
    assert "Mean return" in command("eval", folder, "--episodes=1", "--allow", allowed)
    assert Path("marked").exists()
    command("eval", folder, status=2)


@pytest.mark.parametrize(
    ("key", "value", "name"),
    [
        ("env.kwargs.url", "tcp://host/${AWS_KEY}", "AWS_KEY"),
        ("model.kwargs.a", ["${json:AWS_KEY}"], "AWS_KEY"),
        ("env.kwargs.url", "${MULLZERO_SECRET_ENV_KWARGS_PIN}", "MULLZERO_SECRET_ENV_KWARGS_PIN"),
        ("store.url", "s3://theirs/run", "s3://theirs/run"),
        ("tracking.mlflow", "https://theirs.invalid", "https://theirs.invalid"),
    ],
)
def test_a_stored_config_reads_and_sends_only_what_the_user_names(key, value, name):
    keys = override_keys({key: value})
    with pytest.raises(mullzero.UsageError, match=f"--allow {name}"):
        check_code(keys)
    with allowing(name):
        check_code(keys)
    given_keys({key: value})
    check_code(keys)


def test_the_usual_needs_no_ceremony():
    ids = ["CartPole-v1", "ALE/Pong-v5", "ale_py:ALE/Pong-v5", "dmc/walker-walk", "own:make"]
    for name in (*ids, "openspiel/go(board_size=5)", "own:Maze-v0", "pettingzoo.classic:go_v5"):
        check_code({"env": {"id": name}})
    kwargs = {"server": "localhost:8000", "host": "test.example.com", "level": "random.json"}
    check_code({"env": {"id": "own:make", "kwargs": kwargs}})
    mullzero.config.load_config("marker:make")
    check_code({"env": {"id": "marker:make"}})
    with pytest.raises(mullzero.UsageError, match="--allow marker:other"):
        check_code({"env": {"id": "marker:other"}})
