"""Whatever a cache holds, it gives the frames that the sender stores."""

from functools import partial

import numpy as np
import pytest
import torch
from episodes import Sender, look_into, make_config, random_chunks, random_episodes
from models.cases import CPU, make_trainer, random_batch

from mullzero.data import frame_cache
from mullzero.data.frame_cache import FrameCache
from mullzero.data.frame_ids import Recipient, Window, select_all
from mullzero.data.frames import frame_bytes, pack_frame, shown_dtype, unpack_frames
from mullzero.data.records import Pictures
from mullzero.data.versions import version_of
from mullzero.errors import InvalidMessageError
from mullzero.models.encoders.named import to_stacks
from mullzero.services.reanalyzer.reanalyzer import Reanalyzer
from mullzero.services.replay.contexts import Draw
from mullzero.spec import ArraySpec, EnvSpec, Symmetry
from mullzero.training.staging import Staging, batch_arrays
from mullzero.training.symmetry import Symmetries

pytestmark = pytest.mark.usefixtures("tiny_pictures_cached")

IMAGES = EnvSpec(frame_shape=(1, 4, 4), frame_stack=3, action_size=3)
FLOATS = EnvSpec(
    frame_shape=(2, 3, 3),
    arrays=(ArraySpec(name="observation", kind="floats", shape=(2, 3, 3), dtype="float32"),),
    action_size=3,
)
RECORDS = EnvSpec(
    frame_shape=(),
    arrays=(
        ArraySpec(name="camera", kind="image", shape=(1, 3, 3), dtype="uint8"),
        ArraySpec(name="joints", kind="vector", shape=(2,), dtype="float64"),
    ),
    frame_stack=2,
    action_size=3,
)
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


@pytest.fixture
def limit(monkeypatch):
    def to(rows, spec=IMAGES):
        monkeypatch.setattr(frame_cache, "cache_budget", lambda *_: rows * frame_bytes(spec))

    return to


class Store:
    """A sender's frames, of which number i has the id i."""

    def __init__(self, spec, rng, count):
        self.spec, self.frames = spec, np.zeros((count, *spec.frame_shape), spec.frame_dtype)
        names = self.frames.dtype.names
        for array in [self.frames[name] for name in names] if names else [self.frames]:
            array[:] = rng.uniform(0, 255, array.shape)

    def message(self, ids, select=select_all):
        sent = ids.ravel()[select(ids.ravel())]
        packed = np.fromiter((pack_frame(self.frames[i], self.spec) for i in sent), object)
        return ids.view(shown_dtype(self.spec)), Pictures(id=sent, frame=packed)


def half_cached(store, ids, device):
    """The frames of `ids`, of which a cache of 8 rows holds the newest."""
    cache = FrameCache(make_config(), store.spec, torch.device(device))
    shown, carried = store.message(ids)
    cache.admit(0, carried)
    cache.release(0)
    cache.promise(0)
    frames = cache.admit(0, carried)(shown)
    assert frames.rows.min() < 0 <= frames.rows.max()
    return frames


@pytest.mark.parametrize("rows", [0, 1, 20, 64, 1000])
@pytest.mark.parametrize("seed", range(4))
def test_senders_that_race_overtake_and_die_never_leave_a_cache_short(limit, seed, rows):
    limit(rows)
    rng, config = np.random.default_rng(seed), make_config()
    store, cache = Store(IMAGES, rng, 600), FrameCache(config, IMAGES, CPU)
    senders = [(Recipient(config), []) for _ in range(3)]
    free, waiting, newest, used = list(range(6)), [], 50, 0
    for _ in range(1500):
        (recipient, sent), event = senders[number := rng.integers(3)], rng.random()
        if event < 0.3 and free:
            newest = min(newest + rng.integers(4), 600)
            ids, ticket = rng.integers(max(1, newest - 100), newest, (4, 3)), free.pop(0)
            recipient.note(cache.held() if rng.random() < 0.2 else ids[:0, 0])
            select = partial(recipient.select, cache.promise(ticket))
            sent.append((ticket, ids, *store.message(ids, select)))
        elif 0.3 <= event < 0.7 and sent:
            ticket, ids, shown, carried = sent.pop(0)
            waiting.append((ticket, ids, cache.admit(ticket, carried)(shown)))
        elif 0.7 <= event < 0.98 and waiting:
            ticket, ids, frames = waiting.pop(rng.integers(len(waiting)))
            np.testing.assert_array_equal(frames, store.frames[ids], strict=True)
            cache.release(ticket)
            free.append(ticket)
            used += 1
        elif event >= 0.98:
            free += [ticket for ticket, *_ in sent]
            senders[number] = Recipient(config), []
    assert used > 100
    assert min(rows, 20) // 2 <= len(cache.held()) <= rows


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("spec", [IMAGES, FLOATS, RECORDS])
def test_a_network_gets_the_same_tensors_from_a_cache_as_from_arrays(limit, spec, device):
    limit(8, spec)
    store, ids = Store(spec, np.random.default_rng(0), 17), np.arange(1, 17).reshape(4, 4)
    cached, plain, device = half_cached(store, ids, device), store.frames[ids], torch.device(device)
    same = partial(torch.testing.assert_close, rtol=0, atol=0)
    for rows in (slice(0, 1), slice(3, 4), [3, 0, 0]):
        stacks = plain[rows, : spec.frame_stack].reshape(-1, *spec.input_shape)
        same(to_stacks(cached[rows, : spec.frame_stack], device), to_stacks(stacks, device))
    _, targets, weight = random_batch(IMAGES, batch=4)
    staged = []
    for frames in (cached, plain):
        staging = Staging(batch_arrays(frames[::-1], targets, weight), device)
        staging.upload(batch_arrays(frames, targets, weight))
        staged.append(staging.tensors.frames)
    same(*staged)


def test_cached_frames_turn_by_a_symmetry_as_arrays_do(limit):
    limit(8, FLOATS)
    rng = np.random.default_rng(0)
    turn = Symmetry(cells=rng.permutation(18).tolist(), actions=(2, 0, 1))
    symmetries = Symmetries(FLOATS.model_copy(update={"symmetries": (turn,)}))
    store, ids = Store(FLOATS, rng, 17), np.arange(1, 17).reshape(4, 4)
    targets = random_batch(IMAGES, batch=4)[1]
    targets = type(targets)(**vars(targets), legal=np.ones((4, 3, 3), bool))
    numbers = np.array([0, 1, 1, 0])
    turned = symmetries.apply(numbers, half_cached(store, ids, "cpu"), targets)[0]
    expected = symmetries.apply(numbers, store.frames[ids], targets)[0]
    np.testing.assert_array_equal(turned.tensors(), expected)


def test_an_update_from_a_cache_has_the_same_bits(limit):
    limit(8)
    store, ids = Store(IMAGES, np.random.default_rng(0), 25), np.arange(1, 25).reshape(4, 6)
    trainers = [make_trainer(IMAGES, {"channels": 4}, {"augmentation": True}) for _ in range(2)]
    for trainer, frames in zip(
        trainers, (half_cached(store, ids, "cpu"), store.frames[ids]), strict=True
    ):
        trainer.update(frames, *random_batch(IMAGES, batch=4)[1:])
    np.testing.assert_equal(*(trainer.state() for trainer in trainers))


@pytest.mark.parametrize("lacking", [3, 15])
def test_a_picture_that_never_came_is_refused(limit, lacking):
    limit(8)
    store, cache = (
        Store(IMAGES, np.random.default_rng(0), 17),
        FrameCache(make_config(), IMAGES, CPU),
    )
    cache.admit(0, store.message(np.array([16]))[1])
    cache.release(0)
    assert cache.promise(0) == Window(9, 17)
    unpack = cache.admit(0, store.message(np.array([2, 16]))[1])
    with pytest.raises(InvalidMessageError, match="neither carries nor has sent"):
        unpack(store.message(np.array([2, lacking]))[0])


@pytest.mark.parametrize(("rows", "capacity"), [(10_000, 1000), (10_000, 200), (25, 60)])
def test_batches_from_a_cache_equal_those_without_through_eviction_and_restarts(
    tmp_path, limit, rows, capacity
):
    config = make_config(
        replay__capacity=capacity, targets__returns="n_step", model__flatten_images=True
    )
    senders = [Sender(config, IMAGES, tmp_path / name) for name in ("cached", "plain")]
    episodes = [random_episodes(np.random.default_rng(0), 30, longest=20) for _ in senders]
    chunks = [random_chunks(np.random.default_rng(1), each) for each in episodes]
    reanalyzers, carried = [Reanalyzer(config, IMAGES, 0) for _ in senders], ([], [])
    for ticket, pieces in enumerate(zip(*chunks, strict=True)):
        for sender, piece in zip(senders, pieces, strict=True):
            sender.append(sender.chunk(piece))
        if not senders[0].replay.can_sample:
            continue
        batches = []
        for sender, reanalyzer, size, counts in zip(
            senders, reanalyzers, (rows, 0), carried, strict=True
        ):
            limit(size)
            reanalyzer.planner.version = version_of(1, ticket)
            result, frames = reanalyzer.draw(sender.replay.assign, ticket)
            counts.append(result.metrics["frames_received_total"])
            ids = result.batch.step_id
            whole = look_into(sender.replay, Draw(ids=ids, weight=ids, padding=0, reward_scale=1))
            stored = unpack_frames(whole.frames[:, : frames.rows.shape[1]], IMAGES)
            np.testing.assert_array_equal(frames, stored, strict=True)
            batches.append((ids, result.batch.targets.arrays()))
        np.testing.assert_equal(*batches)
    assert sum(carried[0]) < sum(carried[1])
    if rows > capacity:  # but for the first batch, which comes before there is a cache
        assert sum(carried[0][1:]) <= len(senders[0].steps) + 30
    before = reanalyzers[0].cache.held().max()
    senders[0].restart()
    assert senders[0].replay.assign(0, 0).carried.id.min() > before
