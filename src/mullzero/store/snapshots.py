"""What one service keeps in the store, and how that is read.

A snapshot is a small object that names others, and is written after them, so it is whole if it
exists. The others never change, and their keys end in their checksums. A service may also have one
log, such as replay's steps, which goes up piece by piece.
"""

import hashlib
import json
import logging
import re
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Annotated, NamedTuple, Self

from pydantic import BaseModel, Field

from mullzero.base.files import check_format
from mullzero.errors import FatalError
from mullzero.store.bucket import Bucket

log = logging.getLogger(__name__)

FORMAT = 1

_PIECES_AT_ONCE = 8


class Span(BaseModel):
    """A stretch of the log. Naming each of its pieces would make a snapshot grow with the log."""

    series: str
    """The pieces that one writer has added in a row."""
    start: int
    end: int


class Snapshot(BaseModel):
    format: int = FORMAT
    run_id: str
    number: int
    id: str
    takeovers: int = 0
    """How many empty disks have started from this very content."""
    files: dict[Annotated[str, Field(pattern=r"^\w[\w.-]*$")], str] = {}
    """The key of each, by name."""
    spans: list[Span] = []
    seal: int = 0
    """A checksum of the log's end, by which a writer tells that its own log goes on from there."""

    @property
    def end(self) -> int:
        return self.spans[-1].end if self.spans else 0


class Piece(NamedTuple):
    key: str
    series: str
    start: int
    end: int

    @classmethod
    def among(cls, keys: Iterable[str]) -> list[Self]:
        found = (re.fullmatch(r"\w+/log/([\w-]+)/(\d+)-(\d+)-\w+", key) for key in keys)
        return [cls(each[0], each[1], int(each[2]), int(each[3])) for each in found if each]

    def is_in(self, span: Span) -> bool:
        return self.series == span.series and span.start < self.end <= span.end


def checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


class Shelf:
    """One service's part of a run's place in the store."""

    def __init__(self, bucket: Bucket, role: str) -> None:
        self.bucket, self.role = bucket, role

    def __str__(self) -> str:
        return f"{self.bucket.url}/{self.role}"

    def key_of(self, number: int) -> str:
        return f"{self.role}/snapshots/{number:012d}.json"

    def numbers(self) -> list[int]:
        """Those of its snapshots, the newest first."""
        keys = self.bucket.keys(f"{self.role}/snapshots")
        found = (re.search(r"/(\d{12})\.json$", key) for key in keys)
        return sorted((int(each[1]) for each in found if each), reverse=True)

    def snapshots(self, numbers: Iterable[int] | None = None) -> Iterator[Snapshot]:
        """The newest first. Any that cannot be read is passed over."""
        for number in self.numbers() if numbers is None else numbers:
            data = self.bucket.get(key := self.key_of(number))
            with suppress(ValueError, KeyError, TypeError):
                stored = json.loads(data or b"")
                check_format(f"{self.bucket.url}/{key}", stored["format"], FORMAT)
                yield Snapshot.model_validate(stored)

    def read(self, *names: str) -> tuple[Snapshot, dict[str, bytes]] | None:
        """The newest snapshot whose files are intact, with those that are named, or else all."""
        numbers = self.numbers()
        for snapshot in self.snapshots(numbers):
            wanted = {
                name: key for name, key in snapshot.files.items() if name in (names or [name])
            }
            files = {name: data for name, key in wanted.items() if (data := self._fetch(key))}
            if files.keys() == wanted.keys():
                if snapshot.number != numbers[0]:
                    log.warning("The newest snapshot in %s is damaged. Taking an older one.", self)
                return snapshot, files
        if not numbers:
            return None
        if self.numbers() != numbers:  # a live run has pruned them meanwhile
            return self.read(*names)
        raise FatalError(
            f"Every snapshot in {self} is damaged. Put back a copy, or delete all that is there "
            "to go on without it."
        )

    def pieces(self, snapshot: Snapshot) -> Iterator[bytes]:
        """Those of its log that are intact, in order. The first may begin before the log does."""
        there = Piece.among(self.bucket.keys(f"{self.role}/log"))
        keys = [piece.key for span in snapshot.spans for piece in there if piece.is_in(span)]
        with ThreadPoolExecutor(_PIECES_AT_ONCE) as pool:
            coming = deque[Future[bytes | None]]()  # a few at a time, since memory is for replay
            for number, key in enumerate(keys, 1):
                coming.append(pool.submit(self._fetch, key))
                while len(coming) > (_PIECES_AT_ONCE if number < len(keys) else 0):
                    if data := coming.popleft().result():
                        yield data

    def _fetch(self, key: str) -> bytes | None:
        data = self.bucket.get(key)
        if data is not None and not key.endswith(checksum(data)):
            log.warning("%s/%s is damaged.", self.bucket.url, key)
            return None
        return data
