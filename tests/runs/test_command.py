"""Which run a command means, and under which config."""

from pathlib import Path

import pytest
from harness import SMALL, summary

import mullzero
from mullzero.config import load_config
from mullzero.envs import describe
from mullzero.presets import PRESETS
from mullzero.runs.command import Command
from mullzero.runs.record import RunRecord

pytestmark = pytest.mark.usefixtures("empty_folder")

TINY = (*SMALL, "budget.env_steps=240")


def start(source, *overrides, run_dir=None, steps=0, finish=False):
    """Store what a start would, and train nothing. Returns the folder's name and the config."""
    command = Command(source, overrides)
    config, folder = command.find_run(run_dir and Path(run_dir))
    record = RunRecord.open(folder.record, config, describe(config.env), command.origin)
    record.env_steps = steps or record.env_steps
    record.outcome = "completed" if finish else record.outcome
    folder.record.parent.mkdir(parents=True, exist_ok=True)
    folder.write_config(config)
    record.save(folder.record)
    return folder.path.name, config


def test_a_loop_over_learning_rates_trains_each_once():
    def train(rate):
        keys = [*TINY, f"learner.learning_rate={rate}"]
        return mullzero.train("cartpole", keys, single_process=True, quiet=True)

    results = [train(rate) for rate in (1e-9, 1e-3)]
    assert [str(each.run_dir) for each in results] == [
        "runs/cartpole-seed0",
        "runs/cartpole-seed0-2",
    ]
    rates = [load_config(each.run_dir / "config.yaml").learner.learning_rate for each in results]
    assert rates == [1e-9, 1e-3]
    assert [summary(each.run_dir)["updates"] for each in results] == [10, 10]
    assert [train(rate) for rate in (1e-9, 1e-3)] == results


@pytest.mark.parametrize(
    ("first", "finished", "second", "resumes"),
    [
        ("search.simulations=2", False, "search.simulations=2", True),
        ("search.simulations=2", False, "", False),
        ("", False, "search.simulations=2", False),
        ("search.simulations=24", True, "", True),  # as the preset has it
        ("env.kwargs.sutton_barto_reward=true", False, "", False),
        ("replay.capacity=5000", False, "replay.capacity=6000", False),
        ("", False, "reanalyzer.replicas=2", True),
        ("", True, "reanalyzer.replicas=2", False),
        ("", True, "budget.env_steps=20000 reanalyzer.replicas=2", False),
        ("", False, "budget.env_steps=500", False),
        ("", False, "budget.target_return=30", False),
        ("", False, "budget.offline_updates=30", False),
        ("", True, "budget.env_steps=5000", False),
        ("budget.env_steps=5000", False, "", False),
        ("budget.env_steps=5000", True, "", False),
    ],
)
def test_other_settings_mean_another_folder(first, finished, second, resumes):
    start("cartpole", *first.split(), steps=500, finish=finished)
    name, _ = start("cartpole", *second.split())
    assert name == ("cartpole-seed0" if resumes else "cartpole-seed0-2")
    assert start("cartpole", *second.split())[0] == name
    if not resumes:
        assert start("cartpole", *first.split())[0] == "cartpole-seed0"


def test_a_run_keeps_the_overrides_that_are_not_repeated(caplog):
    start("cartpole", "learner.learning_rate=1e-4", "search.simulations=2", run_dir="run")
    _, config = start("cartpole", "budget.env_steps=20000", run_dir="run")
    assert (config.learner.learning_rate, config.search.simulations) == (1e-4, 2)
    assert load_config("run/config.yaml") == config
    kept = caplog.text.partition("among them: ")[2].split()
    assert {"learner.learning_rate=0.0001", "search.simulations=2"} <= {*kept}


def test_a_changed_preset_does_not_reach_a_run(monkeypatch):
    first = start("cartpole", "seed=3")
    start("runs/cartpole-seed3/config.yaml", run_dir="runs/cartpole-seed3")
    Path("new.yaml").write_text("env.id: CartPole-v1\nmodel.hidden_size: 32")
    monkeypatch.setitem(PRESETS, "cartpole", Path("new.yaml"))
    assert start("cartpole", "seed=3") == first
    assert start("cartpole", "seed=4")[1].model.hidden_size == 32


def test_of_a_file_only_what_has_changed_counts():
    Path("mine.yaml").write_text("preset: cartpole\nlearner.learning_rate: 1e-2")
    start("mine.yaml", "learner.learning_rate=1e-4", run_dir="run")
    for source in ("mine.yaml", "run/config.yaml", "./mine.yaml"):
        assert start(source, run_dir="run")[1].learner.learning_rate == 1e-4
    Path("mine.yaml").write_text("preset: cartpole\nlearner.learning_rate: 1e-3")
    assert start("mine.yaml", run_dir="run")[1].learner.learning_rate == 1e-3


@pytest.mark.parametrize("first", ["cartpole", "CartPole-v1"])
@pytest.mark.parametrize("second", ["pendulum", "Acrobot-v1"])
def test_another_tasks_run_is_refused_in_the_words_of_compose(monkeypatch, first, second):
    monkeypatch.setenv("MULLZERO_DEPLOYMENT", "compose")
    start(first, run_dir="run")
    with pytest.raises(mullzero.UsageError, match=r"(?s)env\.id is .*COMPOSE_PROJECT") as raised:
        start(second, run_dir="run")
    assert "--run-dir" not in str(raised.value)


def test_a_budget_that_is_spent_need_not_be_one_that_could_start_a_run():
    start("cartpole", run_dir="run", steps=3000)
    assert start("cartpole", "budget.env_steps=1", run_dir="run")[1].budget.env_steps == 405
    with pytest.raises(mullzero.UsageError, match=r"budget\.env_steps"):
        start("cartpole", "budget.env_steps=-1", run_dir="run")


def test_a_tilde_is_the_home_folder(monkeypatch, command, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    start("cartpole", run_dir="~/run")
    assert (tmp_path / "home/run/config.yaml").exists()
    assert "steps 0/10,000" in command("status", "~/run")


def test_a_finished_run_is_no_answer_to_another_rate_in_its_own_folder_either():
    start("cartpole", run_dir="run", steps=500, finish=True)
    with pytest.raises(mullzero.UsageError, match=r"finished run.*learner\.learning_rate"):
        start("cartpole", "learner.learning_rate=1e-9", run_dir="run")


def test_a_start_that_failed_leaves_nothing_to_the_next_command():
    start("cartpole", "learner.device=cuda")
    assert start("cartpole")[1].learner.device == "auto"


def test_a_trial_that_was_extended_by_name_is_not_the_long_run(caplog):
    caplog.set_level("INFO", "mullzero")
    start("cartpole", "budget.env_steps=600", steps=600, finish=True)
    start("cartpole", "budget.env_steps=20000", run_dir="runs/cartpole-seed0")
    assert start("cartpole", "budget.env_steps=20000")[0] == "cartpole-seed0-2"
    assert "To go on with that one, add --run-dir runs/cartpole-seed0" in caplog.text


def test_a_folder_of_other_files_is_passed_over():
    Path("runs/cartpole-seed0").mkdir(parents=True)
    Path("runs/cartpole-seed0/summary.json").write_text("mine")
    assert start("cartpole")[0] == "cartpole-seed0-2"


def test_an_unreadable_folder_is_passed_over(caplog):
    first = start("cartpole")
    start("cartpole", "search.simulations=2")
    Path("runs/cartpole-seed0-2/param_server/run.json").write_text("")
    assert start("cartpole") == first
    assert start("cartpole", "search.simulations=2")[0] == "cartpole-seed0-3"
    assert "cartpole-seed0-2/param_server/run.json cannot be read" in caplog.text


def test_the_summary_of_a_game_has_its_wins_and_its_rating():
    config = load_config("cartpole")
    spec = describe(config.env).model_copy(update={"is_game": True})
    matches = {"rating": 90, "best_rating": 150, "best_rating_margin": 40}
    record = RunRecord(config=config, spec=spec, matches=matches, fresh_returns=[3, 1, 0, -1])
    assert record.summary("interrupted").rating is None
    record.outcome = "completed"
    ending = record.summary("completed")
    assert (ending.eval_wins, ending.eval_draws, ending.eval_losses) == (0.5, 0.25, 0.25)
    assert (ending.rating, ending.rating_margin) == (150, 40)
    assert "won 50%, drew 25%, lost 25%" in str(ending)
