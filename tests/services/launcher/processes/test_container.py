"""A container that keeps crashing stops the run, though its engine would go on restarting it."""

import asyncio
import tempfile
from contextlib import nullcontext, suppress

import pytest
from harness import summary
from rpc.rig import in_loop, param_server

from mullzero.errors import EnvError, FatalError, UsageError
from mullzero.rpc.worker import ServeOptions
from mullzero.services.launcher.processes.container import ServerCrashes, reporting


async def live(server, role, error=None):
    """One process. A cancellation stands for a kill: neither leaves it a word."""
    options = ServeOptions(join=server.address, token_file=server.folder.token)
    with suppress(type(error)) if error else nullcontext():
        async with reporting(role, options):
            if error:
                raise error


@pytest.mark.parametrize(
    ("role", "error", "cause"),
    [
        ("actor", EnvError("It is on fire."), "keeps crashing. It is on fire."),
        ("actor", SystemExit(0), r"keeps crashing. It called sys.exit\(0\)"),
        ("learner", asyncio.CancelledError(), "keeps crashing.* memory limit"),
    ],
)
@in_loop
async def test_after_max_restarts_the_run_fails_with_the_cause(tmp_path, role, error, cause):
    async with param_server(tmp_path, "watchdog.max_restarts=2") as server:
        for _ in range(4):
            await live(server, role)  # Stops in order are no crashes.
        for _ in range(3):
            await live(server, role, error)
        assert not server.folder.summary.exists()
        with pytest.raises(FatalError, match=f"The {role} on .* {cause}"):
            await live(server, role)
        assert summary(tmp_path)["status"] == "failed"
        assert "keeps crashing" in summary(tmp_path)["cause"]


@in_loop
async def test_a_worker_that_gives_up_is_not_waited_for(tmp_path):
    async with param_server(tmp_path) as server:
        await live(server, "learner", UsageError("There is no GPU."))
        assert summary(tmp_path)["cause"].endswith("has given up. There is no GPU.")


def test_the_parameter_server_counts_its_own_crashes(tmp_path, monkeypatch):
    def crash():
        is_restart = (crashes := ServerCrashes(tmp_path)).begin(max_restarts=2)
        with pytest.raises(EnvError), crashes.noting_errors():
            raise EnvError("It cannot be built.")
        return is_restart

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert [crash() for _ in range(3)] == [False, True, True]
    with pytest.raises(FatalError, match=r"keeps crashing\. It cannot be built"):
        crash()
    assert not crash()
