from pathlib import Path

import numpy as np
import pytest

import mullzero
from mullzero.config.env import EnvConfig
from mullzero.envs import describe
from mullzero.envs.families.scores import ATARI_100K
from mullzero.experiments.plan import Plan, parse_grid
from mullzero.experiments.suites import SUITES, find_task

pytestmark = pytest.mark.usefixtures("empty_folder")


def entries(sources, overrides=(), grid=(), seeds=1):
    return [run.entry for run in Plan(sources, overrides, seeds).over(parse_grid(grid))]


def test_one_seed_of_everything_comes_first():
    runs = entries(["cartpole", "Acrobot-v1"], ["seed=5"], ["search.simulations=2,8"], seeds=2)
    assert [(e.config["seed"], e.config["search"]["simulations"], e.env) for e in runs] == [
        (seed, simulations, env)
        for seed in (5, 6)
        for simulations in (2, 8)
        for env in ("CartPole-v1", "Acrobot-v1")
    ]
    assert len({entry.name for entry in runs}) == 8


def test_a_run_has_one_name_however_it_is_typed():
    (one,) = entries(["cartpole"], ["budget.env_steps=3e3", "search.simulations=2"])
    grid = {"search.simulations": np.array([2, 2]), "budget.env_steps": [3000]}
    assert [entry.name for entry in entries(["cartpole", "cartpole"], grid=grid)] == [one.name]


def test_turning_a_tracker_on_makes_no_other_runs():
    (plain,), (tracked,) = (entries(["cartpole"], words) for words in ([], ["tracking.wandb=true"]))
    assert (tracked.name, tracked.overrides) == (plain.name, {})
    assert tracked.config["tracking"]["wandb"]


def test_an_edited_file_means_other_runs():
    names = set()
    for rate in ("1e-3", "1e-4"):
        Path("mine.yaml").write_text(f"preset: cartpole\nlearner.learning_rate: {rate}")
        names |= {entry.name for entry in entries(["mine.yaml"])}
    assert len(names) == 2


def test_a_grid_takes_quoted_commas_and_lists():
    assert parse_grid(['env.kwargs.a="x,y",$z,=1,[1,2], 1e-3,null,no,']) == {
        "env.kwargs.a": ["x,y", "$z", "=1", [1, 2], 0.001, None, False]
    }


def test_a_suites_budget_is_in_simulator_steps_unless_one_is_given():
    runs = entries(["suite:classic/acrobot"], grid=["env.action_repeat=1,4"])
    assert [(entry.env, entry.budget) for entry in runs] == [
        ("Acrobot-v1", 30_000),
        ("Acrobot-v1", 7_500),
    ]
    assert [entry.budget for entry in entries(["classic"], ["budget.env_steps=5000"])] == [5000] * 3


def test_a_suite_takes_a_preset_and_atari_counts_frames():
    runs = entries(["suite:atari"], ["preset=atari-small"])
    assert [entry.env for entry in runs] == [f"ALE/{game}-v5" for game in ATARI_100K]
    assert {entry.budget for entry in runs} == {100_000}


def test_a_presets_name_stays_the_preset(caplog):
    assert len(entries(["atari"])) == 1
    assert "suite:atari has all the tasks" in caplog.text


def test_the_control_suite_has_the_twenty_tasks_with_their_published_mean():
    describe(EnvConfig(id="dmc/cup-catch"))  # which chooses how MuJoCo renders
    from dm_control import suite

    found = [task for pair in suite.ALL_TASKS if (task := find_task("dmc/{}-{}".format(*pair)))]
    assert {task for _, task in found} == {*SUITES["dmc"].tasks.values()}
    assert sorted(task.simulator_steps for _, task in found) == [100_000] * 10 + [200_000] * 10
    assert np.mean([task.published for _, task in found]) == pytest.approx(727.4, abs=0.1)


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("cartpole --grid search.simulations=2,0", "cartpole search.simulations=0: "),
        ("cartpole --grid search.simulatons=2,4", "Did you mean search.simulations?"),
        ("cartpole --grid search.simulations=2;4", "'2;4' will not do"),
        ("cartpole --grid search.simulations=2, 4", "with no spaces"),
        ("cartpole --grid seed=1,2 --grid seed=3", "given twice"),
        ("cartpole seed=1 --grid seed=2,3", "both set and in the grid"),
        ("cartpole --grid model.hidden_size=8,1e9", "GB of memory"),
        ("cartpole --grid env.id=CartPole-v1,Acrobat-v1", "Did you mean Acrobot-v1?"),
        ("cartpole pace.scheme=free --single-process", "one thing at a time"),
        ("cartpole --seeds 1000000", "at most"),
        ("seed=1", "nothing to run"),
        ("suite:procgen", "The suites are classic, dmc, mujoco, minatar, atari"),
        ("suite:minatar/Pong", "It has Asterix"),
        ("suite:classic env.id=Acrobot-v1", "suite:NAME/TASK"),
        ("cartpole --range learner.learning_rate=1e-4:1e-2", "--trials"),
        ("cartpole --trials 3", "something to vary"),
        ("cartpole --trials 3 --range learner.learning_rate=1e-4,1e-2", "LOW:HIGH"),
        ("cartpole --trials 3 --range learner.learning_rate=1:0.1", "the lower first"),
        ("cartpole --trials 3 --range loss.value_weight=0:1:log", "above 0"),
        ("cartpole --trials 3 --range targets.discount=0.9:2", "targets.discount=2"),
        ("cartpole --trials 3 --range seed=0:9", "no setting to search"),
    ],
)
def test_a_mistake_is_explained_before_anything_starts(command, words, complaint):
    assert complaint in command("sweep", *words.split(), "--out", "out", status=2)
    assert not Path("out").exists()


def test_python_callers_are_told_their_own_mistakes(cartpole):
    for arguments, complaint in [
        ({"grid": {"search.simulations": 8}}, "a list of values"),
        ({"seeds": 0}, "seeds=0"),
        ({"out": cartpole}, "one run's folder"),
        ({"out": cartpole / "summary.json"}, "another --out"),
    ]:
        with pytest.raises(mullzero.UsageError, match=complaint):
            mullzero.sweep("cartpole", **{"out": "out"} | arguments)
