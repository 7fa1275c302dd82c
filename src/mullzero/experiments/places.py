"""Where a sweep keeps a run in an object store, which other sweeps may use too."""

import os
from pathlib import Path

from mullzero.config.loading import merge
from mullzero.experiments.plan import code_digest, digest
from mullzero.experiments.results import Entry
from mullzero.runs.folder import RunFolder
from mullzero.runs.in_store import find_record
from mullzero.runs.record import RunRecord


def sweep_id(out: Path) -> str:
    """The same for the same `--out`, however it is spelt, and in a checkout on another machine."""
    path, here = Path(os.path.abspath(out)), Path.cwd()  # noqa: PTH100
    return digest([str(path.relative_to(here) if path.is_relative_to(here) else path)])


def placed(entry: Entry, out: Path) -> tuple[Entry, RunRecord | None]:
    """With a `store.url` that holds this very run or none, and what it will restore from there."""
    folder, sweep = RunFolder(out / entry.name), sweep_id(out)
    if folder.record.exists():
        return _at(entry, RunRecord.load(folder.record).config.store.url), None
    if not (url := entry.config.get("store", {}).get("url")):
        return entry, None
    aside = f"{url}-{digest([sweep, entry.code])}"
    if not (record := find_record(folder, aside)):
        first = find_record(folder, url)
        if first is None or _is_this_run(first, sweep, entry.code):
            return entry, first
    return _at(entry, aside), record


def _at(entry: Entry, url: str | None) -> Entry:
    return entry.but(config=merge(entry.config, {"store": {"url": url}}))


def _is_this_run(record: RunRecord, sweep: str, code: str | None) -> bool:
    if not (record.origin and record.origin.sweep):
        # Its sweep is unknown. One that was cut off is likely to be this one, and will train on.
        return not record.outcome
    return (record.origin.sweep, code_digest(record.code)) == (sweep, code)
