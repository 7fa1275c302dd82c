from dataclasses import replace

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

from mullzero.data.frames import unpack_frames
from mullzero.errors import InvalidMessageError, StaleError, UsageError
from mullzero.services.replay.replay import Replay


def windows(sender, batches=80):
    """By step id: the frames and rewards of its context, and whether it ends in termination."""
    found = {}
    for _ in range(batches):
        context = look_into(sender.replay, 0)
        frames = unpack_frames(context.frames, sender.spec)
        for row, position in enumerate(context.position[:, 0].tolist()):
            length, terminated = context.length[row], context.terminated[row]
            found[position // 2] = (
                frames[row].tolist(),
                context.reward[row, :length].tolist(),
                terminated,
            )
    return found


@pytest.mark.parametrize("seed", range(6))
def test_a_restart_keeps_exactly_the_surviving_steps_and_the_frames_they_stack(tmp_path, seed):
    rng, stack = np.random.default_rng(seed), 1 + seed % 4
    sender = Sender(make_config(replay__capacity=24, replay__alpha=0), make_spec(stack), tmp_path)
    for round_number in range(3):
        episodes = random_episodes(rng, 12, longest=30)
        chunks = list(random_chunks(rng, episodes))
        for chunk in chunks[: rng.integers(12, len(chunks))]:
            sender.append(sender.chunk(chunk), actor=f"actor {round_number}")
        sender.restart()
        total, found = len(sender.steps), windows(sender)
        assert sender.replay.env_steps == total
        assert sorted(found) == list(range(total - 24, total))
        for step_id, (frames, rewards, terminated) in found.items():
            episode, t = sender.steps[step_id]
            end = len(episode.ids)
            times = np.clip(np.arange(t - stack + 1, t + 6), 0, end)
            assert frames == [[episode.number, time] for time in times]
            assert rewards == episode.rewards[t : min(t + 5, end)]
            reaches_end = episode.is_closed and end <= t + 5
            assert terminated == (reaches_end and episode.ending == "terminated")


def test_a_repeated_chunk_is_stored_once_even_across_a_restart(tmp_path):
    sender = Sender(make_config(), make_spec(), tmp_path)
    chunk = sender.chunk([Episode(0, [1.0] * 5, None)] * 5)
    token = sender.replay.lease("actor", 20, 0).token
    sender.replay.append("actor", token, 1, chunk)
    sender.replay.append("actor", token, 1, chunk)
    sender.restart()
    sender.replay.append("actor", token, 1, chunk)
    assert sender.replay.env_steps == 5
    with pytest.raises(StaleError):
        sender.replay.append("actor", token, 2, chunk)


def test_an_expired_lease_is_fenced_off_and_its_steps_go_to_another_actor(tmp_path):
    sender = Sender(make_config(budget__env_steps=10), make_spec(), tmp_path)
    replay = sender.replay
    first = replay.lease("slow", 8, now=0)
    assert replay.lease("slow", 8, now=5) == first
    assert replay.lease("quick", 8, now=14).steps == 2
    replay.expire_leases(now=14)
    assert replay.leasable(8) == 0
    replay.expire_leases(now=15)
    assert replay.leasable(20) == 8
    assert replay.lease("slow", 8, now=16).token != first.token
    with pytest.raises(StaleError):
        replay.append("slow", first.token, 1, sender.chunk([Episode(0, [1.0], None)]))


def test_the_warm_up_goes_on_until_a_batch_can_be_drawn(tmp_path):
    config = make_config(pace__scheme="paced", pace__slack=2, budget__updates_per_step=2)
    sender, episode = Sender(config, make_spec(), tmp_path), Episode(0, [0.0] * 99, None)
    while sender.replay.leasable(1):
        assert sender.replay.updates_allowed == 0
        sender.append(sender.chunk([episode]))
    assert (sender.replay.env_steps, sender.replay.updates_allowed) == (8, 18)


def test_only_a_new_learner_may_count_fewer_updates(tmp_path):
    config = make_config(pace__scheme="paced", pace__slack=2, budget__updates_per_step=1)
    replay = Sender(config, make_spec(), tmp_path).replay
    for epoch, updates, leasable in [(1, 30, 32), (1, 10, 32), (2, 10, 12)]:
        replay.note_updates(epoch, updates, None)
        assert replay.leasable(99) == leasable


def _unopened(chunk):
    return replace(chunk, opened=chunk.opened[:0], opening_frames=chunk.opening_frames[:0])


def _edited(name, row, value):
    def edit(chunk):
        getattr(chunk.steps, name)[row] = value
        return chunk

    return edit


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (_unopened, "not open"),
        (lambda chunk: replace(chunk, opened=chunk.opened + 1), "without a step"),
        (_edited("terminated", 0, True), "not open"),
        (_edited("reward", 1, -3e38), "would overflow"),
        (_edited("legal", 2, False), "no legal action"),
        (lambda chunk: replace(chunk, opening_frames=np.array([[b"short"]], object)), "8 bytes"),
        (_edited("next_frame", 2, np.full(2, np.nan, np.float32).tobytes()), "not finite"),
        (lambda chunk: replace(chunk, steps=chunk.steps[[0] * 5]), "its lease 4"),
    ],
)
def test_a_bad_chunk_changes_nothing(tmp_path, spoil, complaint):
    sender = Sender(make_config(), make_spec(), tmp_path)
    good = sender.chunk([Episode(0, [1.0] * 4, "truncated")] * 4)
    token = sender.replay.lease("actor", 4, 0).token
    with pytest.raises(InvalidMessageError, match=complaint):
        sender.replay.append("actor", token, 1, spoil(good.copy()))
    sender.replay.append("actor", token, 1, good)
    assert sorted(windows(sender, 1)) == [0, 1, 2, 3]


def test_another_runs_folder_is_refused(tmp_path):
    sender = Sender(make_config(), make_spec(), tmp_path)
    sender.replay.close()
    with pytest.raises(UsageError, match="another run"):
        Replay(sender.config, sender.spec, tmp_path, "other")


def test_a_replay_that_cannot_fit_is_refused_with_an_estimate(tmp_path):
    config = make_config(replay__capacity=10**12, budget__env_steps=10**12)
    with pytest.raises(UsageError, match=r"about [\d,.]+ GB .* Lower replay.capacity"):
        Replay(config, make_spec(), tmp_path, "run")


def test_a_capacity_lowered_on_resume_leaves_a_journal_that_loads(tmp_path):
    sender = Sender(make_config(replay__capacity=40), make_spec(stack=3), tmp_path)
    sender.send(Episode(0, [1.0] * 30, "truncated"))
    sender.config = make_config(replay__capacity=10)
    sender.restart()
    sender.send(Episode(1, [1.0], "terminated"))
    sender.restart()
    found = windows(sender)
    assert sorted(found) == list(range(21, 31))
    assert found[21][0][:3] == [[0, 19], [0, 20], [0, 21]]


@pytest.mark.parametrize("scheme", ["free", "paced", "rounds"])
@pytest.mark.parametrize("batch", [4, 64])
def test_a_lowered_budget_leases_nothing_and_takes_nothing_back(tmp_path, scheme, batch):
    settings = {"budget__updates_per_step": 1, "learner__batch_size": batch}
    sender = Sender(make_config(budget__env_steps=100, **settings), make_spec(), tmp_path)
    sender.send(Episode(0, [1.0] * 40, "truncated"))
    settings |= {"pace__scheme": scheme, "pace__round_steps": 30, "budget__warmup_steps": 0}
    lowered = make_config(budget__env_steps=30, **settings | {"learner__batch_size": 4})
    for _ in range(2):
        sender.restart(lowered.model_copy(update={"learner": sender.config.learner}))
        replay = sender.replay
        replay.note_updates(1, 0, None)
        assert (replay.leasable(8), replay.metrics()["replay_steps"]) == (0, 40)
        assert replay.updates_allowed == (30 if batch == 4 else 0)
    replay.note_updates(2, 35, None)
    with pytest.raises(InvalidMessageError, match="only 100 updates"):
        replay.note_updates(2, 101, None)
