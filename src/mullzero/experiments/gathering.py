"""Reads results from results files and from run folders."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mullzero.base.files import is_owned
from mullzero.errors import UsageError
from mullzero.experiments.plan import code_digest
from mullzero.experiments.results import (
    POINT_SCALARS,
    RESULTS,
    Entry,
    Point,
    ResultsFile,
    distinct,
)
from mullzero.runs.curves import Logged
from mullzero.runs.folder import RunFolder
from mullzero.runs.record import RunRecord, flat
from mullzero.runs.scalars import read_scalars

_MOST_POINTS = 50


@dataclass(frozen=True)
class Found:
    entry: Entry
    place: Path  # as the user gave it
    run_dir: Path | None  # None if only its line is here


def gather(paths: Iterable[Path]) -> list[Found]:
    """Each path is a results file, a sweep's folder, a run's folder, or a folder of those."""
    found: list[Found] = []
    for path in paths:
        if not path.exists():
            raise UsageError(f"{path} does not exist. Give a sweep's folder or its {RESULTS}.")
        if not (here := [Found(entry, path, folder) for entry, folder in _within(path)]):
            raise UsageError(f"{path} holds no run. Give a sweep's folder or its {RESULTS}.")
        found += here
    return _merged(found)


def observed(entry: Entry, folder: RunFolder) -> Entry:
    """With what the run's folder says of it now."""
    if not folder.record.exists():
        return entry
    record = RunRecord.load(folder.record)
    return entry.but(
        run_id=record.run_id,
        code=code_digest(record.code) or entry.code,
        env_steps=record.env_steps,
        updates=record.updates,
        wall_seconds=round(record.wall_seconds, 1),
        curve=read_curve(folder),
        config=record.config.model_dump(mode="json"),
    )


def read_curve(folder: RunFolder) -> list[Point]:
    """The run's evaluations, thinned evenly."""
    logged = Logged(path=folder.path, settings={}, rows=read_scalars(folder.scalars))
    # By update, since a run that fell back to a checkpoint evaluates some twice.
    rows = sorted({r["eval_update"]: r for r in logged.rows if "eval_update" in r}.items())
    kept = np.unique(np.linspace(0, len(rows) - 1, min(len(rows), _MOST_POINTS)).round())
    points = []
    for _, row in (rows[int(index)] for index in kept):
        steps, updates, seconds = (logged.when(row, x) for x in POINT_SCALARS[:3])
        score = float(f"{row['eval_return']:.5g}")
        points.append((round(steps), round(updates), round(seconds, 1), score))
    return points


def _within(path: Path, depth: int = 1) -> Iterator[tuple[Entry, Path | None]]:
    if path.is_file():
        yield from (_brought_up_to_date(entry, path.parent) for entry in ResultsFile(path).read())
    elif RunFolder(path).record.exists():
        sweep, name = path.resolve().parent, path.resolve().name
        lines = (entry for entry in ResultsFile(sweep / RESULTS).read() if entry.name == name)
        found = next(
            (e for e, here in (_brought_up_to_date(e, sweep) for e in lines) if here), None
        )
        yield found or _trained_alone(RunFolder(path)), path
    elif (path / RESULTS).exists():
        yield from _within(path / RESULTS)
        listed = {entry.name for entry in ResultsFile(path / RESULTS).read()}
        for folder in map(RunFolder, sorted(path.iterdir())):
            if folder.path.name not in listed and folder.record.exists():
                yield _trained_alone(folder), folder.path
    elif depth:
        for child in sorted(path.iterdir()):
            if child.is_dir() or (child.suffix == ".jsonl" and child.name != "scalars.jsonl"):
                yield from _within(child, depth - 1)


def _brought_up_to_date(entry: Entry, sweep: Path) -> tuple[Entry, Path | None]:
    """A sweep writes a run's line when the run starts and ends, unless it is killed."""
    folder = RunFolder(sweep / entry.name)
    if not folder.record.exists():
        is_stale = entry.status == "running" and not is_owned(sweep)
        return entry.but(status="interrupted") if is_stale else entry, None
    try:
        record = RunRecord.load(folder.record)
    except UsageError:  # its line is still good
        return entry, folder.path
    if entry.run_id not in (None, record.run_id):
        return entry, None
    if entry.status in ("failed", "pruned") or (
        entry.is_finished and entry.updates == record.updates
    ):
        return entry, folder.path
    is_running = is_owned(folder.path) or (entry.status == "running" and is_owned(sweep))
    status = "running" if is_running else "interrupted"
    return observed(entry, folder).but(status=status, scores={}, episodes=0), folder.path


def _trained_alone(folder: RunFolder) -> Entry:
    """A run that no sweep has scored has the score of its own summary."""
    record = RunRecord.load(folder.record)
    config, origin, cause = flat(record.config), record.origin, None
    status = record.outcome or ("running" if is_owned(folder.path) else "interrupted")
    if status == "interrupted" and (cause := folder.read_failure()):
        status = "failed"
    chosen = sorted({*origin.chosen} & config.keys() - {"seed", "env.id"}) if origin else []
    entry = Entry(
        name=folder.path.resolve().name,
        status=status,
        scores={"best": record.score} if record.fresh_returns else {},
        episodes=len(record.fresh_returns),
        env=record.config.env.id,
        seed=record.config.seed,
        source=(origin and origin.preset) or record.config.env.id,
        overrides={key: config[key] for key in chosen},
        cause=cause,
        config=record.config.model_dump(mode="json"),
    )
    return observed(entry, folder)


def _merged(found: list[Found]) -> list[Found]:
    """The same command at another commit is another experiment, whose failures count too."""
    # Of equal accounts the last is kept, so those with a folder go last.
    ordered = sorted(found, key=lambda each: (each.entry.rank(), each.run_dir is not None))
    last = {each.entry.run_id or id(each): each for each in ordered}
    namesakes: dict[object, list[Found]] = {}
    for each in found:
        if last[each.entry.run_id or id(each)] is each:
            entry = each.entry
            experiment = entry.name, entry.commit, entry.code, repr(entry.config)
            namesakes.setdefault(experiment, []).append(each)
    kept = {id(entry) for some in namesakes.values() for entry in distinct(f.entry for f in some)}
    return [each for each in found if id(each.entry) in kept]
