import json
import re
import runpy
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import ROOT

from mullzero.experiments.provenance import commit
from mullzero.experiments.results import ResultsFile


def test_joined_files_keep_each_finished_run_once(results, line):
    shared = line(seed=0, score=1)
    ours = results(shared, line(seed=1), line(seed=2, status="failed"), name="a.jsonl")
    theirs = results(shared, line(seed=1, score=2), line(seed=2), name="b.jsonl")
    for one, other in ((ours, theirs), (theirs, ours)):
        Path("both.jsonl").write_text(one.read_text() + other.read_text())
        read = ResultsFile(Path("both.jsonl")).read()
        assert [entry.status for entry in read] == ["completed", "completed", "failed"]


def test_a_write_keeps_lines_and_fields_that_came_from_elsewhere(results, line):
    path = results(line(seed=0))
    with path.open("a") as file:
        file.write(line(seed=1, score=2, note="mine").model_dump_json())
    results(line(seed=0, score=1))
    lines = [json.loads(text) for text in path.read_text().splitlines()]
    assert [(e["scores"]["best"], e.get("note")) for e in lines] == [(1, None), (2, "mine")]


@pytest.mark.parametrize(
    ("encoding", "ending"), [("utf-8-sig", "\r\n\r\n"), ("utf-16", "\r\n"), ("utf-8", "")]
)
def test_a_file_saved_another_way_reads_the_same(results, line, encoding, ending):
    path = results(line(seed=0, score=1), line(seed=1, overrides={"a": "é\u2028"}))
    clean = ResultsFile(path).read()
    path.write_bytes(path.read_bytes().decode().replace("\n", ending).encode(encoding))
    assert ResultsFile(path).read() == clean


@pytest.mark.parametrize("whole", [str, float])
def test_quoted_numbers_read_as_numbers(results, line, command, whole):
    keys = {"overrides": {"learner.learning_rate": 0.01}, "machine": {"cores": 2, "jobs": 1}}
    path = results(*(line(seed=n, score=n, env_keys={"action_repeat": 2}, **keys) for n in (0, 1)))
    clean, (first, second) = command("report", path, "--json"), path.read_text().splitlines()
    quoted = json.dumps(json.loads(second, parse_int=whole, parse_float=str))
    path.write_text(first + re.sub(r"\b(true|false)\b", r'"\1"', quoted))
    assert command("report", path, "--json") == clean


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda text: text + "<<<<<<< HEAD\n", "Line 2 of results.jsonl marks a conflict"),
        (lambda text: text + text[:99], "Line 2 of results.jsonl is no run"),
        (lambda text: text.replace('"seed":0', '"seed":"x"', 1), "(seed: "),
        (lambda text: text.replace('"budget"', '"b"'), "not a whole config"),
        (lambda text: text.replace('"action_repeat":1', '"action_repeat":"x"'), "action_repeat"),
        (lambda text: text.replace('"format":1', '"format":2'), "has format 2"),
        (lambda text: "", "holds no run"),
    ],
)
def test_a_damaged_file_is_explained(results, line, command, damage, complaint):
    path = results(line(score=1))
    path.write_text(damage(path.read_text()))
    assert complaint in command("report", path, status=2)


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_the_commit_is_dirty_only_if_the_code_is(tmp_path):
    assert commit(tmp_path) is None
    git = ["git", "-C", tmp_path, "-c", "user.name=a", "-c", "user.email=a@example.org"]
    for words in (["init", "-q"], ["commit", "-qm", "a", "--allow-empty"]):
        subprocess.run([*git, *words], check=True)
    head = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True)[:12]
    (tmp_path / "results.jsonl").touch()
    assert commit(tmp_path) == head
    (tmp_path / "src").mkdir()
    (tmp_path / "src/new.py").touch()
    assert commit(tmp_path) == f"{head}-dirty"


def test_publishing_fills_the_marks_with_the_last_weights_and_draws(results, line):
    publish = runpy.run_path(str(ROOT / "docs/publish.py"))["publish"]
    results(line(seed=0, score=21), name="benchmarks/results/placed/one.jsonl")
    results(line(seed=1, score=41), line(seed=2), name="benchmarks/results/placed/two.jsonl")
    results(line(score=71), name="benchmarks/results/new.jsonl")
    Path("docs/images").mkdir(parents=True)
    Path("docs/results.md").touch()
    Path("docs/a.md").write_text("A\n<!-- report: placed -->\nold\n<!-- end of the report -->\nZ")
    rows = [{"simulations": n, "points": None, "is_success": 0.5} for n in (0, 100)]
    strength = {"env": "B-v0", "opponent": None, "label": "rules", "measured": rows}
    Path("benchmarks/results/b.strength.json").write_text(json.dumps(strength))
    pages = []
    for _ in range(2):
        publish(Path())
        pages.append([Path(f"docs/{name}.md").read_text() for name in ("a", "results")])
    assert pages[0] == pages[1]
    placed, new = pages[0]
    assert (placed[0], placed[-1], "old" in placed) == ("A", "Z", False)
    assert "| A-v0 | 30.0 |" in placed
    assert "2 of 3: 1 pending" in placed
    assert "| A-v0 | 70.0 |" in new
    assert "<!-- 2 runs -->" in Path("docs/images/placed.svg").read_text()
    assert "<!-- episodes solved -->" in Path("docs/images/strength.svg").read_text()


def test_the_published_tables_are_fresh():
    pages = runpy.run_path(str(ROOT / "docs/publish.py"))["fresh_pages"]()
    stale = [path.name for path, text in pages.items() if text != path.read_text()]
    assert not stale, "Run scripts/publish."
