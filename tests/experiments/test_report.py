import csv
import io
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from mullzero.config.loading import merge
from mullzero.experiments import statistics
from mullzero.migrations import PREDATED

pytestmark = pytest.mark.usefixtures("empty_folder")

TABLE = [  # five seeds of seven tasks
    [912, 874, 951, 640, 903],
    [402, 388, 515, 297, 450],
    [120, 0, 35, 780, 64],
    [985, 979, 990, 962, 988],
    [233, 610, 575, 498, 702],
    [801, 45, 766, 829, 790],
    [310, 342, 298, 405, 371],
]
RLIABLE = {"iqm": (581.47368421, 501.95, 651.21), "mean": (566.0, 506.57, 624.71)}
"""From rliable 1.2.0 with arch 7.2.0: `get_interval_estimates` of the transposed table, with
`aggregate_iqm`, `aggregate_mean` and 50,000 repetitions."""


@pytest.fixture
def report(command):
    return lambda *words: json.loads(command("report", *words, "--json"))


def test_the_aggregates_are_rliables_and_their_intervals_are_no_narrower(results, line, report):
    runs = (line(f"T{t}-v0", s, x) for t, row in enumerate(TABLE) for s, x in enumerate(row))
    aggregates = {row["statistic"]: row for row in report(results(*runs))["aggregates"]}
    for name, (value, low, high) in RLIABLE.items():
        assert aggregates[name]["score"] == pytest.approx(value)
        assert aggregates[name]["interval"][0] < low < high < aggregates[name]["interval"][1]
    error = np.sqrt(np.var(TABLE, axis=1, ddof=1).sum() / 5) / 7
    margin = np.ptp(aggregates["mean"]["interval"]) / 2
    assert margin == pytest.approx(2.776445 * error, rel=0.02)  # Student's, and it is drawn


@pytest.mark.parametrize("statistic", [statistics.interquartile_mean, statistics.mean_of_means])
@pytest.mark.parametrize("seeds", [2, 5])
def test_an_aggregates_interval_covers_the_truth(statistic, seeds, monkeypatch):
    """The hardest case: the tasks lie far apart, and one has nearly all the variance."""
    monkeypatch.setattr(statistics, "_RESAMPLES", 200)
    rng, trials = np.random.default_rng(0), 300

    def tasks(seeds):
        return rng.normal([[-80], [450], [-150]], [[10], [80], [7]], (3, seeds))

    truth = statistic(*tasks(50_000))
    intervals = (statistics.over_tasks(statistic, tasks(seeds)).interval for _ in range(trials))
    assert sum(low < truth < high for low, high in intervals) / trials > 0.92  # 95%, less luck


def test_seeds_that_all_agree_give_no_interval(results, line, report):
    told = report(results(*(line(env, seed, 0.1) for env in ("A-v0", "B-v0") for seed in range(3))))
    assert [row["interval"] for row in told["tasks"] + told["aggregates"]] == [None] * 4


def test_a_task_has_students_interval_and_either_weights_score(results, line, report):
    path = results(*(line(seed=seed, score=score) for seed, score in enumerate([1, 2, 3])))
    (row,) = report(path)["tasks"]
    margin = 4.302653 / 3**0.5
    assert [row["score"], *row["interval"]] == pytest.approx([2, 2 - margin, 2 + margin])
    assert [run["score"] for run in report(path, "--weights", "latest")["runs"]] == [0, 1, 2]


def test_unfinished_and_failed_runs_show_in_every_output(results, line, report, command):
    failed = line("B-v0", 0, status="failed", cause="It burnt.\nTraceback")
    path = results(line(score=5), line(seed=1, status="running"), failed, line("B-v0", 1))
    assert [(run["status"], run["score"], run["run_dir"]) for run in report(path)["runs"]] == [
        ("completed", 5, None),
        ("interrupted", None, None),
        ("failed", None, None),
        ("pending", None, None),
    ]
    for kind in ([], ["--markdown"], ["--csv"]):
        text = command("report", path, *kind)
        assert "IQM of 1 of 2 tasks" in text
        assert "1 failed, 1 interrupted, 1 pending" in text
    assert "failed: It burnt.\n" in command("report", path)


def test_published_scores_stand_beside_ours_and_benchmarks_are_not_pooled(results, line, report):
    scores = {"ALE/Pong-v5": 14.6, "BreakoutNoFrameskip-v4": 1.7}  # the human's, and random play's
    scores |= {"dmc/ball_in_cup-catch": 900, "dmc/walker-walk": 800}
    pixels = line("dmc/hopper-hop", score=1, env_keys={"pixels": True})
    told = report(results(pixels, *(line(env, score=score) for env, score in scores.items())))
    assert [row["published"] for row in told["tasks"]] == [20.8, 400.1, 969.8, None, 944.0]
    means = [row for row in told["aggregates"] if row["statistic"] == "mean"]
    assert [(row["suite"], row["score"], row["published"], row["interval"]) for row in means] == [
        ("atari", 0.5, pytest.approx((41.5 / 35.3 + 398.4 / 28.8) / 2), None),
        ("dmc", 850, pytest.approx(956.9), None),
    ]


def test_a_run_with_more_steps_is_not_set_beside_a_published_score(results, line, report):
    def run(env, steps):
        entry = line(env, score=1, env_keys={"action_repeat": 2})
        return entry.but(config=merge(entry.config, {"budget": {"env_steps": steps}}))

    runs = run("dmc/walker-walk", 50_001), run("dmc/walker-stand", 50_000)
    told = report(results(*runs, run("MinAtar/Breakout-v1", 10**6)))
    assert [row["published"] for row in told["tasks"]] == [50, 953.6, None]  # 50 is PPO's
    assert [row["published"] for row in told["aggregates"]] == [None, None]


def test_settings_are_told_apart_by_what_differs(results, line, report):
    def settings(*entries):
        paths = [results(entry, name=f"{id(entries)}/{n}.jsonl") for n, entry in enumerate(entries)]
        rows = report(*paths)["tasks"]
        for path in paths:
            path.unlink()
        return [(row["setting"].replace(f"{id(entries)}/", ""), row["runs"]) for row in rows]

    assert settings(
        line(seed=0, score=1, overrides={"all": 1, "a": 16, "b": 1}),
        line(seed=1, score=1, overrides={"b": 1.0, "a": 16, "all": 1}),
        line(seed=0, score=1, overrides={"all": 1, "a": 8, "b": 0}),
    ) == [("a=8 b=0", 1), ("a=16 b=1", 2)]
    assert settings(line(score=1, source="x"), line(score=1, source="y")) == [("x", 1), ("y", 1)]
    failed = line(status="failed", commit="b")
    assert settings(line(score=1, commit="a"), failed) == [("at a", 1), ("at b", 1)]
    assert settings(line(score=1, commit="a"), line(seed=1, score=1, commit="b")) == [("", 2)]
    assert settings(line(score=1), line(seed=1, score=1, env_keys={"grayscale": True})) == [
        ("env.grayscale=false", 1),
        ("env.grayscale=true", 1),
    ]
    assert settings(line(score=1), line(score=2)) == [("in 0.jsonl", 1), ("in 1.jsonl", 1)]
    assert settings(line(), same := line(score=1), same) == [("", 1)]


def test_a_run_that_predates_a_key_stays_with_its_seeds(results, line, report, monkeypatch):
    new = line(seed=1, score=1)
    monkeypatch.setitem(PREDATED, "search", PREDATED.get("search", {}) | {"novelty": 0})
    new, old = new.but(config=merge(new.config, {"search": {"novelty": 0}})), line(score=1)
    assert [row["runs"] for row in report(results(old, new))["tasks"]] == [2]


LABELS = ["a,b", 'say "it\'s"', r"$\oops$ $x", "a|b", "=1+1", "[red]:smile:*x*<b>", "@SUM(1)"]


def test_labels_stay_text_in_every_output(results, line, report, command):
    path = results(*(line(score=1, source=label, name=str(n)) for n, label in enumerate(LABELS)))
    assert sorted(row["setting"] for row in report(path)["tasks"]) == sorted(LABELS)
    terminal = command("report", path)
    assert all(f" {label} " in terminal for label in LABELS)

    cells = [
        row["setting"] for row in csv.DictReader(io.StringIO(command("report", path, "--csv")))
    ]
    assert {*cells} == {"'" * (label[0] in "=@") + label for label in LABELS}

    rows = command("report", path, "--markdown").partition("\n\n")[0].splitlines()[2:]
    cells = [re.split(r"(?<!\\)\|", row)[2].strip() for row in rows]
    assert {re.sub(r"\\(.)", r"\1", cell) for cell in cells} == {*LABELS}
    assert not re.search(r"(?<!\\)[$*<\[]", "".join(cells))

    command("plot", path, "-o", "a.svg")
    drawn = Path("a.svg").read_text().replace("&lt;", "<").replace("&gt;", ">")
    assert all(f"<!-- {label} (1 run) -->" in drawn for label in LABELS)


def test_line_breaks_and_control_codes_are_spelt_out(results, line, command):
    path = results(line(score=1, overrides={"a": "x\n\x1b[2J"}), line(score=1))
    for kind in ([], ["--csv"]):
        assert r"a=x\n\x1b[2J" in command("report", path, *kind)
    command("plot", path, "-o", "a.svg")  # XML forbids control codes
    assert r"a=x\n\x1b[2J" in Path("a.svg").read_text()


@pytest.mark.parametrize("group", [[], ["--group", "mine"]])
def test_a_run_named_by_its_folder_and_its_sweep_is_drawn_once(
    cartpole, results, line, command, group
):
    shutil.copytree(cartpole, "out/run")
    results(line("CartPole-v1", name="run"), name="out/results.jsonl")
    command("plot", *group, *Path("out").iterdir(), "-o", "a.svg")
    assert re.findall(r"<!-- .*?(\d) runs?\)? -->", Path("a.svg").read_text()) == ["1"]


def test_a_users_own_results_file_does_not_keep_a_run_from_being_drawn(cartpole, command):
    shutil.copytree(cartpole, "out/run")
    for folder in ("out", "out/run"):
        Path(folder, "results.jsonl").write_text('{"mine": 1}\n')
    command("plot", "out/run", "-o", "a.svg")
    assert "<svg" in Path("a.svg").read_text()


def test_a_run_of_train_is_reported_with_its_own_fresh_score(cartpole, report):
    summary = json.loads((cartpole / "summary.json").read_text())
    (run,) = report(cartpole)["runs"]
    assert (run["status"], run["score"]) == ("completed", summary["eval_return"])
    assert (run["env"], run["run_dir"]) == ("CartPole-v1", str(cartpole))
    assert run["overrides"]["budget.env_steps"] == run["env_steps"] == 240
