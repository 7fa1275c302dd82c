"""Which runs of a sweep are its own, in its folder and in a store."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from harness import ROOT, SMALL

from mullzero.experiments.places import placed
from mullzero.experiments.plan import Plan
from mullzero.experiments.run_queue import RunQueue
from mullzero.runs.folder import RunFolder
from mullzero.runs.in_store import RunBackup
from mullzero.runs.record import RunRecord

pytestmark = pytest.mark.usefixtures("empty_folder")

TASK = """
import gymnasium as gym

class Task(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(2), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 1, PAY, True, False, {}

PAY = """
KEYS = (*SMALL, "budget.env_steps=240", "store.url=file:store")


def write_task(pay):
    sys.modules.pop("paying", None)
    Path("paying.py").write_text(f"{TASK}{pay}")


def planned(*keys):
    return Plan(["paying:Task"], [*KEYS, *keys], 1).over({})


def test_a_store_serves_only_the_sweep_and_the_code_that_filled_it(command):
    def sweep(out):
        said = command("sweep", "paying:Task", *KEYS, "--single-process", "--out", out)
        return json.loads(command("report", out, "--json"))["runs"], said

    def found(out):
        entry, record = placed(planned()[0].entry, Path(out))
        return entry.config["store"]["url"], record and record.run_id

    write_task(100)
    (first,), _ = sweep("out")
    Path("out").rename("kept")
    place = Path("store", first["name"]).absolute().as_uri()
    assert found("out") == found(Path("out").absolute()) == (place, first["run_id"])
    for other in ("new", "elsewhere/out"):
        assert found(other)[0] != place
        assert found(other)[1] is None

    Path("kept").rename("out")
    write_task(10.0)
    runs, said = sweep("out")
    assert "goes on" not in said
    assert {run["score"]: run["setting"] for run in runs} == {
        100: f"code {first['code']}",
        10: f"code {planned()[0].entry.code}",
    }
    (second,) = (run for run in runs if run["score"] == 10)
    resumed = placed(planned()[0].entry.but(name=second["name"]), Path("out"))[0]
    shutil.rmtree("out")
    assert found("out") == (resumed.config["store"]["url"], second["run_id"])


def test_a_line_of_unknown_code_is_kept_until_the_next_edit():
    def to_train():
        (run_queue := RunQueue(planned(), Path(), 0)).open(None)
        return run_queue, run_queue.take()

    write_task(100)
    run_queue, run = to_train()
    write_task(1.0)
    assert to_train()[1].entry.name == run.entry.name  # nothing was trained under it
    run_queue.note(run.entry.but(status="completed", code=None))
    assert to_train()[1] is None
    write_task(10.25)
    assert to_train()[1].entry.name != run.entry.name


@pytest.mark.parametrize("outcome", ["", "completed"])
def test_a_stored_run_of_an_unknown_sweep_is_taken_only_to_train_on(outcome):
    (run,) = Plan(["cartpole"], KEYS, 1).over({})
    old = RunRecord.load(RunFolder(ROOT / "tests/fixtures/2c3d770/trained/cartpole-seed0").record)
    old.outcome, old.config = outcome, type(old.config)(**run.entry.config)
    (folder := RunFolder(Path("lost"))).of("param_server").mkdir(parents=True)
    (backup := RunBackup(folder, old)).open()
    backup.close()
    assert bool(placed(run.entry, Path("out"))[1]) == (not outcome)
