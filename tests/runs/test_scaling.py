"""`train` adds a reanalyzer only where one would help."""

import os
import socket

import pytest
import torch

from mullzero.cli import status
from mullzero.config import load_config
from mullzero.data import frame_cache
from mullzero.runs import scaling
from mullzero.v1 import param_server_pb2 as pb

GPU = {"gpu_memory_bytes": 4e9, "gpu_free_bytes": 6e10, "gpu_busy_ratio": 0.37}


def reanalyzers(*overrides, cores=16, starved=0.6, busy=0.9, batches=9, joins=True, **gauges):
    """How many there are after a minute in which each second is as described."""
    plan = scaling.Scaling(load_config("cartpole", overrides), cores)
    rates = {"starved_seconds_total": starved, "batches_total": batches}
    rates |= {"busy_seconds_total": busy, "waiting_seconds_total": 1 - busy}
    for second in range(60):
        metrics = {name: rate * second for name, rate in rates.items()} | {"idle_cores": 9} | gauges
        workers = [
            pb.Worker(role=role, host=socket.gethostname(), pid=os.getpid(), metrics=metrics)
            for role in ["learner", *["reanalyzer"] * (plan.started if joins else 1)]
        ]
        before = plan.started
        adds = plan.adds_one(
            pb.WatchStatusResponse(phase=pb.PHASE_TRAINING, workers=workers), second
        )
        assert plan.started == before + adds
    return plan.started


@pytest.fixture(autouse=True)
def ample_memory(monkeypatch):
    monkeypatch.setattr(scaling, "available_memory", lambda: 10**12)
    memory = scaling.psutil.virtual_memory()._replace(available=10**12)
    monkeypatch.setattr(scaling.psutil, "virtual_memory", lambda: memory)


def test_they_grow_as_far_as_credits_and_cores_allow():
    assert [reanalyzers(cores=cores) for cores in (1, 2, 3, 16)] == [1, 1, 2, 4]
    assert reanalyzers("learner.credits=12") == 6
    assert reanalyzers(joins=False) == 2


def test_a_number_is_obeyed_and_asynchronous_gradients_keep_one():
    assert reanalyzers("reanalyzer.replicas=2") == 2
    assert reanalyzers("learner.async_gradients=true") == 1


@pytest.mark.parametrize(
    "state", [{"starved": 0.04}, {"busy": 0.2}, {"batches": 0}, {"idle_cores": 0.5}]
)
def test_none_is_added_that_would_not_help(state):
    assert reanalyzers(**state) == 1


def test_the_caches_of_all_that_may_be_added_fit_in_their_share_of_the_host(monkeypatch):
    monkeypatch.setattr(frame_cache, "available_cores", lambda: 16)
    monkeypatch.setattr(frame_cache, "available_memory", lambda: 8 * 10**9)
    budget = frame_cache.cache_budget(load_config("cartpole"), torch.device("cpu"))
    assert (1 + reanalyzers()) * budget == 2 * 10**9


def test_none_is_added_without_memory(monkeypatch):
    monkeypatch.setattr(scaling, "available_memory", lambda: 10**6)
    assert reanalyzers() == 1


def test_a_gpu_must_have_time_and_memory_or_another_must_be_idle():
    assert reanalyzers(**GPU) == 4
    for full in (GPU | {"gpu_busy_ratio": 0.9}, GPU | {"gpu_free_bytes": 6e9}):
        assert reanalyzers(**full) == 1
        assert reanalyzers(**full, idle_gpus=1) == 4
        assert reanalyzers("reanalyzer.device=cuda:0", **full, idle_gpus=1) == 1


def test_train_starts_the_added_one_and_stops_it_with_the_rest(monkeypatch, train_tiny):
    pids = set()

    def adds_one(plan, heard, _now):
        pids.update(worker.pid for worker in heard.workers if worker.role == "reanalyzer")
        plan.started += (adds := plan.started == len(pids) == 1)
        return adds

    monkeypatch.setattr(scaling.Scaling, "adds_one", adds_one)
    words = ("budget.env_steps=100_000", "budget.target_return=null")
    result = train_tiny(
        "cartpole", *words, single_process=False, callbacks=[lambda _: len(pids) < 2]
    )
    assert (result.run_dir / "logs/reanalyzer-1.log").exists()
    assert not any(map(scaling.psutil.pid_exists, pids))


def test_status_shows_each_gpu_once():
    def worker(role, number, busy):
        return pb.Worker(
            role=role, host="a", metrics={"gpu_number": number, "gpu_busy_ratio": busy}
        )

    workers = [worker("actor", 0, 0.3), worker("reanalyzer", 2, 0.9), worker("learner", 0, 0.4)]
    assert status._describe(pb.WatchStatusResponse(workers=workers)).splitlines()[-2:] == [
        "  GPU 0        a  busy 35%  (actor, learner)",
        "  GPU 2        a  busy 90%  (reanalyzer)",
    ]
