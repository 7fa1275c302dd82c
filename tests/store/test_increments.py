"""Replay's steps, on their way to the store and back."""

import shutil
from collections import Counter
from contextlib import closing

import numpy as np
import pytest
from episodes import Episode, Sender, make_config, make_spec, random_chunks, random_episodes

from mullzero.data.layout import Layout
from mullzero.errors import StoreError
from mullzero.services.replay.replay import Replay
from mullzero.services.replay.storage import increments
from mullzero.services.replay.storage.journal import JOURNAL_NAME, Journal
from mullzero.store.bucket import Bucket
from mullzero.store.snapshots import Shelf
from mullzero.store.writer import Capture, Writer


@pytest.fixture
def start(tmp_path):
    """Starts a replay whose run is in the store."""
    bucket = Bucket(f"file:{tmp_path}/store")
    run = Writer(Shelf(bucket, "param_server"), tmp_path, "run")
    run.upload(lambda *_: Capture(files={}))

    def start(stack=1, **keys):
        config = make_config(store__url=bucket.url, **keys)
        return Sender(config, make_spec(stack), tmp_path / "replay")

    return start


def upload(sender):
    assert sender.replay.backup.task.flush(60), sender.replay.backup.task.error


def journal(sender, folder):
    """Every number and frame of the steps on a disk, and the frames that open their episodes."""
    with closing(Journal(folder / JOURNAL_NAME, Layout(sender.config, sender.spec))) as opened:
        (chunk,) = opened.chunks()
    arrays = chunk.steps.arrays() | {"opening": chunk.opening_frames}
    return {name: array.tolist() for name, array in arrays.items()}


def restore(sender, folder, acknowledged=0):
    with closing(Replay(sender.config, sender.spec, folder, "run", acknowledged)) as replay:
        return replay.env_steps


@pytest.mark.parametrize("seed", range(4))
def test_an_empty_disk_gets_exactly_the_steps_of_the_last_upload(
    start, tmp_path, seed, monkeypatch, caplog
):
    monkeypatch.setattr(increments, "_PIECE_BYTES", 500)  # so that an upload takes several
    rng, model = np.random.default_rng(seed), ("learned", "rules")[seed % 2]
    sender = start(stack=1 + seed, replay__capacity=40, search__model=model)
    for chunk in random_chunks(rng, random_episodes(rng, 16, longest=30)):
        sender.append(sender.chunk(chunk))
        if rng.random() < 0.3:
            upload(sender)
    upload(sender)
    expected, steps = journal(sender, sender.folder), sender.replay.env_steps
    sender.send(Episode(99, [1.0] * 7, "terminated"))

    assert restore(sender, tmp_path / "empty", steps + 7) == steps > 80
    assert journal(sender, tmp_path / "empty") == expected
    assert f"Restored {steps} steps" in caplog.text
    assert f"lost 7 of the {steps + 7}" in caplog.text
    assert "damaged" not in caplog.text


def test_ten_times_the_replay_costs_no_more_for_each_increment(start, monkeypatch):
    sender, numbers, traffic = start(), iter(range(1000)), Counter()

    def counting(method):
        def call(bucket, *arguments):
            answer = method(bucket, *arguments)
            traffic.update(requests=1, listed=len(answer) if isinstance(answer, list) else 0)
            traffic["bytes"] += sum(len(x) for x in (*arguments, answer) if isinstance(x, bytes))
            return answer

        return call

    for name in ("keys", "get", "put", "create", "delete"):
        monkeypatch.setattr(Bucket, name, counting(getattr(Bucket, name)))

    def cost_at(steps):
        while sender.replay.env_steps < steps:
            sender.send(Episode(next(numbers), [1.0] * 100, "terminated"))
            sender.replay.save()
            traffic.clear()
            upload(sender)
        return dict(traffic)

    small, large = cost_at(500), cost_at(5000)
    assert large == small | {"bytes": pytest.approx(small["bytes"], abs=16)}  # longer numbers


def test_a_damaged_piece_costs_only_its_own_steps(start, tmp_path, caplog):
    sender, episode = start(stack=3), Episode(0, [1.0] * 30, None)
    for _ in range(3):
        sender.append(sender.chunk([episode] * 10))
        upload(sender)
    sorted(tmp_path.glob("store/replay/log/*/*"))[1].write_bytes(b"noise")
    assert restore(sender, tmp_path / "empty") == 20
    assert "10 stored steps are lost, and 20 are intact" in caplog.text


def test_a_ruined_journal_is_replaced_by_the_stored_one(start):
    (sender := start()).send(Episode(0, [1.0] * 30, "terminated"))
    sender.replay.close()
    expected = journal(sender, sender.folder)
    (sender.folder / JOURNAL_NAME).write_bytes(b"noise")
    assert restore(sender, sender.folder, 30) == 30
    assert journal(sender, sender.folder) == expected


def test_steps_that_replace_those_of_a_power_cut_replace_them_in_the_store(start, tmp_path):
    (sender := start()).send(Episode(0, [1.0] * 10, "terminated"))
    sender.restart()
    shutil.copy(sender.folder / JOURNAL_NAME, tmp_path / "synced")
    sender.send(Episode(1, [2.0] * 10, "terminated"))
    sender.replay.close()
    shutil.copy(tmp_path / "synced", sender.folder / JOURNAL_NAME)
    sender.replay = Replay(sender.config, sender.spec, sender.folder, "run")
    sender.send(Episode(2, [3.0] * 15, "terminated"))
    sender.replay.close()
    restore(sender, tmp_path / "empty")
    assert journal(sender, tmp_path / "empty")["reward"] == [1.0] * 10 + [3.0] * 15


def test_only_an_empty_disk_needs_the_store_to_start(start, tmp_path):
    (sender := start(watchdog__stall_seconds=0.1)).send(Episode(0, [1.0] * 10, "terminated"))
    upload(sender)
    (tmp_path / "store").rename(tmp_path / "unmounted")
    sender.restart()
    assert sender.replay.env_steps == 10
    with pytest.raises(StoreError, match="It may hold the run, so nothing goes on without it"):
        restore(sender, tmp_path / "empty")
    shutil.rmtree(tmp_path / "store")  # which the sender has made anew
    (tmp_path / "unmounted").rename(tmp_path / "store")
    assert restore(sender, tmp_path / "empty") == 10
