"""What earlier releases stored opens whole and resumes. Each is named by its commit.

Never make these fixtures anew: add a later release's beside them. The releases made the runs by the
`COMMANDS`, in a single process, and `values.json` by `values`. Each exported its run of `Dial`.
4ac42d0, the first with stores and sweeps, made those by `STORED` and `SWEPT`. SIGINT stopped the
runs that are unfinished. Locks, logs, `packages.json` and `tensorboard/` were then deleted, and so
were `learner/` and `replay/` of the sweep's finished run.
"""

import json
import os
import runpy
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from harness import ROOT
from onnxruntime import InferenceSession

import mullzero
from mullzero.config import Config
from mullzero.config.loading import flatten, merge
from mullzero.config.services import LearnerConfig
from mullzero.envs import Environment
from mullzero.migrations import PREDATED
from mullzero.presets import PRESETS
from mullzero.runs.folder import RunFolder
from mullzero.runs.record import RunRecord, differing, flat
from mullzero.runs.stored_agent import StoredAgent

FIXTURES = ROOT / "tests/fixtures"
FIRST, SECOND = FIXTURES / "2c3d770", FIXTURES / "4ac42d0"
SMALL = [
    *("budget.env_steps=120", "budget.warmup_steps=80", "learner.batch_size=8"),
    *("actor.environments=2", "search.simulations=4", "targets.td_steps=3"),
    *("evaluator.episodes=2", "model.hidden_size=8", "model.latent_size=8"),
]
DOT = ["stored_envs:Dot", *SMALL, "env.frame_stack=2", "model.channels=4"]
NO_TARGET = "budget.target_return=null"
FINISHED = {
    "2c3d770/cartpole-seed0": ["cartpole", *SMALL, NO_TARGET],
    "2c3d770/pendulum-seed0": ["pendulum", *SMALL, NO_TARGET, "env.max_episode_steps=9"],
    "2c3d770/stored_envs-Dial-seed0": ["stored_envs:Dial", *SMALL],
    "2c3d770/stored_envs-Dot-seed0": DOT,
    "4ac42d0/stored_envs-Dial-seed0": ["stored_envs:Dial", *SMALL],
}
PAUSED = {
    "4ac42d0/stored_envs-Dot-seed0": [*DOT, "env.image_size=16"],
    "4ac42d0/openspiel-tic_tac_toe-seed0": ["openspiel/tic_tac_toe", *SMALL],
}
COMMANDS = FINISHED | PAUSED
STORED = ["CartPole-v1", *SMALL, "store.url=file:store"]
SWEPT = ["stored_envs:Dial", *SMALL, "--seeds=2", "--episodes=2", "--single-process", "--out=sweep"]


@pytest.fixture(autouse=True)
def _own_folder(empty_folder, caplog):
    caplog.set_level("INFO", "mullzero")
    os.utime(shutil.copy(FIXTURES / "stored_envs.py", "."), (0, 0))  # not edited since the runs


def copied(run):
    """To where its command would have put it."""
    release, name = run.split("/")
    return RunFolder(shutil.copytree(FIXTURES / release / "trained" / name, Path("runs", name)))


def values(place):
    """What the agent makes of three first observations."""
    env, agent = StoredAgent.find(place).config.env, mullzero.load_agent(place)
    for seed in range(3):
        with Environment(env, seed=seed, training=False) as world:
            observation, _ = world._env.reset(seed=seed)
        agent.reset()
        why = agent.explain(observation)
        yield [why.network_value, why.value, *np.ravel(why.action)]


def assert_same_values(place, run):
    release, name = run.split("/")
    expected = json.loads((FIXTURES / release / "values.json").read_text())[name]
    np.testing.assert_allclose(list(values(place)), expected, rtol=1e-3, atol=1e-4)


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
@pytest.mark.parametrize("run", FINISHED)
def test_a_finished_run_gives_the_same_values_and_is_extended(run, command, caplog):
    folder = copied(run)
    before, stored = RunRecord.load(folder.record), frames(folder)
    assert_same_values(folder.path, run)
    assert "holds a finished run" in command("train", *FINISHED[run])

    longer = "budget.env_steps=160", "--run-dir", folder.path, "--single-process"
    command("train", *FINISHED[run], *longer)
    after = RunRecord.load(folder.record)
    assert (after.outcome, after.env_steps, after.updates) == ("completed", 160, 2 * before.updates)
    assert differing(flat(before.config), flat(after.config)) == {"budget.env_steps"}
    assert f"checkpoint of update {before.updates}." in caplog.text
    assert (len(stored), frames(folder)[:120]) == (120, stored)
    assert list(Path("runs").iterdir()) == [folder.path]


@pytest.mark.parametrize(
    ("run", "options"), [*zip(PAUSED, [[], ["--single-process"]], strict=True)]
)
def test_a_paused_run_gives_the_same_values_and_its_command_ends_it(run, options, command, caplog):
    folder = copied(run)
    before, stored = RunRecord.load(folder.record), frames(folder)
    assert_same_values(folder.path, run)

    command("train", *PAUSED[run], *options)
    after = RunRecord.load(folder.record)
    assert (after.outcome, after.env_steps, after.updates) == ("completed", 120, 10)
    assert (after.run_id, after.config) == (before.run_id, before.config)
    said = caplog.text if options else (folder.logs / "learner.log").read_text()
    assert f"checkpoint of update {before.updates}." in said
    assert (len(stored), frames(folder)[: len(stored)]) == (before.env_steps, stored)
    assert list(Path("runs").iterdir()) == [folder.path]


def test_a_store_gives_the_same_values_and_its_command_ends_the_run(command, caplog):
    shutil.copytree(SECOND / "store", "store")
    assert_same_values("file:store", "4ac42d0/CartPole-v1-seed0")
    assert "Completed after 120 steps, 10 updates" in command("train", *STORED, "--single-process")
    assert "Restored 96 steps" in caplog.text
    assert "Restored checkpoint-000000000003" in caplog.text
    assert json.loads(command("eval", "file:store", "--episodes=1", "--json"))["updates"] == 10


def test_a_sweep_is_reported_and_its_command_trains_only_the_rest(command):
    def runs():
        return json.loads(command("report", "sweep", "--json"))["runs"]

    shutil.copytree(SECOND / "sweep", "sweep")
    finished, paused = runs()
    assert (finished["score"], paused["status"]) == (pytest.approx(-11.4582068), "interrupted")
    command("sweep", *SWEPT)
    same, resumed = runs()
    assert same == finished | {"code": resumed["code"]}
    assert (resumed["run_id"], resumed["updates"]) == (paused["run_id"], 20)
    assert resumed["score"] < 0


@pytest.mark.parametrize("release", [FIRST, SECOND], ids=lambda path: path.name)
def test_an_exported_agent_gives_the_same_values_and_the_same_onnx_graphs(release, command):
    agent = release / "exports/agent.safetensors"
    assert_same_values(agent, f"{release.name}/stored_envs-Dial-seed0")
    command("export", agent, "-o", "agent.onnx")
    feed = {"observation": np.float32([[0, 1, 0, 0.5]]), "action": np.float32([[0.25]])}
    for name in ("agent.onnx", "agent.step.onnx"):
        old, new = (InferenceSession(folder / name) for folder in (release / "exports", Path()))
        inputs = {each.name: feed[each.name] for each in old.get_inputs()}
        outputs = [each.name for each in old.get_outputs()]
        for output, then, now in zip(
            outputs, old.run(outputs, inputs), new.run(outputs, inputs), strict=True
        ):
            np.testing.assert_allclose(now, then, atol=1e-5)
            feed[output] = then


@pytest.mark.filterwarnings("ignore::UserWarning:minari")
@pytest.mark.parametrize("release", [FIRST, SECOND], ids=lambda path: path.name)
def test_a_data_set_holds_the_steps_of_its_run_and_a_new_run_learns_from_it(release, command):
    data = shutil.copytree(release / "exports/dial-v0", "dial-v0")
    offline = f"start.data={data}", "budget.env_steps=0", "budget.offline_updates=2"
    kept = [word for word in SMALL if not word.startswith("budget.")]
    kept += ["env.observations=flat"] * (release == FIRST)  # so that the frames are alike
    command("train", "stored_envs:Dial", *kept, *offline, "--single-process", "--run-dir=new")
    new, old = RunFolder(Path("new")), copied(f"{release.name}/stored_envs-Dial-seed0")
    assert sorted(frame for _, frame in frames(new)) == sorted(frame for _, frame in frames(old))
    assert RunRecord.load(new.record).updates == 2


@pytest.mark.parametrize("run", COMMANDS)
def test_a_new_run_starts_from_every_layer_of_its_weights(run, command):
    source = copied(run).path
    keys = f"start.weights={source}", "learner.learning_rate=1e-9", "search.model=learned"
    command("train", *COMMANDS[run], *keys, "--single-process", "--run-dir", "new")
    before, after = (StoredAgent.find(place).weights for place in (source, "new"))
    assert after.keys() == before.keys()
    for layer in before:
        if not layer.startswith("inputs."):  # those follow the observations
            np.testing.assert_allclose(after[layer], before[layer], atol=1e-5)


def test_every_newer_key_has_a_value_for_the_runs_that_predate_it():
    path = RunFolder(FIRST / "trained/cartpole-seed0").record
    known = flatten(merge(PREDATED, json.loads(path.read_text())["config"]))
    assert flat(RunRecord.load(path).config).keys() == known.keys(), "Add it to PREDATED."


def test_the_examples_run_unchanged(command, capsys):
    shutil.copytree(FIRST / "examples", ".", dirs_exist_ok=True)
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
