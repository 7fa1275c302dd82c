"""What a service says and saves when it, or the parameter server, cannot be heard for a while."""

import asyncio
import ctypes

import pytest
from rpc.rig import eventually, in_loop, param_server

from mullzero.envs import Environment
from mullzero.services.actor.service import ActorService
from mullzero.services.learner import service as learner_service
from mullzero.services.learner.service import LearnerService
from mullzero.services.replay.service import ReplayService


@pytest.mark.usefixtures("no_trials")
@in_loop
async def test_an_environment_that_blocks_all_threads_beyond_a_lease_is_named(
    tmp_path, monkeypatch, caplog
):
    step, sleeps = Environment.step, [1_200_000]

    def blocking_step(environment, action):
        if sleeps:
            ctypes.PyDLL(None).usleep(sleeps.pop())  # keeps the interpreter's lock
        return step(environment, action)

    monkeypatch.setattr(Environment, "step", blocking_step)
    async with (  # With more environments, the look for shared state would take the first step.
        param_server(tmp_path, "replay.lease_seconds=1", "actor.environments=1") as server,
        server.worker(ReplayService),
        server.worker(LearnerService),
        server.worker(ActorService),
    ):
        await server.status_when(lambda status: status.env_steps)
    assert "set env.subprocesses=true, or raise replay.lease_seconds" in caplog.text


@in_loop
async def test_a_learner_stops_cleanly_though_its_last_weights_get_no_answer(
    tmp_path, monkeypatch, caplog
):
    unanswered = []

    async def publish(*arguments):
        unanswered.append(arguments)
        await asyncio.Future()

    monkeypatch.setattr(learner_service, "publish", publish)
    async with param_server(tmp_path) as server, server.worker(LearnerService):
        await eventually(lambda: unanswered)
    assert len(unanswered) == 2
    assert "is lost" not in caplog.text
