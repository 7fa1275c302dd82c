"""A worker's life: waiting, reconnecting, stalling, failing and leaving."""

import asyncio
import logging
import threading
import time

import pytest
from rpc.rig import eventually, in_loop, param_server

from mullzero.errors import FatalError, MullZeroError, UsageError
from mullzero.rpc import worker as worker_module
from mullzero.rpc.addresses import split_address
from mullzero.rpc.worker import Service
from mullzero.services.replay.service import ReplayService
from mullzero.v1.replay_pb2 import LeaseRequest
from mullzero.v1.replay_pb2_grpc import ReplayServiceStub


def actor_that(work, closed=None):
    class Actor(Service):
        role = "actor"

        async def run(self):
            await work(self.worker)
            await asyncio.Future()

        async def close(self):
            if closed:
                closed.set()

    return Actor


def leasing(tokens):
    """Note the token of a lease from each replay that comes along."""

    async def lease(replay):
        stub, request = ReplayServiceStub(replay.channel), LeaseRequest(actor_id="a")
        tokens.append((await stub.Lease(request, metadata=replay.metadata)).token)
        await asyncio.Future()

    return lambda worker: worker.membership.with_peers(lease, "replay")


def waits_for_replay(status):
    return any(worker.waiting_for == "replay" for worker in status.workers)


@in_loop
async def test_a_worker_says_what_it_waits_for_and_follows_a_service_that_moves(tmp_path):
    tokens = []
    async with param_server(tmp_path) as server, server.worker(actor_that(leasing(tokens))):
        status = await server.status_when(waits_for_replay)
        assert status.verdict == "Waiting for replay, reanalyzer, learner, evaluator to start."
        for count in (1, 2):
            async with server.worker(ReplayService):
                await eventually(lambda count=count: len(set(tokens)) == count)
                await server.status_when(lambda status: not waits_for_replay(status))


@in_loop
async def test_a_worker_outlasts_the_parameter_server_and_can_be_stopped_without_it(
    tmp_path, caplog
):
    caplog.set_level(logging.INFO, "mullzero")
    closed = threading.Event()
    first = param_server(tmp_path)
    server = await first.__aenter__()
    async with server.worker(actor_that(leasing([]), closed)):
        before = await server.address_of("actor")
        await first.__aexit__(None, None, None)
        await eventually(lambda: f"Waiting for param_server at {server.address}" in caplog.text)
        async with param_server(tmp_path, listen=server.address):
            assert await server.address_of("actor") == before
    assert closed.is_set()


@pytest.mark.parametrize(
    ("folder", "overrides", "reason"),
    [("new", (), "another run"), ("run", ("budget.env_steps=700",), "config has changed")],
)
@in_loop
async def test_a_worker_leaves_a_server_that_comes_back_different(
    tmp_path, monkeypatch, folder, overrides, reason
):
    monkeypatch.setenv("MULLZERO_TOKEN", "the same for both")
    first = param_server(tmp_path / "run")
    server = await first.__aenter__()
    async with server.worker(actor_that(leasing([]))) as worker:
        await server.address_of("actor")
        await first.__aexit__(None, None, None)
        async with param_server(tmp_path / folder, *overrides, listen=server.address):
            with pytest.raises(MullZeroError, match=reason):
                await worker


@in_loop
async def test_a_config_from_a_later_release_is_refused(tmp_path, monkeypatch):
    class EarlierConfig(worker_module.EnvSpec):
        pass

    monkeypatch.setattr(worker_module, "Config", EarlierConfig)
    async with param_server(tmp_path) as server, server.worker(ReplayService) as worker:
        with pytest.raises(UsageError, match="Install the release that the parameter server has"):
            await worker


@in_loop
async def test_the_watchdog_names_where_an_environment_hangs(tmp_path):
    release = threading.Event()

    def step_of_the_simulator():
        release.wait()

    hanging = actor_that(lambda worker: worker.compute(step_of_the_simulator))
    async with (
        param_server(tmp_path, "watchdog.stall_seconds=1") as server,
        server.worker(hanging) as worker,
    ):
        try:
            with pytest.raises(MullZeroError, match="actor of CartPole-v1 has stalled") as raised:
                await worker
        finally:
            release.set()
    assert "in step_of_the_simulator" in str(raised.value)


@in_loop
async def test_the_watchdog_does_not_count_time_in_which_the_process_was_suspended(tmp_path):
    release, finished = threading.Event(), []

    async def work(worker):
        computing = asyncio.create_task(worker.compute(release.wait))
        await asyncio.sleep(0)
        time.sleep(2.5)  # noqa: ASYNC251 - as under SIGSTOP, the clock runs and the loop does not
        await asyncio.sleep(0.01)
        release.set()
        finished.append(await computing)

    async with (
        param_server(tmp_path, "watchdog.stall_seconds=2") as server,
        server.worker(actor_that(work)) as worker,
    ):
        await eventually(lambda: finished or worker.done())
    assert finished == [True]


@in_loop
async def test_a_fatal_error_ends_the_run_and_a_latecomer_leaves(tmp_path):
    async def fail(_):
        raise FatalError("The disk is full.")

    closed = threading.Event()
    async with param_server(tmp_path) as server:
        async with server.worker(actor_that(fail, closed)) as worker:
            with pytest.raises(FatalError):
                await worker
        status = await server.status_when(lambda status: status.outcome)
        assert (status.outcome, status.cause) == ("failed", "actor: The disk is full.")
        async with server.worker(actor_that(fail)) as latecomer:
            await latecomer
    assert not closed.is_set()


@in_loop
async def test_a_service_on_every_interface_is_reached_where_the_parameter_server_is(tmp_path):
    tokens = []
    async with (
        param_server(tmp_path) as server,
        server.worker(ReplayService, listen="0.0.0.0:0"),
        server.worker(actor_that(leasing(tokens))),
    ):
        # 127.0.0.1, where its calls come from, would be wrong for a worker on another machine.
        assert split_address(await server.address_of("replay"))[0] == "0.0.0.0"
        await eventually(lambda: tokens)
