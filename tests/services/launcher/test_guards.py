"""A single process recovers from what the services recover from, and says how it is doing."""

import itertools
import json
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from harness import PATIENCE, SMALL, summary, wait_for
from toys import Counter

import mullzero
from mullzero.errors import FatalError

pytestmark = pytest.mark.usefixtures("empty_folder")


def at_steps(monkeypatch, mishaps):
    """By the number of the step, over all instances: what to return or do in its place."""
    numbers, step = itertools.count(), Counter.step

    def faulty(*arguments):
        mishap = mishaps.get(next(numbers))
        return (mishap and mishap()) or step(*arguments)

    monkeypatch.setattr(Counter, "step", faulty)


def hang():
    while True:
        try:
            time.sleep(PATIENCE)
        except Exception:  # as a client that keeps trying does
            continue


@pytest.mark.usefixtures("no_trials")
def test_a_nan_and_a_hang_cost_a_restart_each(train_tiny, monkeypatch, caplog):
    nan = np.float32([np.nan, 0]), 0.0, False, False, {}
    at_steps(monkeypatch, {150: lambda: nan, 300: hang})
    result = train_tiny("toys:Counter", "watchdog.stall_seconds=2")
    assert (result.status, result.env_steps, result.eval_return) == ("completed", 240, 10)
    assert "Restarting. Environment toys:Counter failed" in caplog.text
    assert "of toys:Counter has stalled for 2 s" in caplog.text


@pytest.mark.parametrize("where", ["toys.Counter.step", "mullzero.training.Trainer.update"])
def test_an_exit_in_the_users_code_is_a_failure(command, monkeypatch, where):
    monkeypatch.setattr(where, lambda *_: sys.exit(0))
    keys = [*SMALL, "watchdog.max_restarts=1", "env.crash_rate=0", "--run-dir", "run"]
    assert "sys.exit(0)" in command("train", "toys:Counter", *keys, "--single-process", status=1)
    assert summary("run")["status"] == "failed"


@pytest.mark.usefixtures("no_trials")
def test_a_refusal_in_mid_run_does_not_say_that_nothing_was_changed(train_tiny, monkeypatch):
    def refuse():
        raise mullzero.UsageError("It is not zero-sum.")

    at_steps(monkeypatch, {200: refuse})
    with pytest.raises(FatalError, match="not zero-sum"):
        train_tiny("toys:Counter", run_dir="run")
    assert summary("run")["env_steps"] > 0


@pytest.mark.usefixtures("no_trials")
def test_status_is_answered_in_the_middle_of_a_long_step(train_tiny, command, monkeypatch):
    answers = []

    def ask():
        answers.append(json.loads(command("status", "run", "--json")))
        return answers[-1]["env_steps"] and "actor" in answers[-1]["verdict"]

    at_steps(monkeypatch, {200: lambda: wait_for(ask) and None})
    train_tiny("toys:Counter", run_dir="run")
    assert answers[-1]["verdict"].startswith("The actor of toys:Counter is at work")
    assert [worker["role"] for worker in answers[-1]["workers"]] == ["all"]
    assert "The run is over." in command("status", "run")


def test_a_constructor_that_hangs_is_told_of_and_then_shown(command, monkeypatch, caplog):
    monkeypatch.setattr("mullzero.base.slow._FIRST_SECONDS", 0.1)
    monkeypatch.setattr(Counter, "__init__", lambda _: hang())
    keys, threads = ("watchdog.stall_seconds=0.5", "--single-process"), threading.active_count()
    said = command("train", "toys:Counter", *keys, status=1)
    assert "Building the environment toys:Counter has taken" in caplog.text
    assert "has stalled for 0.5 s" in said
    assert "in hang" in said
    assert not Path("runs").exists()
    assert threading.active_count() <= threads
    assert signal.getsignal(signal.SIGUSR2) == signal.SIG_DFL


def test_a_hang_that_ignores_signals_ends_the_process():
    script = """
import signal, time
from mullzero.services.launcher import watchdog
watchdog._GRACE_SECONDS = 0.2
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
with watchdog.Watchdog(0.2, print, may_exit=True) as dog:
    dog.watch("The actor", lambda: time.sleep(600))
"""
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 1
    assert "error: The actor has stalled for 0.2 s" in done.stderr
