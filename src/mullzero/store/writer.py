"""Adds a service's snapshots to the store, as their only writer.

A snapshot is created under the next number, which the store gives to one caller alone. A folder
remembers the snapshots that it has made, and may add one only after one of those.
"""

import logging
import re
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from mullzero.base.files import write_atomically
from mullzero.errors import FencedError, StoreError
from mullzero.store.snapshots import FORMAT, Piece, Shelf, Snapshot, Span, checksum

log = logging.getLogger(__name__)

SNAPSHOTS_KEPT = 3

_IDS_REMEMBERED = 32
_RELIST_SECONDS = 300.0
"""How long an object that has vanished from the store can go unnoticed."""


@dataclass(frozen=True, kw_only=True)
class Capture:
    """A service's state at one moment."""

    files: Mapping[str, bytes]
    first: int = 0
    """Where its log begins by now."""
    start: int = 0
    end: int = 0
    piece: bytes = b""
    """The log from `start` to `end`."""
    seal: int = 0
    is_whole: bool = True
    """False if the log goes on beyond `end`."""


Source = Callable[[int, int], Capture]
"""Takes the end and the seal of the stored log, and goes on from there. If its own log has another
seal at that place, it starts from the beginning."""


class _Mark(BaseModel):
    """What a folder knows of the store."""

    format: int = FORMAT
    url: str = ""
    number: int = 0
    """That of the last snapshot that it has seen there."""
    ids: list[str] = []
    """Those of its own. A write that seemed to fail may have taken effect."""


class Writer:
    """One thread may use it at a time."""

    def __init__(self, shelf: Shelf, folder: Path, run_id: str) -> None:
        self.shelf, self._bucket, self._run_id = shelf, shelf.bucket, run_id
        self._folder, self._mark_path = folder, folder / "store.json"
        self._mark = _Mark()
        with suppress(OSError, ValueError):
            self._mark = _Mark.model_validate_json(self._mark_path.read_bytes())
        self.sent_bytes = 0
        self._marking, self._is_retired = threading.Lock(), False
        self._stock: _Stock | None = None

    @property
    def has_met_the_store(self) -> bool:
        return self._mark.url == self._bucket.url

    def newest(self) -> tuple[int, Snapshot | None]:
        """The highest number, and the snapshot to go on from. Raises if that is another's."""
        number, snapshot = self._newest_of_the_run()
        # A store that has lost its newest snapshots is merely behind.
        is_behind = snapshot and self.has_met_the_store and snapshot.number < self._mark.number
        if snapshot and snapshot.id not in self._mark.ids and not is_behind:
            raise FencedError(
                f"Another copy of this run has taken over {self.shelf}, so this one stops. To go "
                f"on from the store, stop that copy and delete {self._folder.parent}. To go on "
                "from this folder, give another store.url."
            )
        return number, snapshot

    def take_over(self) -> None:
        """For an empty folder, before it reads the store: fence off whoever wrote last."""
        while True:
            number, newest = self._newest_of_the_run()
            if newest is None and number:
                self.shelf.read()  # It says that all are damaged.
            claim = self._successor(number, newest)
            claim.takeovers += 1
            if self._commit(claim, newest):
                return

    def upload(self, source: Source) -> None:
        """Add a snapshot, unless nothing has changed, and prune."""
        # After a failure nothing is taken for granted, since the store may have lost something.
        stock, self._stock = self._stock, None
        number, newest = self.newest()
        if newest is None and stock:
            log.warning("%s has been emptied, so all of it is sent again.", self.shelf)
        snapshot = self._successor(number, newest)
        if stock is None or not stock.is_current(newest):
            stock = _Stock(self.shelf, snapshot.number)
            stock.drop_missing_from(snapshot)
        while not (capture := self._extend_log(snapshot, source, stock)).is_whole:
            pass
        stored = {key.rpartition("-")[2]: key for key in snapshot.files.values()}
        snapshot.files = {}
        for name, data in capture.files.items():
            if not (key := stored.get(digest := checksum(data))):
                self._put(key := f"{self.shelf.role}/files/{snapshot.number:012d}-{digest}", data)
                stock.files.add(stored.setdefault(digest, key))
            snapshot.files[name] = key
        if newest and (newest.files, newest.spans) == (snapshot.files, snapshot.spans):
            stock.newest_id = newest.id
        else:
            snapshot.takeovers = 0
            if not self._commit(snapshot, newest):
                self.newest()  # Raises, unless an earlier write of this folder has landed late.
                raise StoreError(f"The store {self._bucket.url} has answered out of order.")
            stock.prune(snapshot, newest)
        self._stock = stock

    def retire(self) -> None:
        """Call it from any thread before the folder is let go: an upload may still be under way."""
        with self._marking:
            self._is_retired = True

    def _newest_of_the_run(self) -> tuple[int, Snapshot | None]:
        numbers = self.shelf.numbers()
        snapshot = next(self.shelf.snapshots(numbers), None)
        if snapshot and snapshot.run_id != self._run_id:
            raise FencedError(
                f"{self._bucket.url} holds another run than {self._folder.parent} does. Give "
                "each run a store.url of its own."
            )
        return max(numbers, default=0), snapshot

    def _successor(self, number: int, newest: Snapshot | None) -> Snapshot:
        number = max(number, self._mark.number if self.has_met_the_store else 0) + 1
        content = newest.model_dump(exclude={"format"}) if newest else {"run_id": self._run_id}
        return Snapshot.model_validate(content | {"number": number, "id": uuid.uuid4().hex})

    def _extend_log(self, snapshot: Snapshot, source: Source, stock: "_Stock") -> Capture:
        capture = source(snapshot.end, snapshot.seal)
        if capture.start != snapshot.end:
            snapshot.spans, stock.series = [], _new_series(snapshot.number)
        spans, series = snapshot.spans, stock.series
        if capture.end > capture.start:
            place = f"{series}/{capture.start:016d}-{capture.end:016d}"
            key = f"{self.shelf.role}/log/{place}-{checksum(capture.piece)}"
            self._put(key, capture.piece)
            stock.pieces.append(Piece(key, series, capture.start, capture.end))
            if not spans or spans[-1].series != series:
                spans.append(Span(series=series, start=capture.start, end=capture.start))
            spans[-1].end, snapshot.seal = capture.end, capture.seal
        for span in spans:
            span.start = max(span.start, capture.first)
        snapshot.spans = [span for span in spans if span.start < span.end]
        return capture

    def _put(self, key: str, data: bytes) -> None:
        self._bucket.put(key, data)
        self.sent_bytes += len(data)

    def _commit(self, snapshot: Snapshot, newest: Snapshot | None) -> bool:
        """Whether its number was still free."""
        earlier = [*self._mark.ids[-_IDS_REMEMBERED:], *([newest.id] if newest else [])]
        ids = [*dict.fromkeys(reversed([*earlier, snapshot.id]))][::-1]
        with self._marking:
            if self._is_retired:
                raise StoreError("The service has stopped.")
            self._mark = _Mark(url=self._bucket.url, number=snapshot.number - 1, ids=ids)
            write_atomically(self._mark_path, self._mark.model_dump_json().encode())
        self.sent_bytes += len(data := snapshot.model_dump_json().encode())
        return self._bucket.create(self.shelf.key_of(snapshot.number), data)


def _new_series(number: int) -> str:
    return f"{number:012d}-{uuid.uuid4().hex[:8]}"


class _Stock:
    """The objects on a shelf. Listing them for each snapshot would cost more as the log grows."""

    def __init__(self, shelf: Shelf, number: int) -> None:
        self._shelf, keys = shelf, shelf.bucket.keys(shelf.role)
        self.files = {key for key in keys if re.fullmatch(r"\w+/files/\d{12}-\w+", key)}
        self.pieces = Piece.among(keys)
        self.series = _new_series(number)
        """Where new pieces go."""
        self.newest_id: str | None = None
        self._kept: dict[int, Snapshot] = {}
        self._expires = time.monotonic() + _RELIST_SECONDS

    def is_current(self, newest: Snapshot | None) -> bool:
        return self.newest_id == (newest and newest.id) and time.monotonic() < self._expires

    def drop_missing_from(self, snapshot: Snapshot) -> None:
        """So that they are sent again."""
        snapshot.files = {name: key for name, key in snapshot.files.items() if key in self.files}
        for span in snapshot.spans:
            held = (p.end - max(p.start, span.start) for p in self.pieces if p.is_in(span))
            if sum(held) < span.end - span.start:
                snapshot.spans = []
                return

    def prune(self, newest: Snapshot, before: Snapshot | None) -> None:
        numbers = self._shelf.numbers()
        if numbers[:1] != [newest.number]:  # It has been taken over, as the next upload will find.
            return
        there = self._shelf.bucket.keys(f"{self._shelf.role}/files")
        if (before and before.number not in numbers) or {*newest.files.values()} - {*there}:
            raise StoreError(f"{self._shelf} has lost objects that its newest snapshot needs.")
        self.newest_id, kept = newest.id, numbers[:SNAPSHOTS_KEPT]
        known = self._kept | {newest.number: newest}
        known |= {each.number: each for each in self._shelf.snapshots({*kept} - known.keys())}
        self._kept = {number: known[number] for number in kept if number in known}
        files = {key for each in self._kept.values() for key in each.files.values()}
        spans = [span for each in self._kept.values() for span in each.spans]
        unused = [*(self.files - files), *self._outside(spans)]
        # What has a later number belongs to a writer that is taking over.
        unused = [key for key in unused if int(key.split("/")[2][:12]) <= newest.number]
        self._shelf.bucket.delete([*map(self._shelf.key_of, numbers[SNAPSHOTS_KEPT:])])
        self._shelf.bucket.delete(unused)
        if gone := set(unused):
            self.files -= gone
            self.pieces = [piece for piece in self.pieces if piece.key not in gone]

    def _outside(self, spans: Iterable[Span]) -> list[str]:
        reach: dict[str, tuple[int, int]] = {}
        for span in spans:
            start, end = reach.get(span.series, (span.start, span.end))
            reach[span.series] = min(start, span.start), max(end, span.end)
        return [
            key
            for key, series, _, end in self.pieces
            if series not in reach or not reach[series][0] < end <= reach[series][1]
        ]
