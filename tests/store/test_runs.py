"""Whole runs in one process, and the commands that read them, with a folder as the store."""

import json
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from pathlib import Path
from unittest.mock import ANY

import numpy as np
import pytest
from harness import SMALL, background, summary

import mullzero
from mullzero.config import load_config
from mullzero.envs import describe
from mullzero.errors import FencedError, UsageError
from mullzero.experiments.plan import Plan
from mullzero.runs.folder import RunFolder
from mullzero.runs.record import RunRecord
from mullzero.services.param_server.run import Run
from mullzero.store.bucket import Bucket
from mullzero.store.heartbeat import Heartbeat, await_silence

pytestmark = pytest.mark.usefixtures("empty_folder")

URL = "file:store"


@pytest.fixture(scope="module")
def finished(train_tiny, tmp_path_factory):
    place = tmp_path_factory.mktemp("store")
    return train_tiny("cartpole", f"store.url=file:{place}").run_dir, place


@pytest.fixture
def original(finished, empty_folder):
    """The folder of a finished run, a copy of whose store is at `URL`."""
    shutil.copytree(finished[1], "store")
    return finished[0]


def open_run(name, *overrides):
    config = load_config("cartpole", [f"store.url={URL}", "store.seconds=0.5", *overrides])
    return Run(config, describe(config.env), RunFolder(Path(name)))


def test_eval_export_and_load_agent_take_the_url(original, command):
    scores = [command("eval", place, "--episodes=2", "--json") for place in (original, URL)]
    assert json.loads(scores[0]) == json.loads(scores[1])
    command("export", URL, "-o", "agent.safetensors")
    observation = np.array([0.1, 0.2, -0.05, 0.3], np.float32)
    actions = [
        mullzero.load_agent(p).act(observation) for p in (original, URL, "agent.safetensors")
    ]
    assert actions[0] == actions[1] == actions[2]
    assert "holds no run. Give the store.url of one." in command("eval", "file:nothing", status=2)


def test_the_steps_are_exported_from_the_url(original, command):
    pytest.importorskip("minari")
    assert "Wrote 240 steps" in command("export", URL, "--data", "steps/all-v0")


def test_a_finished_run_is_restored_and_extended(original, train_tiny, caplog):
    train_tiny("cartpole", f"store.url={URL}", run_dir="new")
    assert summary("new") == summary(original)
    assert Path("new/scalars.jsonl").read_text() == (original / "scalars.jsonl").read_text()
    train_tiny("cartpole", f"store.url={URL}", "budget.env_steps=280", run_dir="new")
    assert "Restored 240 steps" in caplog.text
    assert "Restored checkpoint-000000000010" in caplog.text
    assert (summary("new")["env_steps"], summary("new")["updates"]) == (280, 20)


def test_a_deployments_parameter_server_finds_its_store_by_a_variable(original, monkeypatch):
    monkeypatch.setenv("MULLZERO_STORE_URL", URL)
    keys = (*SMALL, "budget.env_steps=240")
    with background("serve", "param_server", "cartpole", *keys, "--run-dir=volume") as server:
        server.wait_for(Path("volume/address").exists)
    assert summary("volume") == summary(original) | {"wall_seconds": ANY}


def test_a_run_is_sent_whole_to_a_new_store_and_again_once_that_is_deleted(cartpole, train_tiny):
    shutil.copytree(cartpole, "run")
    for _ in range(2):
        train_tiny("cartpole", f"store.url={URL}", run_dir="run")
        roles = {path.parts[1] for path in Path().glob("store/*/snapshots/*")}
        assert roles == {"param_server", "replay", "learner"}
        shutil.rmtree("store")


def test_a_folder_that_cannot_be_made_is_refused_at_once(command):
    Path("store").touch()
    error = command("train", "cartpole", "--single-process", f"store.url={URL}/run", status=2)
    assert "Not a directory. Fix that, or give another store.url." in error


def test_another_run_is_refused_before_anything_changes(original, cartpole, command):
    def everything():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    shutil.copytree(cartpole, "other")
    before, train = everything(), ["train", "cartpole", "--single-process", f"store.url={URL}"]
    assert "seed is 0 there and 1 here" in command(*train, *SMALL, "seed=1", status=2)
    assert "Give each run a store.url of its own" in command(*train, "--run-dir=other", status=2)
    assert everything() == before


def test_a_copy_that_was_only_paused_stops_and_its_numbers_are_not_given_out_again(monkeypatch):
    monkeypatch.setattr("mullzero.store.heartbeat.lifetime", lambda _: 0)
    runs, epochs, actors = [], [], []
    for name in ("first", "second", "third"):
        runs.append(run := open_run(name))
        epochs += [run.begin_epoch(), run.begin_epoch()]
        actors += [run.admit("actor"), run.admit("actor")]
    assert (epochs, actors) == (sorted(set(epochs)), sorted(set(actors)))
    for paused in runs[:2]:
        assert not paused.backup.task.flush(60)
        with pytest.raises(FencedError, match="Another copy of this run has taken over"):
            paused.backup.tick()
    for run in runs:
        run.close()
    assert len({RunRecord.load(run.folder.record).run_id for run in runs}) == 1


def test_a_live_run_whose_heartbeat_an_outage_let_expire_keeps_its_place():
    bucket, stale = Bucket(URL), Heartbeat(run_id="live", env_steps=1, expires=time.time() - 600)
    stale.write(bucket)
    with ThreadPoolExecutor(1) as thread:
        newcomer = thread.submit(await_silence, bucket)
        while not wait([newcomer], timeout=0.3).done:
            stale.model_copy(update={"expires": time.time() + 2}).write(bucket)
    assert "is in use by a live run" in str(newcomer.exception())


def test_a_restored_run_knows_of_the_steps_since_its_last_snapshot():
    """So that replay can say how many are lost."""
    (lost := open_run("lost")).record.env_steps = 123
    lost.backup.fall_silent()  # a last heartbeat, and no snapshot
    with closing(lost), closing(open_run("restored")) as restored:
        assert restored.record.env_steps == 123


def test_each_run_of_a_sweep_has_a_place_of_its_own_and_keeps_its_name():
    plain, stored = (
        [run.entry for run in Plan(["cartpole"], words, 2).over({})]
        for words in ([], [f"store.url={URL}"])
    )
    urls = [entry.config["store"]["url"] for entry in stored]
    assert urls == [Path("store", entry.name).absolute().as_uri() for entry in plain]


@pytest.mark.parametrize(
    ("url", "remedy"),
    [
        ("s3://id:hunter2@bucket/run", "AWS_SECRET_ACCESS_KEY"),
        ("az://container/run?sig=hunter2", "may hold no credentials"),
        ("https://hunter2.example/run", "AWS_ENDPOINT_URL"),
        ("s3://bucket/../hunter2", "s3://BUCKET/PATH"),
        ("file://hunter2/run", "file:/PATH"),
        ("hunter2/run", "file:FOLDER"),
    ],
)
def test_a_bad_url_is_refused_and_never_repeated(url, remedy):
    with pytest.raises(UsageError, match=remedy) as refusal:
        load_config("cartpole", [f"store.url={url}"])
    assert "hunter2" not in str(refusal.value)


def test_the_extra_is_named_if_it_is_missing(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "obstore", None)
    error = command("train", "cartpole", "--single-process", "store.url=s3://a/b", status=2)
    assert "[store]" in error
    assert not list(Path().iterdir())
