"""Makes a journal whole and of today's format, by writing a new one from what is intact in it."""

import shutil
import sqlite3
import struct
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from mullzero.base.files import check_format, unwritable
from mullzero.config import Config
from mullzero.data.frames import unpack_frames
from mullzero.data.layout import Layout
from mullzero.data.versions import ABSENT
from mullzero.errors import InvalidMessageError
from mullzero.migrations import JOURNAL_1_QUERIES, with_previous_steps
from mullzero.spec import EnvSpec
from mullzero.v1.records_pb2 import Frames

from .journal import (
    FORMAT,
    UNDERWAY,
    Journal,
    Row,
    fact_checksum,
    fact_value,
    fields_dtype,
    step_checksum,
    unpack_stack,
)
from .pages import PAGE_BYTES, salvage, wal_of

_QUERIES = {
    1: JOURNAL_1_QUERIES,
    2: (
        "SELECT id, fields, frame, stack, previous, checksum FROM steps ORDER BY id",
        "SELECT name, value, checksum FROM facts",
    ),
}
"""The steps and the facts, by format."""

_LASTING_FACTS = {"reward_scale", "reward_fit", "progress"}
"""They hold even when every step is lost."""

_SIGNS_OF_DAMAGE = (sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_UNREADABLE = (
    ValueError,
    TypeError,
    AttributeError,
    struct.error,
    DecodeError,
    InvalidMessageError,
)

Stored = Sequence[Any]
"""A row of either table in either format, which its length tells apart. It may hold anything."""


def repair(path: Path, config: Config, spec: EnvSpec, acknowledged: int, *, aside: bool) -> str:
    """Say what damage has cost, if there was any. A missing journal is made.

    A journal cannot tell that its end was cut off, so it is told of the `acknowledged` steps.
    With `aside`, damaged files are kept in a new folder.
    """
    repairer = _Repairer(path, config, spec, acknowledged)
    try:
        repairer.put_in_place()
        report = "" if repairer.keep_whole() else repairer.keep_remains(aside)
        repairer.put_in_place()
    except OSError as error:
        raise unwritable(path, error.strerror) from error
    except sqlite3.Error as error:
        raise unwritable(path, error) from error
    return report


def write_journal(path: Path, layout: Layout, rows: Iterable[Row], facts: dict[str, Any]) -> None:
    """A whole new one, which the next `repair` puts in place."""
    draft = path.with_suffix(".partial")
    draft.unlink(missing_ok=True)
    with closing(Journal(draft, layout)) as journal, journal.transaction():
        journal.insert(rows)
        journal.set_facts(**facts)
    draft.replace(path.with_suffix(".ready"))


def copy_journal(path: Path, folder: Path) -> None:
    """As it is, damage and all. It changes nothing, and a live run never waits for it."""
    with _reading(path, "&readonly_shm=1" if wal_of(path).exists() else "&immutable=1"):
        _copy_files(path, folder)


def _copy_files(path: Path, folder: Path) -> None:
    for file in filter(Path.exists, (path, wal_of(path))):
        shutil.copyfile(file, folder / file.name)


@contextmanager
def _reading(path: Path, options: str = "") -> Iterator[sqlite3.Connection | None]:
    """Keeps a writer from overwriting the state that is read."""
    if not path.exists() or not path.stat().st_size:  # SQLite would delete the WAL
        yield None
        return
    with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro{options}", uri=True)) as db:
        with suppress(sqlite3.Error):
            db.executescript("BEGIN; PRAGMA user_version;")
        yield db


class _Repairer:
    def __init__(self, path: Path, config: Config, spec: EnvSpec, acknowledged: int) -> None:
        self._path, self._ready = path, path.with_suffix(".ready")
        self._config, self._layout, self._acknowledged = config, Layout(config, spec), acknowledged
        self._fields = fields_dtype(self._layout)

    def keep_whole(self) -> bool:
        """Whether nothing is amiss. A journal of an earlier format is then written anew."""
        try:
            with _reading(self._path) as db:
                if db is None or self._path.stat().st_size % PAGE_BYTES:
                    return False
                (version,) = db.execute("PRAGMA user_version").fetchone()
                if version <= 0 or db.execute("PRAGMA integrity_check").fetchone() != ("ok",):
                    return False
                check_format(self._path, max(version, FORMAT), FORMAT)
                steps, named = _QUERIES[version]
                facts = _intact_facts(stored_facts := db.execute(named).fetchall())
                checked = self._usable if version < FORMAT else self._until_a_flaw
                usable = sum(1 for _ in checked(db.execute(steps)))
                first, count = db.execute("SELECT min(id), count(*) FROM steps").fetchone()
                first, played = facts.setdefault("first_id", first or 0), facts.get("env_steps", 0)
                if len(facts) < len(stored_facts) or played < self._acknowledged:
                    return False
                if not usable == count == facts.get("imported_steps", 0) + played - first:
                    return False
                if version < FORMAT:
                    self._write(self._usable(db.execute(steps)), facts)
                return True
        except (sqlite3.Error, UnicodeError) as error:
            if getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) % 256 in _SIGNS_OF_DAMAGE:
                return False
            raise

    def keep_remains(self, aside: bool) -> str:
        """The steps that are left close ranks, so the run plays as many again as it has lost."""
        found: dict[int, Stored] = {}
        facts: dict[str, Any] = {}
        for rowid, values in salvage(self._path):
            if len(values) < 4:
                facts |= _intact_facts([values])
            elif self._is_intact(step := (rowid, *values[1:])):
                found[rowid] = step
        end = max(found, default=-1) + 1
        imported = facts.get("imported_steps", self._first_played(found, end))
        end = max(end, imported + max(facts.get("env_steps", 0), self._acknowledged))
        first = facts.get("first_id", max(0, min([end - self._config.replay.capacity, *found])))
        rows = list(self._usable(found[step] for step in sorted(found) if step >= first))
        kept, lost = [row.id for row in rows], end - first - len(rows)
        report = f"{lost:,} stored steps are lost, and {len(rows):,} are intact."
        if not (self._path.exists() or wal_of(self._path).exists()):
            report = report if lost else ""
        elif aside:
            _copy_files(self._path, folder := Path(mkdtemp("", "damaged-", self._path.parent)))
            report += f" The damaged files are kept in {folder}."
        if lost:
            facts.pop("priorities", None)  # they go by id
        if rows:
            imported = min(imported, first + bisect_left(kept, imported))
            played = first + len(rows) - imported
            facts |= {"first_id": first, "imported_steps": imported, "env_steps": played}
        else:
            facts = {name: facts[name] for name in facts.keys() & _LASTING_FACTS}
        new_ids = dict(zip(kept, range(first, end), strict=False)) | {-1: -1}
        self._write(
            (
                r._replace(id=new_ids[r.id], previous=new_ids.get(r.previous, UNDERWAY))
                for r in rows
            ),
            facts,
        )
        return report

    def put_in_place(self) -> None:
        """Until its last line a crash leaves the new journal ready, and then this starts again."""
        if self._ready.exists():
            for suffix in ("-wal", "-shm"):
                Path(f"{self._path}{suffix}").unlink(missing_ok=True)
            self._ready.replace(self._path)

    def _write(self, rows: Iterable[Row], facts: dict[str, Any]) -> None:
        write_journal(self._path, self._layout, rows, facts)

    def _usable(self, steps: Iterable[Stored]) -> Iterator[Row]:
        """The intact steps whose observations are known. A hole cuts its episode in two.

        The first steps after it saw a frame that is lost. They only lend their frames to the next.
        """
        size, episode_of = self._layout.spec.frame_stack, partial(self._number, name="episode")
        tails: dict[int, tuple[bool, Sequence[bytes]]] = {}  # whether usable, and the last frames
        for step in with_previous_steps(filter(self._is_intact, steps), episode_of):
            row = Row._make(step[:5])
            follows, seen = tails.pop(row.previous, (False, ()))
            if row.stack:
                seen = unpack_stack(row.stack, size)
            elif not follows:
                row = row._replace(stack=Frames(data=seen).SerializeToString())
            tails[row.id] = (len(seen) == size, (*seen, row.frame)[-size:])
            if len(seen) == size:
                yield row

    def _until_a_flaw(self, steps: Iterable[Stored]) -> Iterator[int]:
        """The ids of the steps before the first that is not `_usable`, found thrice as fast."""
        size, tails = self._layout.spec.frame_stack, set[int]()
        with suppress(*_UNREADABLE):
            for step, fields, frame, stack, previous, checksum in steps:
                is_known = len(unpack_stack(stack, size)) == size if stack else previous in tails
                if not is_known or step_checksum(step, fields, frame, stack, previous) != checksum:
                    return
                tails.discard(previous)
                tails.add(step)
                yield step

    def _is_intact(self, step: Stored) -> bool:
        try:
            if len(step) != 4:
                return bool(len(step) == 6 and step_checksum(*step[:5]) == step[5])
            # Format 1 has no checksums, so only what cannot be a step shows.
            stack = Frames.FromString(step[3] or b"").data
            unpack_frames(np.fromiter([step[2], *stack], object), self._layout.spec)
            return 0 <= self._number(step, "episode") <= step[0]
        except _UNREADABLE:
            return False

    def _first_played(self, steps: dict[int, Stored], end: int) -> int:
        """Imported steps come first, and no weights played them."""
        played = (i for i, step in steps.items() if self._number(step, "version") != ABSENT)
        return min(played, default=end) if self._config.start.data else 0

    def _number(self, step: Stored, name: str) -> int:
        count = 1 if self._layout.look_ahead.has_states else -1  # A state follows the numbers.
        return int(np.frombuffer(step[1], self._fields, count)[name].item())


def _intact_facts(stored: Iterable[Stored]) -> dict[str, Any]:
    facts = {}
    for fact in stored:
        with suppress(*_UNREADABLE):
            name, value, *checksum = fact
            if isinstance(name, str) and checksum in ([], [fact_checksum(name, value)]):
                facts[name] = fact_value(value)
    return facts
