"""Whatever befalls the journal, what is left is true, and what is lost is counted."""

import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import minari
import numpy as np
import pytest
from episodes import (
    Episode,
    Sender,
    look_into,
    make_config,
    make_spec,
    random_chunks,
    random_episodes,
)
from harness import ROOT

from mullzero.data.frames import unpack_frames
from mullzero.errors import UsageError
from mullzero.runs.stored_agent import StoredAgent
from mullzero.services.replay.contexts import Draw
from mullzero.services.replay.replay import Replay
from mullzero.services.replay.storage.journal import Journal

PAGE, STACK, LOOK_AHEAD = 4096, 3, 5
ROWS_A_PAGE = 42  # at most
CONFIG = make_config(
    env__reward_scale=None, budget__warmup_steps=20, replay__alpha=0, learner__batch_size=1
)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Interleaved episodes, as a run that closed left them, and as one that was killed."""
    rng, root = np.random.default_rng(0), tmp_path_factory.mktemp("stored")
    sender = Sender(CONFIG, make_spec(STACK), root / "closed")
    chunks = list(random_chunks(rng, random_episodes(rng, 30, longest=40), largest=30))
    sender.send(Episode(99, [3.0] * 20, "truncated"))
    for number, chunk in enumerate(chunks):
        sender.append(sender.chunk(chunk), actor="actor")
        if number == len(chunks) // 2:
            sender.replay._journal._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    shutil.copytree(root / "closed", root / "killed")
    sender.replay.close()
    return sender, root


def spoilt(stored, tmp_path, state, name, change):
    path = shutil.copytree(stored[1] / state, tmp_path / "replay") / name
    data = change(bytearray(path.read_bytes()))
    path.unlink() if data is None else path.write_bytes(data)
    return path


def reopen(sender, folder, caplog):
    """Check every step that is left against what was sent. Returns how many are lost."""
    total, caplog.handler.records[:] = len(sender.steps), []
    episodes = {episode.number: episode for episode, _ in sender.steps}
    with closing(Replay(CONFIG, sender.spec, folder, "run", total)) as replay:
        left, ids = replay.env_steps, np.arange(replay.env_steps)
        context = look_into(replay, Draw(ids=ids, weight=ids, padding=0, reward_scale=1.0))
        assert replay.leasable(10**6) == (CONFIG.budget.env_steps - left if left else 20)
        assert replay.metrics().get("reward_scale", 1 / 3) == pytest.approx(1 / 3) or left < total
    frames = unpack_frames(context.frames, sender.spec).astype(int)
    steps = [tuple(stack) for stack in frames[:, STACK - 1].tolist()]
    kept = set(steps)
    assert len(kept) == left
    for row, (number, t) in enumerate(steps):
        episode, length = episodes[number], 1
        while length < LOOK_AHEAD and (number, t + length) in kept:
            length += 1
        times = np.clip(np.arange(t - STACK + 1, t + LOOK_AHEAD + 1), 0, t + length)
        assert frames[row].tolist() == [[number, time] for time in times]
        assert context.length[row] == length
        assert context.reward[row, :length].tolist() == episode.rewards[t : t + length]
        assert context.action[row, 0] == episode.action(t)
        ends = episode.ending == "terminated" and t + length == len(episode.rewards)
        assert context.terminated[row] == ends
    if left < total or caplog.records:
        assert f"{total - left:,} stored steps are lost, and {left:,} are intact" in caplog.text
    return total - left


def pages_of_kind(data, kind):
    return [at for at in range(PAGE, len(data), PAGE) if data[at] == kind]


def overwrite(find, fill):
    def change(data):
        at = find(data)
        data[at : at + PAGE] = fill(PAGE)
        return data

    return change


def flip(text, offset=0):
    def change(data):
        data[data.rindex(text) + offset] ^= 1
        return data

    return change


def middle_leaf(data):
    return pages_of_kind(data, 0x0D)[7]


def interior(data):
    return pages_of_kind(data, 0x05)[0]


garbage = np.random.default_rng(1).bytes
A_PAGE = range(ROWS_A_PAGE // 2, ROWS_A_PAGE + 3 * STACK + 1)
FILE, WAL = "steps.sqlite", "steps.sqlite-wal"
DAMAGE = {
    "cut by bytes": ("closed", FILE, lambda data: data[:-7], range(1, STACK + 2)),
    "cut by pages": ("closed", FILE, lambda data: data[: -2 * PAGE], range(30, 2 * ROWS_A_PAGE)),
    "cut to nothing": ("closed", FILE, lambda data: b"", None),
    "flipped byte": ("closed", FILE, flip(np.float32([99, 7]).tobytes(), 5), [1 + STACK]),
    "zeroed leaf": ("closed", FILE, overwrite(middle_leaf, bytes), A_PAGE),
    "garbled leaf": ("closed", FILE, overwrite(middle_leaf, garbage), A_PAGE),
    "zeroed interior": ("closed", FILE, overwrite(interior, bytes), [0]),
    "garbled interior": ("closed", FILE, overwrite(interior, garbage), [0]),
    "garbled header": ("closed", FILE, overwrite(lambda data: 0, garbage), [0]),
    "changed schema": ("closed", FILE, flip(b"previous INTEGER"), [0]),
    "changed count": ("closed", FILE, flip(b"imported_steps0", 14), [0]),
    "changed scale": ("closed", FILE, flip(b'"scale": 0.3', 11), [0]),
    "zeroed facts": ("closed", FILE, overwrite(lambda data: 2 * PAGE, bytes), [0]),
    "cut WAL": ("killed", WAL, lambda data: data[: len(data) // 2], range(100, 200)),
    "deleted WAL": ("killed", WAL, lambda data: None, range(200, 400)),
    "garbled WAL header": ("killed", WAL, lambda data: garbage(32) + data[32:], [0]),
    "only a WAL": ("killed", FILE, lambda data: b"", range(200, 400)),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_damage_loses_only_the_steps_that_it_touched(stored, tmp_path, caplog, kind):
    *damage, expected = DAMAGE[kind]
    sender, path = stored[0], spoilt(stored, tmp_path, *damage)
    folder = path.parent
    before = {
        file.name: file.read_bytes() for file in folder.glob("steps.*") if "shm" not in file.name
    }
    assert reopen(sender, folder, caplog) in (expected or [len(sender.steps)])
    aside = Path(re.search(r"kept in (.*)\. Actors", caplog.text)[1])
    assert {name: (aside / name).read_bytes() for name in before} == before
    caplog.clear()
    Replay(CONFIG, sender.spec, folder, "run").close()
    assert not caplog.text


@pytest.mark.parametrize("state", ["closed", "killed"])
def test_a_sound_journal_is_left_alone(stored, tmp_path, caplog, state):
    folder = spoilt(stored, tmp_path, state, FILE, lambda data: data).parent
    assert (reopen(stored[0], folder, caplog), caplog.text) == (0, "")
    assert not list(folder.glob("damaged*"))


@pytest.mark.parametrize("seed", range(12))
def test_no_random_damage_changes_a_step(stored, tmp_path, caplog, seed):
    rng = np.random.default_rng(seed)

    def change(data):
        for at in rng.integers(100, len(data) - 64, 1 + seed):
            data[at : at + 1 + seed % 2 * 63] = rng.bytes(1 + seed % 2 * 63)
        return data

    where = ("killed", WAL) if seed % 3 == 0 else ("closed", FILE)
    path = spoilt(stored, tmp_path, *where, change)
    assert reopen(stored[0], path.parent, caplog) <= (1 + seed) * A_PAGE.stop


def test_frames_that_span_pages_survive_eviction_and_a_lost_header(tmp_path, caplog):
    spec = make_spec(stack=2, size=1500)
    sender = Sender(make_config(replay__capacity=8), spec, tmp_path)
    episode = Episode(0, [1.0] * 12, "terminated")
    for _ in range(3):
        sender.append(sender.chunk([episode] * 4))
    sender.replay.close()
    before = rows(tmp_path / FILE)
    (tmp_path / FILE).write_bytes(bytes(PAGE) + (tmp_path / FILE).read_bytes()[PAGE:])
    with closing(Replay(sender.config, spec, tmp_path, "run")) as replay:
        assert replay.env_steps == 12
    assert "0 stored steps are lost, and 8 are intact" in caplog.text
    assert rows(tmp_path / FILE) == before


def rows(path):
    with closing(sqlite3.connect(f"file:{path}?immutable=1", uri=True)) as db:
        return db.execute("SELECT id, fields, frame, stack FROM steps ORDER BY id").fetchall()


@pytest.fixture
def released(tmp_path):
    """A run whose journal has format 1."""
    return shutil.copytree(ROOT / "tests/fixtures/2c3d770/trained/cartpole-seed0", tmp_path / "run")


def open_released(run):
    stored, run_id = StoredAgent.find(run), (run / "replay/run_id").read_text()
    return closing(Replay(stored.config, stored.spec, run / "replay", run_id, 120))


@pytest.mark.parametrize("crash", [None, "writing", ".ready", ".sqlite"])
def test_format_1_is_migrated_whole_even_after_a_crash(released, monkeypatch, caplog, crash):
    path, replace = released / "replay" / FILE, Path.replace
    before = rows(path)
    with closing(sqlite3.connect(path)) as db:
        facts = db.execute("SELECT name, value FROM facts").fetchall()
        ((sender, sequence),) = db.execute("SELECT * FROM senders")

    def die(*_, **__):
        raise KeyboardInterrupt

    if crash:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
            patch.setattr(
                Path, "replace", lambda a, b: (die if b.suffix == crash else replace)(a, b)
            )
            if crash == "writing":
                patch.setattr(Journal, "set_facts", die)
            open_released(released)
    with open_released(released) as replay:
        replay.append(sender, 0, sequence, None)  # known to be stored already
    assert (rows(path), caplog.text) == (before, "")
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (2,)
        assert set(facts) <= set(db.execute("SELECT name, value FROM facts"))
    assert [file.name for file in path.parent.glob("steps*")] == [FILE]


def test_a_cut_journal_of_format_1_changes_no_step(released, caplog):
    path = released / "replay" / FILE
    before = [row[1:3] for row in rows(path)]
    path.write_bytes(path.read_bytes()[:-3])
    with open_released(released) as replay:
        assert 117 <= replay.env_steps < 120
    assert f"{120 - replay.env_steps} stored steps are lost" in caplog.text
    assert {row[1:3] for row in rows(path)} < set(before)


def test_a_later_format_is_refused_and_left_alone(released):
    with closing(sqlite3.connect(path := released / "replay" / FILE)) as db:
        db.execute("PRAGMA user_version = 3")
    before = path.read_bytes()
    with pytest.raises(UsageError, match="has format 3"):
        open_released(released)
    assert path.read_bytes() == before


@pytest.mark.parametrize(("migrated", "cut"), [(False, 0), (True, 0), (True, PAGE)])
def test_an_export_counts_what_is_lost_and_writes_nothing_to_the_run(
    released, tmp_path, command, caplog, migrated, cut
):
    def state():
        return {p: (p.stat().st_mtime_ns, p.stat().st_size) for p in released.rglob("*")}

    if migrated:
        with open_released(released):
            pass
    path = released / "replay" / FILE
    path.write_bytes(path.read_bytes()[: -cut or None])
    before = state()
    command("export", released, "--data", tmp_path / "data")
    steps = minari.MinariDataset(tmp_path / "data/data").total_steps
    assert state() == before
    assert steps == 120 or f"{path} is damaged: {120 - steps} stored steps" in caplog.text
    assert (steps < 120) == bool(cut)


def test_a_damaged_run_goes_on_to_exact_counts(train_tiny, cartpole, tmp_path, caplog):
    run = shutil.copytree(cartpole, tmp_path / "run")
    path = run / "replay" / FILE
    data = bytearray(path.read_bytes())
    path.write_bytes(overwrite(lambda data: pages_of_kind(data, 0x0D)[3], bytes)(data))
    result = train_tiny("cartpole", "budget.env_steps=260", run_dir=run)
    assert (result.status, result.env_steps, result.updates) == ("completed", 260, 15)
    assert [row[0] for row in rows(path)] == list(range(260))
    assert re.search(r"[1-9]\d stored steps are lost", caplog.text)
