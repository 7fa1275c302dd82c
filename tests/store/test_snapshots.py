"""A writer and its readers, on a folder as the store."""

import errno
import itertools
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from zlib import crc32

import pytest

from mullzero.errors import FatalError, FencedError, StoreError, UsageError
from mullzero.store.bucket import Bucket
from mullzero.store.snapshots import Shelf
from mullzero.store.writer import SNAPSHOTS_KEPT, Capture, Writer


class Failing(Bucket):
    """Fails the write after `writes_left` others. That may have taken effect all the same."""

    writes_left, takes_effect = -1, False

    def put(self, key, data):
        return self._attempt(super().put, key, data)

    def create(self, key, data):
        return self._attempt(super().create, key, data)

    def delete(self, keys):
        return self._attempt(super().delete, keys)

    def _attempt(self, write, *arguments):
        self.writes_left -= 1
        if self.writes_left != -1:
            return write(*arguments)
        if self.takes_effect:
            write(*arguments)
        raise StoreError("The line is dead.")


def state(number):
    """A file that changes, one that does not, and a log of which the last four lines count."""
    lines = [b"%03d\n" % line for line in range(number)]

    def source(end, seal):
        first = max(0, number - 4)
        start = end if first <= end <= number and seal == crc32(b"".join(lines[:end])) else first
        return Capture(
            files={"count": b"%d" % number, "same": b"constant"},
            first=first,
            start=start,
            end=number,
            piece=b"".join(lines[start:]),
            seal=crc32(b"".join(lines)),
        )

    return source


def stored_state(place):
    """Its number, once all of it is seen to be that state's."""
    shelf = Shelf(Bucket(place.as_uri()), "role")
    snapshot, files = shelf.read()
    number = int(files["count"])
    assert files["same"] == b"constant"
    lines = [int(line) for line in b"".join(shelf.pieces(snapshot)).split()]
    assert lines[-4:] == list(range(number))[-4:]
    return number


def objects(place, kind=""):
    return sorted(path for path in (place / "role" / kind).rglob("[!.]*") if path.is_file())


@pytest.fixture
def place(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def writer(tmp_path, place):
    def open_on(disk, run_id="run"):
        (folder := tmp_path / disk).mkdir(exist_ok=True)
        return Writer(Shelf(Failing(place.as_uri()), "role"), folder, run_id)

    return open_on


def test_old_snapshots_are_pruned_with_all_that_only_they_need(writer, place):
    for number in range(1, 13):
        writer("disk").upload(state(number))
        assert stored_state(place) == number
    assert len(objects(place, "snapshots")) == SNAPSHOTS_KEPT
    assert len(objects(place, "files")) == SNAPSHOTS_KEPT + 1
    assert len(objects(place, "log")) == SNAPSHOTS_KEPT + 3


def test_a_state_that_has_not_changed_is_not_sent_again(writer, place):
    writer("disk").upload(state(3))
    (restarted := writer("disk")).upload(state(3))
    assert restarted.sent_bytes == 0


@pytest.mark.parametrize("takes_effect", [False, True])
@pytest.mark.parametrize("goes_on", ["the same writer", "its disk", "an empty disk"])
def test_whichever_write_fails_the_store_is_whole(writer, place, takes_effect, goes_on):
    current, seen = writer(disk := "disk"), set()
    for number in range(1, 5):
        current.upload(state(number))
    for writes in itertools.count():
        bucket, before = current.shelf.bucket, stored_state(place)
        bucket.writes_left, bucket.takes_effect = writes, takes_effect
        try:
            current.upload(state(before + 1))
            break
        except StoreError:
            seen.add(stored_state(place) - before)
        if goes_on == "an empty disk":
            (current := writer(disk := f"disk {writes}")).take_over()
        elif goes_on == "its disk":
            current = writer(disk)
        current.upload(state(before + 2))
        assert stored_state(place) == before + 2
    assert seen == {0, 1}
    assert len(objects(place, "files")) == SNAPSHOTS_KEPT + 1


def test_another_run_is_refused(writer, place):
    writer("disk").upload(state(1))
    with pytest.raises(FencedError, match="holds another run"):
        writer("other disk", "other run").upload(state(2))
    with pytest.raises(FencedError, match="holds another run"):
        writer("other disk", "other run").take_over()
    assert stored_state(place) == 1


@pytest.mark.parametrize("uploads", [0, 2 * SNAPSHOTS_KEPT])
def test_a_takeover_fences_off_an_upload_that_is_under_way(writer, place, uploads):
    (old := writer("old")).upload(state(1))

    def overtaken(end, seal):
        (new := writer("new")).take_over()
        for number in range(2, 2 + uploads):
            new.upload(state(number))
        return state(50)(end, seal)

    with pytest.raises(FencedError, match="has taken over"):  # noqa: PT012
        old.upload(overtaken)  # Its number may have been pruned, and so be free again.
        old.upload(state(51))
    assert stored_state(place) == 1 + uploads


def test_of_two_copies_of_a_disk_only_the_first_to_write_goes_on(writer, place, tmp_path):
    writer("disk").upload(state(1))
    shutil.copytree(tmp_path / "disk", tmp_path / "copy")
    writer("copy").upload(state(2))
    with pytest.raises(FencedError, match="has taken over"):
        writer("disk").upload(state(3))


@pytest.mark.parametrize("gone", ["", "role", "role/snapshots", "role/files", "role/log"])
@pytest.mark.parametrize("in_mid_upload", [False, True])
def test_whatever_is_deleted_under_a_live_writer_is_sent_again(
    writer, place, gone, in_mid_upload, monkeypatch
):
    if gone == "role/log":  # which is too long to list for each upload
        monkeypatch.setattr("mullzero.store.writer._RELIST_SECONDS", 0)

    def deleting(end, seal):
        shutil.rmtree(place / gone)
        return state(4)(end, seal)

    (live := writer("disk")).upload(state(3))
    if not in_mid_upload:
        shutil.rmtree(place / gone)
    with suppress(StoreError):
        live.upload(deleting if in_mid_upload else state(4))
    live.upload(state(4))
    assert stored_state(place) == 4


def test_a_folder_needs_no_hard_links_and_gives_a_key_to_one_caller(place, monkeypatch):
    def link(*_, **__):
        raise OSError(errno.EPERM, "This file system has no hard links")

    monkeypatch.setattr(os, "link", link)
    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(lambda n: Bucket(place.as_uri()).create("a/b", b"%d" % n), range(8)))
    bucket = Bucket(place.as_uri())
    assert (sum(won), bucket.keys("a"), bucket.get("a/b")) == (1, ["a/b"], b"%d" % won.index(True))


def test_all_that_is_stored_is_on_the_disk_before_anything_is_pruned(writer, place, monkeypatch):
    """A power cut keeps the files that were synced, under the names that their folders had then."""
    contents, names, prunings = set(), {}, []
    fsync, delete = os.fsync, Bucket.delete

    def syncing(descriptor):
        fsync(descriptor)
        contents.add(inode := os.fstat(descriptor).st_ino)
        with suppress(NotADirectoryError):
            names[inode] = os.listdir(descriptor)  # noqa: PTH208

    def pruning(bucket, keys):
        for path in (place, *place.rglob("[!.]*")):
            assert path.stat().st_ino in contents
            assert path.name in names[path.parent.stat().st_ino]
        contents.difference_update((place / key).stat().st_ino for key in keys)
        prunings.extend(keys)
        delete(bucket, keys)

    monkeypatch.setattr(os, "fsync", syncing)
    monkeypatch.setattr(Bucket, "delete", pruning)
    for number in range(1, SNAPSHOTS_KEPT + 3):
        writer("disk").upload(state(number))
    assert prunings


@pytest.mark.parametrize("kind", ["snapshots", "files"])
def test_a_damaged_snapshot_gives_way_to_the_one_before(writer, place, kind, caplog):
    for number in (1, 2):
        writer("disk").upload(state(number))
    objects(place, kind)[-1].write_bytes(b"7")
    assert stored_state(place) == 1
    assert "is damaged. Taking an older one." in caplog.text
    for path in objects(place, kind):
        path.write_bytes(b"7")
    with pytest.raises(FatalError, match=r"Every snapshot .* is damaged"):
        stored_state(place)


def test_a_later_format_is_refused_by_name(writer, place):
    writer("disk").upload(state(1))
    (path,) = objects(place, "snapshots")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 2}))
    with pytest.raises(UsageError, match=r"has format 2, .* Upgrade MullZero"):
        stored_state(place)
