"""When the launcher restarts a child, and when it gives up."""

import asyncio
import itertools
import signal
import sys
import time

import pytest
from rpc.rig import eventually, in_loop

from mullzero.base.waiting import first_of
from mullzero.config.services import WatchdogConfig
from mullzero.errors import FatalError, MullZeroError, UsageError
from mullzero.services.launcher.processes.child import Child
from mullzero.services.launcher.processes.fork_server import ForkServer

WATCHDOG = WatchdogConfig(max_restarts=3)
SUICIDE = "os.kill(os.getpid(), 9)"
FORK_SERVER = """
import os, time
from mullzero.services.launcher.processes.fork_server import serve_forks
serve_forks(lambda order, tell: exec(order["script"], globals(), {"tell": tell}))
"""


@pytest.fixture
def told():
    return []


@pytest.fixture
def child(tmp_path, told):
    with ForkServer([sys.executable, "-c", FORK_SERVER]) as fork_server:
        log = tmp_path / "actor-0.log"
        yield lambda script: Child(fork_server, {"script": script}, log, told.append)


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("tell('error', 'It broke.'); os._exit(1)", r"log\. It broke\.$"),
        ("os.write(2, b'last words'); os._exit(7)", "status 7. Its log ends:\nlast words"),
        ("os.kill(os.getpid(), 11)", "died of Segmentation fault"),
        (SUICIDE, "killed by signal 9"),
        ("os.kill(os.getppid(), 9)", "parent has died"),
    ],
)
@in_loop
async def test_a_child_that_keeps_crashing_ends_the_run_with_its_cause(child, told, script, cause):
    started = time.monotonic()
    with pytest.raises(MullZeroError, match=f"actor-0 keeps crashing.*{cause}"):
        await child(script).keep_running(WATCHDOG, lambda: 0)
    assert len(told) == 3
    assert time.monotonic() - started > 0.65  # it backs off for 0.1, 0.2 and 0.4 s


@pytest.mark.parametrize("kind", [UsageError, FatalError])
@in_loop
async def test_an_error_that_a_restart_cannot_repair_is_not_retried(child, told, kind):
    script = f"tell('error', 'No room.'); os._exit({kind.exit_code})"
    with pytest.raises(kind, match=r"^actor-0: No room\.$"):
        await child(script).keep_running(WATCHDOG, lambda: 0)
    assert not told


@in_loop
async def test_kills_from_outside_are_forgiven_while_the_run_gets_on(child, told):
    victim = child(SUICIDE)
    running = asyncio.create_task(victim.keep_running(WATCHDOG, itertools.count().__next__))
    await eventually(lambda: len(told) > 2 * WATCHDOG.max_restarts or running.done())
    victim.retire()
    await running


@in_loop
async def test_a_silent_child_is_killed_and_named(child, monkeypatch):
    monkeypatch.setattr("mullzero.services.launcher.processes.child._STARTUP_SECONDS", 0)
    frozen = child("os.kill(os.getpid(), 19)")
    running = frozen.keep_running(WatchdogConfig(max_restarts=0), lambda: 0)
    with pytest.raises(MullZeroError, match=r"silent for 0\.2 s, so the watchdog killed it"):
        await first_of(running, frozen.keep_guard(0.2, lambda: True))


@in_loop
async def test_a_child_that_is_stopped_while_it_starts_does_stop(child):
    late = child("time.sleep(600)")
    running = asyncio.create_task(late.keep_running(WATCHDOG, lambda: 0))
    await asyncio.sleep(0)
    late.retire()
    late.send(signal.SIGTERM)
    await running
    assert late.pid is None


@in_loop
async def test_a_long_life_is_no_excuse_if_the_run_stands_still(child, monkeypatch):
    monkeypatch.setattr("mullzero.runs.crashes._FORGIVEN_AFTER_SECONDS", 0)
    with pytest.raises(MullZeroError, match="keeps crashing"):
        await child("os._exit(1)").keep_running(WATCHDOG, lambda: 0)


@in_loop
async def test_what_a_child_prints_is_logged_and_never_taken_for_a_message(child, told, tmp_path):
    script = (
        "os.write(1, b'a WARNING b\\nmullzero: error: c'); tell('warning', 'd\\ne'); os._exit(2)"
    )
    with pytest.raises(UsageError, match=r"^actor-0: It exited with status 2\."):
        await child(script).keep_running(WATCHDOG, lambda: 0)
    assert told == ["actor-0: d\ne"]
    assert (tmp_path / "actor-0.log").read_text() == "a WARNING b\nmullzero: error: c"
