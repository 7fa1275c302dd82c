import json
from importlib.metadata import version
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from mullzero.config import load_config
from mullzero.runs.diagnosis import Diagnosis
from mullzero.runs.folder import RunFolder
from mullzero.runs.history import History
from mullzero.runs.scalars import read_scalars

pytestmark = pytest.mark.usefixtures("empty_folder")


def test_tensorboard_reads_what_the_scalars_hold(cartpole):
    events = EventAccumulator(str(cartpole / "tensorboard")).Reload()
    rows = [row for row in read_scalars(cartpole / "scalars.jsonl") if "loss" in row]
    assert rows
    assert [(event.step, event.value) for event in events.Scalars("loss")] == [
        (row["updates"], pytest.approx(row["loss"])) for row in rows
    ]


def test_package_versions_are_kept_for_each_installation(monkeypatch):
    folder, config = RunFolder(Path("run")), load_config("cartpole")
    folder.path.mkdir()
    History(folder, config)
    History(folder, config)
    monkeypatch.setattr("platform.python_version", lambda: "4.0")
    History(folder, config)
    second, first = (json.loads(path.read_text()) for path in sorted(Path("run").glob("packages*")))
    assert first["packages"]["torch"] == version("torch")
    assert first["python"] != second["python"] == "4.0"


@pytest.mark.parametrize(
    ("overrides", "warnings"),
    [
        ((), []),
        (("env.kwargs.pay=0",), ["reward of 0"]),
        (("env.kwargs.pay=0", "env.reward_scale=1"), ["reward of 0"]),
        (("env.reward_scale=1e5",), ["too large"]),
    ],
)
def test_a_run_warns_once_though_it_resumes(train_tiny, caplog, overrides, warnings):
    for steps in (300, 320):
        train_tiny("toys:Counter", f"budget.env_steps={steps}", *overrides, run_dir="run")
    told = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert len(told) == len(warnings)
    assert all(map(str.__contains__, told, warnings))


@pytest.mark.parametrize(
    ("entropies", "score", "collapsed"),
    [
        ([0.001] * 9, 9, True),
        ([-4] * 9, 9, True),
        ([0.001] * 9, 500, False),
        ([0.3] * 9, 9, False),
        ([-0.5] * 9, 9, False),
        ([0.001, 0.001, 0.3] * 3, 9, False),
    ],
)
def test_collapse_is_lasting_certainty_with_a_poor_return(entropies, score, collapsed):
    rows = [{"updates": 0, "policy_entropy": 0.69, "train_return": 20}]
    for number, entropy in enumerate(entropies, 1):
        updates = 100 * number
        rows.append({"updates": updates, "policy_entropy": entropy, "train_return": score})
        rows.append({"updates": updates, "eval_update": updates, "eval_return": score})
    diagnosis = Diagnosis(load_config("cartpole"))
    findings = [finding for row in rows for finding in diagnosis.examine(row)]
    assert findings == ["warned_collapsed_policy"] * collapsed


@pytest.mark.parametrize(
    ("spreads", "collapsed"), [([1e-3] * 9, True), ([0.5] * 9, False), ([0, 0, 0.5] * 3, False)]
)
def test_states_that_stay_alike_are_a_collapse(spreads, collapsed):
    diagnosis = Diagnosis(load_config("cartpole"))
    rows = [{"updates": 100 * n, "latent_spread": spread} for n, spread in enumerate(spreads)]
    findings = [finding for row in rows for finding in diagnosis.examine(row)]
    assert findings == ["warned_collapsed_states"] * collapsed


@pytest.mark.parametrize(
    ("scores", "flat"),
    [
        ([19, 23, 18, 24, 20, 22, 19, 23, 18, 24], True),
        ([20] * 10, True),
        ([19, 23, 18, 24, 30, 45, 80, 120, 200, 300], False),
        ([20, 200, 500, 120, 500, 90, 500, 500, 300, 500], False),
    ],
)
def test_scores_that_stay_at_those_of_random_play_are_a_plateau(scores, flat):
    rows = [{"updates": 0, "env_steps": 400, "train_return": 20}]
    for number, score in enumerate(scores, 1):
        updates = {"updates": 250 * number, "eval_update": 250 * number}
        rows.append(updates | {"env_steps": 1000 * number, "eval_return": score})
    diagnosis = Diagnosis(load_config("cartpole"))
    findings = [finding for row in rows for finding in diagnosis.examine(row)]
    assert findings == ["warned_plateau"] * flat
