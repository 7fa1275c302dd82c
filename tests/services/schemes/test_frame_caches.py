"""Pictures through the real services, of which `numbered` checks every byte."""

import os
from collections import defaultdict
from pathlib import Path

import psutil
from harness import SMALL, background, status, summary
from services.schemes.cluster import ALL, run_to_the_end, small

from mullzero.data.frame_cache import FrameCache

NUMBERED = (
    *("env.id=numbered:Environment", "env.frame_stack=2", "env.reward_scale=1"),
    *("model.factory=numbered:body", "model.flatten_images=true"),
    *("learner.device=cpu", "learner.checkpoint_updates=10", "replay.lease_seconds=2"),
)
PICTURES = ("env.id=MinAtar/Breakout-v1", "model.flatten_images=true", "env.max_episode_steps=30")


def numbered(tmp_path, rows, *settings):
    (tmp_path / "rows").write_text(str(rows))
    (tmp_path / "checked").touch()
    words = ("train", "cartpole", *SMALL, *NUMBERED, *settings, "--run-dir", tmp_path / "run")
    env = os.environ | {"NUMBERED": str(tmp_path)}
    return background(*words, cwd=Path(__file__).parent, env=env)


def cached_shares(tmp_path, kind):
    """By process, the share of each batch or context that came from its cache. All were right."""
    shares = defaultdict(list)
    for line in (tmp_path / "checked").read_text().split("\n")[:-1]:
        who, pid, is_right, share = line.split()
        assert is_right == "True"
        if who == kind:
            shares[int(pid)].append(float(share))
    return shares


def test_batches_are_right_through_eviction_a_full_cache_and_a_kill_of_each_service(tmp_path):
    def batches():
        return sum(map(len, cached_shares(tmp_path, "batch").values()))

    settings = ("budget.env_steps=100000", "replay.capacity=300", "reanalyzer.replicas=2")
    with numbered(tmp_path, 200, *settings) as run:
        run.wait_for(lambda: batches() > 50)
        for role in ("reanalyzer", "learner", "replay", "actor", "evaluator", "param_server"):
            workers = run.wait_for(lambda: status(tmp_path / "run"))["workers"]
            psutil.Process(next(w["pid"] for w in workers if w["role"] == role)).kill()
            before = batches()
            run.wait_for(lambda: batches() > before + 50)  # noqa: B023
        run.process.terminate()
        run.wait()
    for kind, processes in (("batch", 2), ("context", 3)):
        shares = cached_shares(tmp_path, kind)
        assert len(shares) == processes
        assert all(any(0.2 < share < 1 for share in each) for each in shares.values())


def test_every_rank_keeps_its_own_cache(tmp_path):
    with numbered(tmp_path, 10_000, "learner.replicas=2", "budget.env_steps=400") as run:
        assert run.wait() == 0
    assert summary(tmp_path / "run")["updates"] == 50
    assert [shares[-1] for shares in cached_shares(tmp_path, "batch").values()] == [1, 1]


def test_a_picture_reaches_each_worker_once(tiny_pictures_cached, tmp_path, monkeypatch):
    admit, received = FrameCache.admit, defaultdict(list)

    def noting(cache, ticket, carried):
        if ticket > 16:  # the first credits go out before any cache has its size
            received[cache] += carried.id.tolist()
        return admit(cache, ticket, carried)

    monkeypatch.setattr(FrameCache, "admit", noting)
    monkeypatch.setattr("mullzero.data.frame_ids._IDS_A_STEP", 20)  # the headroom of a long run
    run_to_the_end(tmp_path, small(*PICTURES), (*ALL, "reanalyzer"))
    repeats = sorted(len(ids) / len(set(ids)) for ids in received.values())
    assert repeats[:2] == [1, 1]
    assert repeats[2] < 1.5  # two reanalyzers may bring the learner a new picture at the same time
