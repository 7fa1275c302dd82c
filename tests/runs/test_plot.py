from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mullzero.runs.curves import Band, by_settings, find_runs
from mullzero.runs.scalars import append_scalars

pytestmark = pytest.mark.usefixtures("empty_folder")


def write_run(name, returns, settings="", env="A-v0", lag=0):
    """An evaluation every 100 steps and 10 updates, reported `lag` updates late."""
    (folder := Path("runs", name)).mkdir(parents=True)
    (folder / "config.yaml").write_text(f"env: {{id: {env}}}\nseed: {ord(name[0])}\n{settings}")
    for number, score in enumerate(returns, 1):
        for updates, more in ((10 * number, {}), (10 * number + lag, {"eval_return": score})):
            counts = {"seconds": updates / 2, "env_steps": 10 * updates, "updates": updates}
            append_scalars(
                folder / "scalars.jsonl", counts | (more and more | {"eval_update": 10 * number})
            )


def test_a_band_spans_the_seeds_and_holds_a_run_that_has_ended():
    write_run("a", [1, 5])
    write_run("b", [3, 3, 9], lag=4)
    band = Band.over([run.curve("env_steps", "eval_return") for run in find_runs([Path("runs")])])
    assert band.x.tolist() == [100, 200, 300]
    assert [band.low.tolist(), band.mean.tolist(), band.high.tolist()] == [
        [1, 3, 5],
        [2, 4, 7],
        [3, 5, 9],
    ]


def test_a_band_is_the_interval_of_the_mean_and_narrows_with_more_seeds():
    scores = np.arange(100.0)
    band = Band.over([(np.zeros(1), np.array([score])) for score in scores])
    margin = 1.96 * scores.std() / 10
    assert [*band.low, *band.high] == pytest.approx([49.5 - margin, 49.5 + margin], abs=0.7)


def test_runs_are_grouped_by_what_differs_besides_the_seed():
    for name, simulations in (("a", 8), ("b", 8), ("c", 2)):
        write_run(name, [1], f"search: {{simulations: {simulations}, candidates: 4}}")
    groups = by_settings(find_runs([Path("runs"), Path("runs/a")]))
    assert names(groups) == {
        "search.simulations=8": ["a", "b"],
        "search.simulations=2": ["c"],
    }


def names(groups):
    return {label: [run.path.name for run in runs] for label, runs in groups.items()}


@pytest.mark.parametrize("key", ["budget.env_steps", "actor.replicas"])
def test_a_seed_that_ran_for_longer_or_elsewhere_stays_in_its_group(key):
    for name, number in (("a", 100), ("b", 100), ("c", 200)):
        write_run(name, [1], f"{key}: {number}")
    assert names(by_settings(find_runs([Path("runs")]))) == {"": ["a", "b", "c"]}


def test_budgets_are_compared_where_one_seed_has_two():
    for name, steps in (("a1", 100), ("a2", 200), ("b", 200)):
        write_run(name, [1], f"budget: {{env_steps: {steps}}}")
    assert names(by_settings(find_runs([Path("runs")]))) == {
        "budget.env_steps=100": ["a1"],
        "budget.env_steps=200": ["a2", "b"],
    }


def test_a_long_legend_is_neither_cut_off_nor_drawn_over_the_curves(command):
    keys = ("reanalyzer.weights_interval", "loss.discrete_entropy_weight", "learner.learning_rate")
    for number in range(12):
        write_run(f"a{number}", [1, number], "".join(f"{key}: 0.000{number}1\n" for key in keys))
    command("plot", "runs")
    with Image.open("curves.png") as picture:
        ink = np.asarray(picture.convert("L")) < 255
    assert not ink[[0, -1]].any()
    assert not ink[:, [0, -1]].any()
    frame = np.flatnonzero(ink.mean(1) > 0.8)  # the panel's grid lines and its axis
    assert frame[-1] - frame[0] > 300
    assert ink[frame[-1] :].any(1).sum() > 12 * 20


def test_a_run_with_nothing_to_draw_is_named_and_left_out(command):
    write_run("a", [1, 2])
    write_run("failed", [])
    append_scalars(Path("runs/failed/scalars.jsonl"), {"seconds": 1, "env_steps": 0, "updates": 0})
    said = command("plot", "runs", "--group", "lost", "runs/failed", "-o", "a.svg")
    assert said == "Leaving out runs/failed, which has recorded no eval_return.\nWrote a.svg\n"
    assert "<!-- 1 run -->" in Path("a.svg").read_text()


def test_each_scalar_has_a_panel_with_the_runs_that_recorded_it(command):
    write_run("a", [1, 2])
    write_run("b", [2, 3])
    append_scalars(Path("runs/b/scalars.jsonl"), {"env_steps": 300, "updates": 30, "loss": 1})
    said = command("plot", "runs", "--y", "loss", "--y", "eval_return", "-o", "a.svg")
    assert said == "Leaving out runs/a, which has recorded no loss.\nWrote a.svg\n"
    drawn = Path("a.svg").read_text()
    assert all(f"<!-- {text} -->" in drawn for text in ("loss", "evaluation return", "2 runs"))


def test_labels_stay_text_and_each_environment_has_a_panel(command):
    write_run("a", [1, 2])
    write_run("b", [2, 3])
    write_run("c", [3, 4], env="B-v0")
    label = r"_$\oops$ x"
    command("plot", "runs/c", "--group", label, "runs/a", "runs/b", "--x", "time", "-o", "a.svg")
    drawn = Path("a.svg").read_text()
    assert all(
        f"<!-- {text} -->" in drawn for text in (f"{label} (2 runs)", "A-v0", "B-v0", "seconds")
    )


def test_a_group_may_lie_in_the_home_folder_and_a_setting_be_in_any_script(command, monkeypatch):
    write_run("a", [1], "model: {kwargs: {words: [un]}}")
    write_run("b", [1], 'model: {kwargs: {words: ["z\\u00e9ro"]}}')
    monkeypatch.setenv("HOME", str(Path.cwd()))
    command("plot", "runs", "--group", "mine", "~/runs", "-o", "a.svg")
    drawn = Path("a.svg").read_text()
    assert all(text in drawn for text in ("mine (2 runs)", '["zéro"]'))


def test_a_real_run_is_drawn_and_no_file_is_replaced(cartpole, command):
    command("plot", cartpole, "--y", "loss")
    with Image.open("curves.png") as picture:
        assert picture.format == "PNG"
    assert "--overwrite" in command("plot", cartpole, status=2)


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ((), "nothing to draw"),
        (("absent",), "holds no run"),
        (("runs", "--y", "regret", "--y", "updates"), "It has: env_steps"),
        (("--group", "runs"), "names no run"),
        (("runs", "-o", "a.doc"), ".png or .svg"),
    ],
)
def test_what_cannot_be_drawn_is_explained(command, words, complaint):
    write_run("a", [1])
    assert complaint in command("plot", *words, status=2)
