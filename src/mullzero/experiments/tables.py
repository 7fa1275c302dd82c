"""A report as text. Whatever a user has named stays text in each kind."""

import csv
import io
import json
import re
from collections.abc import Iterator
from dataclasses import asdict

from rich.console import Group
from rich.table import Column, Table
from rich.text import Text

from mullzero.experiments.labels import shared_overrides
from mullzero.experiments.plan import spoken
from mullzero.experiments.report import Report, Row, describe_runs
from mullzero.experiments.suites import SUITES

FORMAT = 1

_NUMERIC = ("Score", "95% interval", "Published", "Steps", "Seconds")
_CSV_COLUMNS = (
    *("task", "setting", "statistic", "score", "low", "high", "published"),
    *("runs", "scored", "unscored", "env_steps", "simulator_steps", "wall_seconds"),
)
_MOST_SEEDS_SHOWN = 10


def as_json(report: Report) -> str:
    whole = {
        "format": FORMAT,
        "weights": report.weights,
        "runs": describe_runs(report.runs, report.weights),
        "tasks": [asdict(row) for row in report.tasks],
        "aggregates": [asdict(row) for row in report.aggregates],
    }
    return json.dumps(whole) + "\n"


def as_csv(report: Report) -> str:
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(_CSV_COLUMNS)
    for row in (*report.tasks, *report.aggregates):
        names = [_inert(row.task), _inert(row.setting), row.statistic]
        scores = [row.score, *(row.interval or (None, None)), row.published]
        counts = [row.runs, len(row.scores), _unscored(row)]
        costs = [row.env_steps, row.simulator_steps, row.wall_seconds]
        writer.writerow([*names, *scores, *counts, *costs])
    return text.getvalue()


def as_markdown(report: Report) -> str:
    header, *body = _cells(report)
    rule = ["---:" if name in _NUMERIC else "---" for name in header]
    rows = [header, rule, *([_escaped(cell) for cell in row] for row in body)]
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([*lines, "", *(f"- {_escaped(note)}" for note in _notes(report)), ""])


def for_the_terminal(report: Report) -> Group:
    header, *body = _cells(report)
    columns = (
        Column(name, justify="right" if name in _NUMERIC else "left", overflow="fold")
        for name in header
    )
    table = Table(*columns, box=None, pad_edge=False)
    for number, row in enumerate(body):
        style = "bold" if number >= len(report.tasks) else None
        table.add_row(*(Text(printable(cell)) for cell in row), style=style)
    return Group(table, Text(), *(Text(printable(note)) for note in _notes(report)))


def printable(text: str) -> str:
    """With line breaks and a terminal's control codes spelt out."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def _cells(report: Report) -> list[list[str]]:
    """The header and the rows, less the columns that say nothing."""
    rows = [
        {
            "Task": row.task,
            "Setting": row.setting,
            "Score": _number(row.score) or "none",
            "95% interval": " to ".join(map(_number, row.interval or ())),
            "Published": _number(row.published),
            "Runs": f"{len(row.scores)} of {row.runs}: {_unscored(row)}"
            if row.unscored
            else str(row.runs),
            "By seed": "  ".join(map(_number, row.scores))
            if row in report.tasks and row.runs > 1 and len(row.scores) <= _MOST_SEEDS_SHOWN
            else "",
            "Steps": "" if row.env_steps is None else f"{row.env_steps:,.0f}",
            "Seconds": "" if row.wall_seconds is None else f"{row.wall_seconds:,.0f}",
        }
        for row in (*report.tasks, *report.aggregates)
    ]
    names = [name for name in rows[0] if any(row[name] for row in rows)]
    return [names, *([row[name] for name in names] for row in rows)]


def _notes(report: Report) -> Iterator[str]:
    entries = [run.entry for run in report.runs]
    if counts := sorted({e.episodes for e in entries if report.weights in e.scores}):
        episodes = f"{counts[0]:,}" + f" to {counts[-1]:,}" * (len(counts) > 1)
        yield f"Each run is scored on {episodes} fresh episodes, with its {report.weights} weights."
    if shared := shared_overrides(report.runs):
        yield f"All runs have {spoken('', shared)}"
    if any(row.suite is None for row in report.aggregates):
        yield "Aggregates pool raw returns, which is fair only if the tasks share a scale."
    for suite in dict.fromkeys(
        row.suite for row in report.tasks if row.suite and row.published is not None
    ):
        yield f"Published for {suite}: {SUITES[suite].published_by}."
    if commits := sorted({entry.commit for entry in entries if entry.commit}):
        yield f"Commit: {', '.join(commits)}"
    for machine in sorted({_machine(entry.machine) for entry in entries if entry.machine}):
        yield f"Machine: {machine}"
    for entry in entries:
        if entry.status == "failed":
            yield f"{entry.name} failed: {(entry.cause or '').partition(chr(10))[0]}"
        elif entry.is_finished and report.weights not in entry.scores:
            yield f"{entry.name} has no fresh score of its {report.weights} weights."


def _machine(machine: dict[str, object]) -> str:
    gpus = machine.get("gpus")
    how = "in single processes" if machine.get("single_process") else "through the services"
    parts = [machine.get("cpu"), f"{machine.get('cores')} cores"]
    parts += gpus if isinstance(gpus, list) else []
    return f"{', '.join(map(str, parts))}; {machine.get('jobs')} at a time, {how}"


def _unscored(row: Row) -> str:
    return ", ".join(f"{count} {status}" for status, count in sorted(row.unscored.items()))


def _number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:.1f}" if abs(value) >= 10 else f"{value:.3g}"


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|$&~#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))


def _inert(text: str) -> str:
    """A spreadsheet takes a cell with such a start for a formula, unless an apostrophe leads."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
