"""One run over TLS is inspected while all its services are up. Then each of them is killed."""

import asyncio
import json
import os
import re
import signal
import stat
import urllib.request
from collections import defaultdict
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc
from harness import mullzero, summary
from rpc.certificates import self_signed
from services.resilience.runs import NumberedRun, alive, serving, stored_frames

from mullzero.cli.arguments import SERVICES
from mullzero.rpc.channels import connect

STEPS, UPDATES = 3264, 400
CHUNK_STEPS = 16

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("chaos")
    tls = self_signed(scratch / "tls")
    overrides = [f"tls.{key}={path}" for key, path in tls]
    overrides += [f"budget.env_steps={STEPS}", "replay.lease_seconds=3"]
    overrides += ["learner.checkpoint_updates=10", "evaluator.weights_interval=20"]
    run = NumberedRun(scratch, *overrides, authority=Path(tls.authority))
    run.switch("slow")
    with run.start() as train:
        status = run.status_when(lambda s: s.updates and len(serving(s)) == len(SERVICES), train)
        seen = SimpleNamespace(run=run, stored_at_kills=[], processes=train.children())
        seen.command_lines = [" ".join(process.cmdline()) for process in seen.processes]
        seen.services = {w.role: asyncio.run(inspect(w, run.access)) for w in status.workers}
        seen.status = json.loads(mullzero("status", run.folder, "--json").stdout)
        seen.second_train = run.train()
        for role in SERVICES:
            seen.stored_at_kills.append(stored_frames(run.folder))
            kill_and_recover(run, role, train)
        seen.processes += train.children()
        run.switch("slow", on=False)
        seen.exit_code, seen.output = train.wait(), train.output
        seen.survivors = alive(seen.processes)
    return seen


def kill_and_recover(run, role, train):
    victim = serving(run.status_when(lambda status: role in serving(status), train))[role]
    os.kill(victim, signal.SIGKILL)
    back = run.status_when(lambda status: serving(status).get(role, victim) != victim, train)
    run.status_when(lambda status: status.env_steps > back.env_steps + 2 * CHUNK_STEPS, train)


async def inspect(worker, access):
    async def services(channel, metadata):
        question = reflection_pb2.ServerReflectionRequest(list_services="")
        stub = reflection_pb2_grpc.ServerReflectionStub(channel)
        try:
            # A write that races with the refusal would hide its code.
            questions = iter([question] if metadata else [])
            async for answer in stub.ServerReflectionInfo(questions, metadata=metadata):
                return {service.name for service in answer.list_services_response.service}
        except grpc.aio.AioRpcError as error:
            return error.code()

    async with connect(worker.address, access) as peer:
        check = health_pb2_grpc.HealthStub(peer.channel).Check(health_pb2.HealthCheckRequest())
        return SimpleNamespace(
            health=(await check).status,
            listed=await services(peer.channel, peer.metadata),
            listed_to_strangers=await services(peer.channel, ()),
            metrics=scrape(worker.metrics_address),
            addresses=(worker.address, worker.metrics_address),
        )


def scrape(address):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    return direct.open(f"http://{address}/metrics").read().decode()


def test_the_run_ends_with_exact_counts(story):
    assert story.exit_code == 0
    ending = summary(story.run.folder)
    assert (ending["status"], ending["env_steps"], ending["updates"]) == (
        "completed",
        STEPS,
        UPDATES,
    )
    assert not story.survivors


def test_each_service_was_restarted_once(story):
    assert re.findall(r"Restarting ([a-z_]+)", story.output) == list(SERVICES)


def test_no_step_is_lost_or_doubled(story):
    frames = stored_frames(story.run.folder)
    assert len(frames) == len(set(frames)) == STEPS
    assert all(frames[: len(before)] == before for before in story.stored_at_kills)
    played = defaultdict(list)  # The first actor's first numbers go on looking for shared state.
    for actor, number in frames:
        played[actor].append(number)
    assert len(played) == 2
    # An actor plays on only when replay has either acknowledged or refused its last chunk.
    gaps = [b - a - 1 for numbers in played.values() for a, b in pairwise(numbers) if b != a + 1]
    refused = (story.run.folder / "logs/actor-0.log").read_text().count("The lease ended")
    assert len(gaps) <= refused
    assert 0 <= sum(gaps) <= refused * CHUNK_STEPS


def test_the_others_say_what_they_wait_for(story):
    log = (story.run.folder / "logs/reanalyzer-0.log").read_text()
    after_start = log.partition("Serving on")[2]
    for awaited in ("param_server", "replay", "learner"):
        assert re.search(f"Waiting for .*{awaited}", after_start)


@pytest.mark.parametrize("role", SERVICES)
def test_every_service_has_health_reflection_and_metrics(story, role):
    service = story.services[role]
    assert service.health == health_pb2.HealthCheckResponse.SERVING
    assert "grpc.health.v1.Health" in service.listed
    assert service.listed_to_strangers == grpc.StatusCode.UNAUTHENTICATED
    assert re.search(f'^mullzero_\\w+{{role="{role}"}} ', service.metrics, re.MULTILINE)
    assert all(address.startswith("127.0.0.1:") for address in service.addresses)


def test_status_lists_the_workers_and_later_the_stored_counts(story):
    listed = {worker["role"]: worker["pid"] for worker in story.status["workers"]}
    assert listed.keys() == set(SERVICES)
    assert set(listed.values()) < {process.pid for process in story.processes}
    assert 0 < story.status["env_steps"] < STEPS
    afterwards = mullzero("status", story.run.folder).stdout
    assert afterwards.startswith(f"completed  steps {STEPS:,}/{STEPS:,}  updates {UPDATES}/")


def test_a_second_train_on_the_live_folder_is_refused(story):
    assert story.second_train.returncode == 2
    assert "is in use by a live run" in story.second_train.stderr


def test_the_token_is_in_its_own_file_alone(story):
    path = story.run.folder / "token"
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    texts = [story.output, json.dumps(story.status), *story.command_lines]
    texts += [service.metrics for service in story.services.values()]
    files = (file for file in story.run.folder.rglob("*") if file.is_file() and file != path)
    texts += [file.read_text("latin-1") for file in files]
    assert not [text for text in texts if path.read_text() in text]
