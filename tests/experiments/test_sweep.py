"""Real sweeps, of runs that make a few updates."""

import json
import os
import shutil
from pathlib import Path

import psutil
import pytest
from harness import ROOT, SMALL, background, wait_for

import mullzero
from mullzero.agent.scoring import score_run
from mullzero.base.files import own_folder

pytestmark = pytest.mark.usefixtures("empty_folder")

TINY = (*SMALL, "budget.env_steps=240", "preset=cartpole")


@pytest.fixture(autouse=True)
def environment(empty_folder):
    for name in ("experiments/swept.py", "toys.py"):
        shutil.copy(ROOT / "tests" / name, ".")


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_killed_sweep_resumes_past_a_failure_and_agrees_with_eval(command, monkeypatch):
    def report(path="out"):
        runs = json.loads(command("report", path, "--json"))["runs"]
        return {run["overrides"]["env.kwargs.mood"]: run for run in runs}

    grid = "env.kwargs.mood=fine,slow,broken"
    words = ("sweep", "swept:Moody", *TINY, "--grid", grid, "--out", "out")
    Path("hold").touch()
    with background(*words, "--jobs", 1) as first:
        first.wait_for(Path("held").exists)
        assert report()["slow"]["status"] == "running"
        orphans = first.children()
        first.process.kill()
        wait_for(lambda: all(map(is_gone, orphans)))
    Path("hold").unlink()
    before = report()
    assert {mood: run["status"] for mood, run in before.items()} == {
        "fine": "completed",
        "slow": "interrupted",
        "broken": "pending",
    }
    history = Path(before["fine"]["run_dir"], "scalars.jsonl").read_bytes()

    for old in Path().glob("share-*"):
        old.unlink()
    monkeypatch.setenv("OMP_NUM_THREADS", "64")
    monkeypatch.setenv("MULLZERO_CORES", "2")
    said = command(*words, "--single-process", "--jobs", 2, "--episodes", 12, status=1)
    assert "1 of 3 runs did not finish" in said
    shares = [path for path in Path().glob("share-*") if path.name != f"share-{os.getpid()}"]
    assert {path.read_text() for path in shares} == {'[1, "1"]'}

    after = report()
    assert Path(after["fine"]["run_dir"], "scalars.jsonl").read_bytes() == history
    assert after["slow"]["run_id"] == before["slow"]["run_id"]
    assert (after["broken"]["status"], after["broken"]["score"]) == ("failed", None)
    assert "on fire" in after["broken"]["cause"]
    for run in (after["fine"], after["slow"]):
        scored = json.loads(command("eval", run["run_dir"], "--episodes", 12, "--json"))
        assert (run["score"], run["env_steps"]) == (scored["mean_return"], 240)
    assert report(after["fine"]["run_dir"]) == {"fine": after["fine"] | {"setting": ""}}

    Path("elsewhere").mkdir()
    shutil.copy("out/results.jsonl", "elsewhere")
    moods = {"env.kwargs.mood": ["fine", "slow"]}
    runs = mullzero.sweep("swept:Moody", TINY, grid=moods, out="elsewhere", quiet=True)
    assert runs == [after[mood] | {"run_dir": None} for mood in ("fine", "slow")]


def test_the_last_weights_and_the_best_are_each_scored_as_eval_does(cartpole, untrained, command):
    shutil.copytree(cartpole, "run")
    shutil.copy(untrained("cartpole"), "run/param_server/best.safetensors")
    scores = score_run(Path("run"), 3)
    for weights, score in scores.items():
        said = command("eval", "run", "--weights", weights, "--episodes", 3, "--json")
        assert json.loads(said)["mean_return"] == score
    assert sorted(scores) == ["best", "latest"]


def test_two_sweeps_cannot_share_a_folder(command):
    lock = own_folder(Path("out"))
    assert "in use by a live sweep" in command("sweep", "cartpole", "--out", "out", status=2)
    lock.release()
