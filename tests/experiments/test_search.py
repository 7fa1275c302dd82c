"""The search, with a known function of the learning rate in place of training."""

import math
from pathlib import Path

import pytest

from mullzero.experiments.plan import Plan, parse_grid
from mullzero.experiments.ranges import parse_ranges
from mullzero.experiments.search import Search
from mullzero.runs.scalars import append_scalars

pytestmark = pytest.mark.usefixtures("empty_folder")

RATE = "learner.learning_rate"


def start(trials, ranges=(f"{RATE}=1e-7:1e-1:LOG",), grid=(), seeds=1):
    Path("out").mkdir(exist_ok=True)
    plan = Plan(["cartpole"], [f"{RATE}=1e-7", "budget.env_steps=10000"], seeds)
    search = Search(plan, parse_ranges(ranges), parse_grid(grid), trials, Path("out"), 10)
    search.open(None)
    return search


def play(search, most=math.inf):
    played = []
    while len(played) < most and (run := search.take()):
        entry, folder = run.entry, search.folder(run.entry.name)
        folder.path.mkdir(exist_ok=True)
        quality = -abs(math.log10(entry.config["learner"]["learning_rate"]) + 3)
        curve = []
        while len(curve) < 10 and search.wants(entry.name):
            curve.append((steps := 1000 * len(curve) + 1000, steps, 1.0, quality))
            row = {"seconds": 1, "env_steps": steps, "updates": steps, "eval_update": steps}
            append_scalars(folder.scalars, row | {"eval_return": quality})
            search.evaluated(entry.name)
        ending = {"status": "completed", "scores": {"best": quality}, "episodes": 10}
        ending = ending if len(curve) == 10 else {"status": "pruned"}
        search.note(entry := entry.but(curve=curve, run_id=entry.name, **ending))
        played.append(entry)
    return played


def test_it_starts_from_the_config_prunes_the_hopeless_and_finds_the_peak():
    played = play(search := start(12))
    assert played[0].overrides[RATE] == 1e-7
    best = max((e for e in played if e.is_finished), key=lambda entry: entry.scores["best"])
    assert 3e-4 < best.overrides[RATE] < 3e-3
    assert f"Trial {best.trial.number} is the best" in search.conclusion()
    assert {len(entry.curve) for entry in played if entry.status == "pruned"} == {3}


def test_a_resumed_search_goes_on_as_an_unbroken_one_from_its_results_file_alone():
    def story(entries):
        return [(e.trial.number, e.seed, e.overrides[RATE], e.status) for e in entries]

    whole = play(start(8, seeds=2))
    Path("out").rename("whole")
    first = play(broken := start(8, seeds=2), most=9)
    broken.note(broken.take().entry.but(status="running"))
    Path("out").rename("lost")
    Path("out").mkdir()
    Path("lost/results.jsonl").rename("out/results.jsonl")
    assert story(first + play(start(8, seeds=2))) == story(whole)
    assert play(start(8, seeds=2)) == []


def test_the_other_seeds_of_a_pruned_trial_are_listed_and_never_run():
    played = play(search := start(12, seeds=2))
    pruned = [entry for entry in played if entry.status == "pruned"]
    assert {entry.seed for entry in pruned} == {0}
    stored = search.results.read()
    assert (len(stored), sum(e.status == "pruned" for e in stored)) == (24, 2 * len(pruned))


def test_keys_keep_their_types_and_values_that_clash_are_a_failed_trial():
    ranges = ["search.simulations=2:1e1", "loss.value_weight=1:2"]
    grid = ["budget.warmup_steps=100,5000", "budget.env_steps=10000,2000"]
    played = play(search := start(16, ranges, grid))
    assert {type(entry.overrides["search.simulations"]) for entry in played} == {int}
    assert any(1 < entry.overrides["loss.value_weight"] < 2 for entry in played)
    failed = [entry for entry in search.results.read() if entry.status == "failed"]
    assert len(played) + len(failed) == 16
    assert {"leaves no update" in entry.cause for entry in failed} == {True}


def test_a_search_resumes_whose_choices_are_mappings():
    grid = ["search={simulations: 4},{simulations: 4, uniform_prior: 0.5}"]
    first = play(start(3, grid=grid))
    resumed = start(3, grid=grid)
    assert (resumed.take(), [*resumed.entries]) == (None, [entry.name for entry in first])


def test_a_files_tracking_keys_make_no_new_search():
    def first_run(more):
        Path("a.yaml").write_text(f"preset: cartpole\n{more}")
        plan = Plan(["a.yaml"], [], 1)
        return Search(plan, {RATE: (1e-5, 1e-1, True)}, {}, 1, Path(), 10).take().entry.name

    assert first_run("") == first_run("tracking: {wandb: offline}")
