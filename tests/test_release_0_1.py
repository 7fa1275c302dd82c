"""What release 0.1 stored, and the programs that it came with, work in every later release.

Never make these fixtures anew: add a later release's beside them. Release 0.1 made the runs by the
`COMMANDS`, in a single process, and `values.json` by `values`. Locks, `packages.json` and
`tensorboard/` were then deleted.
"""

import json
import runpy
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from harness import ROOT

import mullzero
from mullzero.config import Config
from mullzero.config.loading import flatten, merge
from mullzero.config.predated import PREDATED
from mullzero.config.services import LearnerConfig
from mullzero.envs import Environment
from mullzero.presets import PRESETS
from mullzero.runs.folder import RunFolder
from mullzero.runs.record import RunRecord, differing, flat
from mullzero.runs.stored_agent import StoredAgent

pytestmark = pytest.mark.usefixtures("empty_folder")

RELEASE = ROOT / "tests/fixtures/release_0_1"
SMALL = [
    *("budget.env_steps=120", "budget.warmup_steps=80", "learner.batch_size=8"),
    *("actor.environments=2", "search.simulations=4", "targets.td_steps=3"),
    *("evaluator.episodes=2", "model.hidden_size=8", "model.latent_size=8"),
]
COMMANDS = {
    "cartpole-seed0": ["cartpole", *SMALL, "budget.target_return=null"],
    "pendulum-seed0": ["pendulum", *SMALL, "budget.target_return=null", "env.max_episode_steps=9"],
    "stored_envs-Dial-seed0": ["stored_envs:Dial", *SMALL],
    "stored_envs-Dot-seed0": ["stored_envs:Dot", *SMALL, "env.frame_stack=2", "model.channels=4"],
}


def values(folder):
    """What the agent makes of three first observations."""
    env, agent = RunRecord.load(folder.record).config.env, mullzero.load_agent(folder.path)
    for seed in range(3):
        with Environment(env, seed=seed, training=False) as world:
            observation, _ = world._env.reset(seed=seed)
        agent.reset()
        why = agent.explain(observation)
        yield [why.network_value, why.value, *np.ravel(why.action)]


def frames(folder):
    with closing(sqlite3.connect(folder.of("replay") / "steps.sqlite")) as journal:
        return journal.execute("SELECT id, frame FROM steps ORDER BY id").fetchall()


@pytest.fixture
def changed_under_them(empty_folder, monkeypatch):
    """Other presets, derived defaults and plain defaults than the runs were started with."""
    for name, env in (("cartpole", "CartPole-v1"), ("pendulum", "Pendulum-v1")):
        Path(f"{name}.yaml").write_text(f"env.id: {env}\nmodel.value_atoms: 7")
        monkeypatch.setitem(PRESETS, name, Path(f"{name}.yaml"))
    monkeypatch.setattr("mullzero.config.loading.derived_keys", lambda *_: {"model.blocks": 1})
    with monkeypatch.context() as patch:
        patch.setattr(LearnerConfig.model_fields["optimizer"], "default", "sgd")
        for model in (LearnerConfig, Config):
            model.model_rebuild(force=True)
        assert Config(env={"id": "any"}, learner={}).learner.optimizer == "sgd"
        yield
    for model in (LearnerConfig, Config):
        model.model_rebuild(force=True)


@pytest.mark.usefixtures("changed_under_them")
@pytest.mark.parametrize("name", COMMANDS)
def test_a_run_opens_gives_the_same_values_and_resumes_by_its_command(name, command, caplog):
    caplog.set_level("INFO", "mullzero")
    shutil.copy(RELEASE / "stored_envs.py", ".")
    folder = RunFolder(shutil.copytree(RELEASE / "stored" / name, Path("runs", name)))
    before, stored = RunRecord.load(folder.record), frames(folder)
    expected = json.loads((RELEASE / "values.json").read_text())[name]
    np.testing.assert_allclose(list(values(folder)), expected, rtol=1e-3, atol=1e-4)
    assert "holds a finished run" in command("train", *COMMANDS[name])

    command("train", *COMMANDS[name], "budget.env_steps=160", "--single-process")
    after = RunRecord.load(folder.record)
    assert (after.outcome, after.env_steps, after.updates) == ("completed", 160, 2 * before.updates)
    assert differing(flat(before.config), flat(after.config)) == {"budget.env_steps"}
    assert f"checkpoint of update {before.updates}." in caplog.text
    assert (len(stored), frames(folder)[:120]) == (120, stored)
    assert list(Path("runs").iterdir()) == [folder.path]


@pytest.mark.parametrize("name", COMMANDS)
def test_a_new_run_starts_from_every_layer_of_its_weights(name, command):
    shutil.copy(RELEASE / "stored_envs.py", ".")
    source = shutil.copytree(RELEASE / "stored" / name, "old")
    keys = f"start.weights={source}", "learner.learning_rate=1e-9"
    command("train", *COMMANDS[name], *keys, "--single-process", "--run-dir", "new")
    before, after = (StoredAgent.find(run).weights for run in (source, "new"))
    assert after.keys() == before.keys()
    for layer in before:
        if not layer.startswith("inputs."):  # those follow the observations
            np.testing.assert_allclose(after[layer], before[layer], atol=1e-5)


def test_every_newer_key_has_a_value_for_the_runs_that_predate_it():
    path = RunFolder(RELEASE / "stored/cartpole-seed0").record
    known = flatten(merge(PREDATED, json.loads(path.read_text())["config"]))
    assert flat(RunRecord.load(path).config).keys() == known.keys(), "Add it to PREDATED."


def test_the_examples_run_unchanged(command, capsys):
    shutil.copytree(RELEASE / "examples", ".", dirs_exist_ok=True)
    runpy.run_path("search.py", run_name="__main__")
    assert capsys.readouterr().out
    for words in (
        ("environment:make", "budget.target_return=0.95"),
        ("cartpole", "model.factory=network:gated"),
    ):
        assert "Completed after 120 steps" in command("train", *words, *SMALL, "--single-process")


@pytest.mark.parametrize(
    "statement",
    [
        "from mullzero import Agent, Explanation, MullZeroError, Result, UsageError",
        "from mullzero import load_agent, train",
        "from mullzero.config import Config, load_config",
        "from mullzero.config.model import ModelConfig",
        "from mullzero.datasets import DataSet, Episode, write_data_set",
        "from mullzero.envs import Environment, Observation, Transition, Translator",
        "from mullzero.envs import describe, human_normalized, qualify",
        "from mullzero.errors import DivergenceError",
        "from mullzero.models import Body, Network, build_network",
        "from mullzero.planner import Planner",
        "from mullzero.search import Model, Prediction, PrincipalLine, SearchConfig, SearchResult",
        "from mullzero.spec import EnvSpec",
        "from mullzero.telemetry import Meter",
        "from mullzero.training import Assessment, Trainer",
    ],
)
def test_a_published_name_keeps_its_path(statement):
    exec(statement, names := {})
    assert all(callable(names[name.strip()]) for name in statement.split("import")[1].split(","))
