"""Replay's durable copy: SQLite in WAL mode, holding exactly the steps that memory holds.

A commit survives a crash of the process. A power cut can lose the commits since SQLite's last
checkpoint, the newest few megabytes, but never part of one.
"""

import json
import sqlite3
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np

from mullzero.base.files import unwritable
from mullzero.data.layout import Layout, assemble
from mullzero.data.records import Array, Chunk, Steps
from mullzero.errors import FatalError
from mullzero.v1.records_pb2 import Frames

from .pages import PAGE_BYTES

FORMAT = 2
JOURNAL_NAME = "steps.sqlite"
UNDERWAY = -2
"""In place of the id of the step before: there was one, but it is not known here."""

_SCHEMA = f"""
PRAGMA page_size = {PAGE_BYTES};
CREATE TABLE steps (
    id INTEGER PRIMARY KEY, fields BLOB, frame BLOB, stack BLOB, previous INTEGER, checksum INTEGER
);
CREATE TABLE facts (name TEXT PRIMARY KEY, value, checksum INTEGER);
PRAGMA user_version = {FORMAT};
"""
_STEPS_AT_ONCE = 4096
_pack_ids = struct.Struct("<qq").pack


class Row(NamedTuple):
    """A stored step, less its checksum."""

    id: int
    fields: bytes  # its numbers, and then its state if the run keeps those
    frame: bytes  # the one that follows it
    stack: bytes | None  # the frames that it saw, if it is the oldest of its episode
    previous: int  # the id of the step before it in its episode, -1 if there is none, or UNDERWAY


def step_checksum(id_: int, fields: bytes, frame: bytes, stack: bytes | None, previous: int) -> int:
    """Of a `Row`. The stack counts apart: a row gets one when the step before it is evicted."""
    return crc32(frame, crc32(_pack_ids(id_, previous) + fields)) + crc32(stack or b"")


def pack_stack(stack: list[bytes]) -> bytes:
    """A lone frame stands for a whole stack of itself, as an episode's first does."""
    return Frames(data=stack if len(set(stack)) > 1 else stack[:1]).SerializeToString()


def unpack_stack(stored: bytes, size: int) -> list[bytes]:
    frames = list(Frames.FromString(stored).data)
    return frames * size if len(frames) == 1 else frames


def fact_checksum(name: str, value: str | bytes) -> int:
    return crc32(value.encode() if isinstance(value, str) else value, crc32(name.encode()))


def fact_value(stored: str | bytes) -> Any:
    return json.loads(stored) if isinstance(stored, str) else stored


def fields_dtype(layout: Layout) -> np.dtype[Any]:
    numbers = [column for column in layout.columns(Steps) if not column.holds_frames]
    return np.dtype(sorted((c.name, c.dtype.newbyteorder("<"), c.shape) for c in numbers))


class Journal:
    """Steps and named facts. A file that is there already must have been repaired."""

    def __init__(self, path: Path, layout: Layout) -> None:
        self._path, self._stack_size = path, layout.spec.frame_stack
        self._failure: FatalError | None = None
        self._fields, self._has_states = fields_dtype(layout), layout.look_ahead.has_states
        with self._reporting():
            # Opened on one thread, and used on another.
            self._db = sqlite3.connect(path, check_same_thread=False)
            if self._one("PRAGMA user_version"):
                # Emptied, or what a crash left of a commit could be salvaged for a later step.
                self._db.executescript(
                    "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; "
                    "PRAGMA wal_checkpoint(TRUNCATE);"
                )
            else:  # It stays one file for now, so that it can be moved into place.
                self._db.executescript(_SCHEMA)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """The writes in the block are stored together or not at all."""
        with self._reporting(), self._db:
            yield

    def add(self, ids: Array, previous: Array, steps: Steps) -> None:
        fields, arrays = np.empty(len(ids), self._fields), steps.arrays()
        for name in self._fields.names or ():
            fields[name] = arrays[name]
        packed, frames = fields.view(f"V{fields.itemsize}").tolist(), steps.next_frame.tolist()
        if steps.state is not None:
            packed = list(map(bytes.__add__, packed, steps.state.tolist()))
        self.insert(map(Row, ids.tolist(), packed, frames, [None] * len(ids), previous.tolist()))

    def insert(self, rows: Iterable[Row]) -> None:
        sealed = ((*row, step_checksum(*row)) for row in rows)
        self._db.executemany("INSERT INTO steps VALUES (?, ?, ?, ?, ?, ?)", sealed)

    def keep_from(self, first_id: int, heads: Array, stacks: Array) -> None:
        """Drop the steps before `first_id`, and give `heads` the frames that they stack."""
        self._db.execute("DELETE FROM steps WHERE id < ?", (first_id,))
        self.set_facts(first_id=first_id)
        packed = list(map(pack_stack, stacks.tolist()))
        self._db.executemany(
            "UPDATE steps SET stack = ?, checksum = checksum + ? WHERE id = ? AND stack IS NULL",
            zip(packed, map(crc32, packed), heads.tolist(), strict=True),
        )

    def chunks(self, most_steps: int = _STEPS_AT_ONCE) -> Iterator[Chunk]:
        """All steps, in order. An episode goes by the id of its oldest step."""
        episodes: dict[int, int] = {}  # by the id of their newest step
        with self._reporting():
            cursor = self._db.execute(f"SELECT {', '.join(Row._fields)} FROM steps ORDER BY id")
            while rows := cursor.fetchmany(min(most_steps, _STEPS_AT_ONCE)):
                numbers = []
                for step_id, _, _, stack, previous in rows:
                    episodes[step_id] = number = step_id if stack else episodes.pop(previous)
                    numbers.append(number)
                yield self._chunk(np.array(numbers), *list(zip(*rows, strict=True))[1:4])

    def underway(self) -> Array:
        """The ids of the steps that are the oldest of their episodes here, but not the first."""
        with self._reporting():
            found = self._db.execute("SELECT id FROM steps WHERE stack NOT NULL AND previous != -1")
            return np.array([step for (step,) in found], np.int64)

    def fact(self, name: str, default: Any = None) -> Any:
        value = self._one("SELECT value FROM facts WHERE name = ?", name)
        return default if value is None else fact_value(value)

    def set_facts(self, **facts: Any) -> None:
        """Each is bytes, or anything that JSON can hold."""
        pairs = ((name, v if isinstance(v, bytes) else json.dumps(v)) for name, v in facts.items())
        sealed = ((*pair, fact_checksum(*pair)) for pair in pairs)
        self._db.executemany("REPLACE INTO facts VALUES (?, ?, ?)", sealed)

    def close(self) -> None:
        self._db.close()

    def _chunk(self, episode: Array, packed: Any, frames: Any, stacks: Any) -> Chunk:
        size = self._fields.itemsize
        numbers = [each[:size] for each in packed] if self._has_states else packed
        fields = np.frombuffer(b"".join(numbers), self._fields)
        arrays = {name: fields[name] for name in self._fields.names or ()}
        arrays |= {"episode": episode, "next_frame": np.fromiter(frames, object)}
        if self._has_states:
            arrays["state"] = np.fromiter((each[size:] for each in packed), object)
        heads = [row for row, stack in enumerate(stacks) if stack]
        opening = (frame for row in heads for frame in unpack_stack(stacks[row], self._stack_size))
        return Chunk(
            steps=assemble(Steps, lambda path: arrays.get(".".join(path))),
            opened=episode[heads],
            opening_frames=np.fromiter(opening, object).reshape(-1, self._stack_size),
        )

    def _one(self, query: str, *values: object) -> Any:
        with self._reporting():
            row = self._db.execute(query, values).fetchone()
        return row[0] if row else None

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        # Memory is ahead of the disk once a write has failed, so nothing may follow that write.
        if self._failure:
            raise self._failure
        try:
            yield
        except sqlite3.OperationalError as error:
            self._failure = unwritable(self._path, error)
            raise self._failure from error
        except sqlite3.DatabaseError as error:
            self._failure = FatalError(
                f"{self._path} is damaged: {error}. Run the same command again, and it goes on "
                "with the steps that are intact."
            )
            raise self._failure from error
