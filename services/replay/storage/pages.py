"""Reads the rows of a damaged SQLite file, page by page, as sqlite.org/fileformat.html lays out.

SQLite reaches rows through a tree, so one bad page hides all that lie below it, and a bad header
the whole file. Its own recovery is not part of Python's `sqlite3`.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

PAGE_BYTES = 4096

_TABLE_LEAF = b"\x0d"
_MOST_LOCAL = PAGE_BYTES - 35
_LEAST_LOCAL = (PAGE_BYTES - 12) * 32 // 255 - 23
_INTEGER_BYTES = (0, 1, 2, 3, 4, 6, 8, 8, 0, 0, 0, 0)  # by serial type


def wal_of(path: Path) -> Path:
    return path.with_name(f"{path.name}-wal")


def salvage(path: Path) -> Iterator[tuple[int, list[Any]]]:
    """The rowid and values of whatever looks like a row, in every version, the oldest first."""
    file, wal = (memoryview(p.read_bytes() if p.exists() else b"") for p in (path, wal_of(path)))
    pages = list(enumerate((file[at:][:PAGE_BYTES] for at in range(0, len(file), PAGE_BYTES)), 1))
    for at in range(32, len(wal), 24 + PAGE_BYTES):
        # A frame with another salt is left over from before the last checkpoint.
        if wal[at + 8 : at + 16] in (wal[16:24], wal[40:48]):
            pages.append((int.from_bytes(wal[at : at + 4]), wal[at + 24 :][:PAGE_BYTES]))
    newest = dict(pages)
    for _, page in pages:
        if page[:1] == _TABLE_LEAF:
            for pointer in range(8, min(8 + 2 * int.from_bytes(page[3:5]), len(page)), 2):
                with suppress(LookupError, ValueError):
                    yield _cell(page, int.from_bytes(page[pointer : pointer + 2]), newest)


def _cell(page: memoryview, at: int, pages: dict[int, memoryview]) -> tuple[int, list[Any]]:
    size, at = _varint(page, at)
    rowid, at = _varint(page, at)
    local = size
    if size > _MOST_LOCAL:
        local = _LEAST_LOCAL + (size - _LEAST_LOCAL) % (PAGE_BYTES - 4)
        local = local if local <= _MOST_LOCAL else _LEAST_LOCAL
    record, link = bytearray(page[at : at + local]), page[at + local :]
    for _ in range(min((size - local + PAGE_BYTES - 5) // (PAGE_BYTES - 4), len(pages))):
        link = pages[int.from_bytes(link[:4])]
        record += link[4:]
    return rowid, _values(bytes(record[:size]))


def _values(record: bytes) -> list[Any]:
    body, at = _varint(record, 0)
    start = body
    values: list[Any] = []
    while at < body:
        kind, at = _varint(record, at)
        end = start + (_INTEGER_BYTES[kind] if kind < 12 else (kind - 12) // 2)
        data, start = record[start:end], end
        if kind >= 12:
            values.append(data.decode() if kind % 2 else data)
        else:
            values.append({0: None, 9: 1}.get(kind, int.from_bytes(data, signed=True)))
    if start != len(record):
        raise ValueError("The values do not fill the record.")
    return values


def _varint(data: bytes | memoryview, at: int) -> tuple[int, int]:
    value = 0
    for end in range(at, at + 8):
        value = value << 7 | data[end] & 0x7F
        if data[end] < 0x80:
            return value, end + 1
    raise ValueError("No size or id is this large.")
