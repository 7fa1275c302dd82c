"""Instances that crash, refuse company, or live in subprocesses."""

import subprocess
import sys

import numpy as np
import psutil
import pytest
import simulators
from harness import ROOT, wait_for
from services.resilience.runs import alive

from mullzero.config.env import EnvConfig
from mullzero.envs import pool as pool_module
from mullzero.envs.pool import EnvPool
from mullzero.errors import CrashError, EnvError, UsageError


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(pool_module, "_PAUSES", (0, 0, 0))


def pool_of(name, crash_rate=0.05, subprocesses=False, **kwargs):
    keys = {"kwargs": kwargs, "crash_rate": crash_rate, "subprocesses": subprocesses}
    return EnvPool(EnvConfig(id=f"simulators:{name}", **keys), training=True)


def play(pool, steps):
    for _ in range(steps):
        if not pool.holds(0):
            pool.reset({0: 0})
        pool.step([0], [0])


def test_crashes_within_the_rate_are_counted_and_told_once(caplog):
    with pool_of("Flaky", lasts=25, length=99) as pool:
        play(pool, 1000)
        assert (pool.new_crashes(), pool.new_crashes()) == (40, 0)
    assert caplog.text.count('raise ConnectionError("the simulator hung up")') == 1


@pytest.mark.parametrize(("lasts", "rate"), [(1, 0.05), (10, 0.05), (25, 0.01)])
def test_crashes_beyond_the_rate_raise_with_the_traceback(lasts, rate):
    with (
        pool_of("Flaky", rate, lasts=lasts, length=99) as pool,
        pytest.raises(EnvError, match=f"(?s)in step.*hung up.*env.crash_rate={rate}"),
    ):
        play(pool, 1000)


def test_a_rate_of_zero_allows_no_crash():
    with pool_of("Flaky", 0) as pool, pytest.raises(CrashError):
        play(pool, 28)


def test_a_broken_contract_is_no_crash(monkeypatch):
    monkeypatch.setattr(simulators.Walk, "draw", lambda self: np.nan if self.time else 0)
    with pool_of("Walk") as pool, pytest.raises(EnvError, match="at step 1"):
        play(pool, 1)


def test_a_build_that_fails_is_tried_again(monkeypatch):
    failures = [OSError("the port is busy")] * 3

    def make():
        if failures:
            raise failures.pop()
        return simulators.Walk()

    monkeypatch.setattr(simulators, "make", make, raising=False)
    with pool_of("make") as pool:
        assert pool.reset({0: 0})[0]


@pytest.mark.parametrize("seats", [1, 3])
def test_a_refused_client_names_the_key_and_its_value(tmp_path, seats):
    with (
        pool_of("Seated", folder=str(tmp_path), seats=seats) as pool,
        pytest.raises(UsageError, match=f"(?s)set env.instances={seats}.*every seat is taken"),
    ):
        pool.reset(dict.fromkeys(range(8), 0))


def test_subprocesses_step_together_and_play_as_they_would_here(tmp_path):
    with (
        pool_of("Meeting", subprocesses=True, folder=str(tmp_path), company=2) as there,
        pool_of("Walk", length=1) as here,
    ):
        for pool in (there, here):
            pool.reset({0: 5, 1: 6})
        for far, near in zip(there.step([0, 1], [0, 1]), here.step([0, 1], [0, 1]), strict=True):
            np.testing.assert_equal(far.observation.frame, near.observation.frame)
            assert (far.reward, far.terminated, far.info) == (1, True, {"time": 1})
    assert not any(psutil.pid_exists(int(path.name)) for path in tmp_path.iterdir())


def test_a_process_that_dies_costs_only_its_own_episode(caplog):
    with pool_of("Flaky", subprocesses=True, lasts=2, dies=True) as pool:
        pool.reset({0: 0, 1: 0})
        pool.step([0], [0])
        dead, spared = pool.step([0, 1], [0, 0])
        assert dead is None
        assert spared.reward == 1
        pool.reset({0: 0})
        assert pool.step([0], [0])[0].reward == 1
    assert "died: Killed" in caplog.text


SCRIPT = """
import sys
from mullzero.config.env import EnvConfig
from mullzero.envs.pool import EnvPool

print("The script runs.", file=sys.stderr)
kwargs = {"seconds": 600, "pids": sys.argv[1]}
pool = EnvPool(EnvConfig(id="simulators:Blocking", kwargs=kwargs, subprocesses=True), training=True)
pool.reset({0: 0})
pool.step([0], [0])
"""


def test_a_killed_script_leaves_neither_a_hung_simulator_nor_its_engine(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    pids = tmp_path / "pids"
    words = [sys.executable, script, pids]
    with subprocess.Popen(words, cwd=ROOT / "tests", stderr=subprocess.PIPE, text=True) as owner:
        wait_for(lambda: pids.exists() and pids.read_text())
        family = psutil.Process(owner.pid).children(recursive=True)
        assert {*map(int, pids.read_text().split())} < {process.pid for process in family}
        owner.kill()
        wait_for(lambda: not alive(family), seconds=30)
        assert owner.stderr.read().count("The script runs.") == 1
