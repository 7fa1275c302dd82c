"""The journal as a log in the object store, to which each upload adds only the new steps.

A piece stands alone: its first step of each episode has the frames that it saw. So old pieces can
be pruned, and a damaged one costs only its own steps.
"""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from mullzero.base.files import check_format
from mullzero.config import Config
from mullzero.data.layout import Layout
from mullzero.spec import EnvSpec
from mullzero.store.backup import Backup
from mullzero.store.snapshots import Shelf
from mullzero.store.writer import Capture

from .journal import FORMAT, JOURNAL_NAME, Row, fact_value, pack_stack, step_checksum, unpack_stack
from .repair import write_journal

_PIECE_BYTES = 16 * 2**20
_FACTS = "facts.json"
_ROWS = f"SELECT {', '.join(Row._fields)} FROM steps WHERE id >= ? ORDER BY id"
# Priorities are left out: they all change all the time, so their cost would grow with replay.
_SMALL_FACTS = "SELECT name, value FROM facts WHERE name NOT LIKE 'priorities%'"


def replay_backup(config: Config, spec: EnvSpec, folder: Path, run_id: str) -> Backup:
    def capture(end: int, seal: int) -> Capture:
        # On a connection of its own, for which replay's writes never wait.
        uri = f"{(folder / JOURNAL_NAME).resolve().as_uri()}?mode=rw"
        with closing(sqlite3.connect(uri, uri=True)) as db:
            db.execute("BEGIN")
            return _capture(db, spec.frame_stack, end, seal)

    return Backup(config, "replay", folder, run_id, capture)


def stored_steps(shelf: Shelf) -> int:
    """The played steps that a restore would bring."""
    found = shelf.read()
    return int(_facts(shelf, found[1]).get("env_steps", 0)) if found else 0


def restore_journal(shelf: Shelf, path: Path, layout: Layout) -> int:
    """Write the stored journal, if any, for `repair` to check. Returns its played steps."""
    if not (found := shelf.read()) or not (facts := _facts(shelf, found[1])):
        return 0
    rows = (row for piece in shelf.pieces(found[0]) for row in _unpack(piece))
    first = facts.get("first_id", 0)
    write_journal(path, layout, _joined(rows, first, layout.spec.frame_stack), facts)
    return int(facts.get("env_steps", 0))


def _facts(shelf: Shelf, files: dict[str, bytes]) -> dict[str, Any]:
    if _FACTS not in files:
        return {}
    stored = json.loads(files[_FACTS])
    check_format(f"The journal in {shelf}", stored["format"], FORMAT)
    return dict(stored["facts"])


def _capture(db: sqlite3.Connection, stack_size: int, end: int, seal: int) -> Capture:
    facts = {name: fact_value(value) for name, value in db.execute(_SMALL_FACTS)}
    first = facts.get("first_id", 0)
    # Damage, or a power cut, may have given the ids of stored steps to others.
    last = db.execute(_ROWS, (end - 1,)).fetchone() if end > first else None
    start = end if last and _seal(Row._make(last)) == seal else first
    rows, size = list[Row](), 0
    for row in map(Row._make, db.execute(_ROWS, (start,))):
        if row.previous < start and not row.stack:
            row = row._replace(stack=pack_stack(_frames_after(db, row.previous, stack_size)))
        rows.append(row)
        if (size := size + len(row.fields) + len(row.frame)) >= _PIECE_BYTES:
            break
    return Capture(
        files={_FACTS: json.dumps({"format": FORMAT, "facts": facts}, sort_keys=True).encode()},
        first=first,
        start=start,
        end=start + len(rows),
        piece=_pack(rows) if rows else b"",
        seal=_seal(rows[-1]) if rows else seal,
        is_whole=size < _PIECE_BYTES,
    )


def _seal(row: Row) -> int:
    return step_checksum(*row._replace(stack=None))  # It may get a stack later.


def _frames_after(db: sqlite3.Connection, step: int, count: int) -> list[bytes]:
    """Those that the step's successor saw."""
    frames: list[bytes] = []
    while len(frames) < count:
        row = Row._make(db.execute(_ROWS, (step,)).fetchone())
        frames[:0] = [*(unpack_stack(row.stack, count) if row.stack else ()), row.frame]
        step = row.previous
    return frames[-count:]


def _pack(rows: list[Row]) -> bytes:
    parts = [part for row in rows for part in (row.fields, row.frame, row.stack or b"")]
    return safetensors.numpy.save(
        {
            "ids": np.array([(row.id, row.previous) for row in rows], np.int64),
            "sizes": np.array([*map(len, parts)], np.uint32).reshape(-1, 3),
            "data": np.frombuffer(b"".join(parts), np.uint8),
        }
    )


def _unpack(piece: bytes) -> Iterator[Row]:
    arrays = safetensors.numpy.load(piece)
    data, ends = arrays["data"].tobytes(), arrays["sizes"].cumsum().tolist()
    parts = (data[start:end] for start, end in pairwise([0, *ends]))
    for step, previous in arrays["ids"].tolist():
        yield Row(step, next(parts), next(parts), next(parts) or None, previous)


def _joined(rows: Iterable[Row], first: int, stack_size: int) -> Iterator[Row]:
    """The steps from `first` on, of which only the oldest of each episode has its frames."""
    sights: dict[int, list[bytes]] = {}  # by a step's id: what its successor saw
    for row in rows:
        is_oldest = row.previous < first or row.previous not in sights
        seen = sights.pop(row.previous, None) or unpack_stack(row.stack or b"", stack_size)
        sights[row.id] = [*seen[1:], row.frame]
        if row.id >= first:
            yield row._replace(stack=pack_stack(seen) if is_oldest else None)
