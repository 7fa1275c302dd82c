"""What one client does, or what happens to the weights, harms no other."""

import asyncio
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from queue import SimpleQueue

import grpc
import numpy as np
import pytest
from brittle import brittle
from harness import wait_for
from rpc.rig import eventually, in_loop, param_server
from services.agent.serving import Served, at_once, options_of, served

import mullzero
from mullzero.agent.searcher import Searcher
from mullzero.base.waiting import first_of
from mullzero.data.versions import version_of
from mullzero.data.weights import Published, pack_weights
from mullzero.envs.states.codec import pack
from mullzero.envs.states.snapshot import Snapshot
from mullzero.rpc.access import ensure_token
from mullzero.rpc.weights import publish
from mullzero.runs.folder import RunFolder
from mullzero.runs.stored_agent import StoredAgent
from mullzero.services.agent.service import serve_agent
from mullzero.telemetry import Meter
from mullzero.v1 import agent_pb2 as pb
from mullzero.v1.param_server_pb2 import SLOT_BEST

pytestmark = pytest.mark.usefixtures("empty_folder")

SIGHT = [0.0, 0.1, 0.02, 0.0]


def open_stream(stub, token):
    """Once it has been admitted. It lasts until it is cancelled."""
    requests = SimpleQueue()
    requests.put(pb.PlayRequest())
    call = stub.Play(iter(requests.get, None), **token)
    call.add_done_callback(lambda _: requests.put(None))
    assert "no observation" in next(call).error.message
    return call


def test_a_bad_request_is_explained_and_leaves_the_episode_as_it_was(untrained):
    path = untrained("toys:Counter", "env.frame_stack=3")
    with served(path, "--max-simulations=100", "--max-seconds=1") as server:
        local, remote = mullzero.load_agent(path), server.client()
        for step, (arguments, options, kind, complaint) in enumerate(
            [
                (([1, 2, 3],), {}, ValueError, r"shape \(3,\), but its space has \(2,\)"),
                (([1, np.nan],), {}, ValueError, "NaN"),
                (([1, 2], [0, 0, 0]), {}, ValueError, "no action"),
                ((np.ones((2, 2)),), {}, ValueError, r"reset\(\)"),
                ((np.ones((600, 2)),), {}, mullzero.UsageError, "512 at most"),
                ((np.ones((2**31, 0)),), {}, ValueError, "holds nothing"),
                (([1, 2],), {"seconds": 1e9}, mullzero.UsageError, "--max-seconds 1"),
            ]
        ):
            assert remote.explain([step, 1]).value == local.explain([step, 1]).value
            with pytest.raises(kind, match=complaint):
                (remote.explain if "nothing" in complaint else remote.act)(*arguments, **options)
        with pytest.raises(mullzero.UsageError, match="--max-simulations 100"):
            server.client(simulations=10**9).act([1, 2])

        tensor = {"dtype": "uint8", "shape": [2], "data": "AQI="}
        answer = server.act(tensor=tensor, action_mask=[False, True, False], reset=True)
        assert answer.action.number_value == 11
        for request, complaint in [
            ({"observation": [1, 2]}, "Call Play"),
            ({"observation": "text", "reset": True}, "INVALID_ARGUMENT"),
            ({"tensor": tensor | {"dtype": "O"}, "reset": True}, "dtype is 'O'"),
            ({"packed": "gASVAAAA", "reset": True}, "names no type"),
            ({"observation": [0] * 200_000, "reset": True}, "RESOURCE_EXHAUSTED"),
        ]:
            with pytest.raises(grpc.RpcError, match=complaint):
                server.act(**request)
        labels = {"role": "agent", "method": "Act", "code": "INVALID_ARGUMENT"}
        count = server.meter.registry.get_sample_value
        wait_for(lambda: count("mullzero_rpc_calls_total", labels) == 4, 10)
        assert remote.explain([9, 9]).value == local.explain([9, 9]).value


def test_a_flood_is_turned_away_and_what_vanishes_is_freed(cartpole):
    with served(cartpole, "--max-episodes=16") as server, ExitStack() as flood:
        (steady := server.client()).act(SIGHT)
        for connection in range(8):
            stub, token = flood.enter_context(server.stub())
            for _ in range(2 if connection < 7 else 1):
                flood.callback(open_stream(stub, token).cancel)
            with pytest.raises(grpc.RpcError, match=r"(?s)RESOURCE_EXHAUSTED.*Too many episodes"):
                open_stream(stub, token)
            if not connection:
                assert server.act(observation=SIGHT).action.number_value == steady.act(SIGHT)
        assert server.metric("agent_episodes") == 16
        with pytest.raises(mullzero.MullZeroError, match="try again later"):
            server.client().act(SIGHT)
        assert steady.act(SIGHT) in (0, 1)
        flood.close()
        wait_for(lambda: server.metric("agent_episodes") == 1)


def test_each_call_of_a_burst_is_answered_or_told_why_not(cartpole):
    with served(cartpole) as server, server.stub() as (stub, token):
        step = pb.ActRequest(packed=pack((SIGHT, None)))
        calls = [stub.Act.future(step, **token) for _ in range(500)]
        codes = {call.code().name for call in calls}
    assert {"OK"} <= codes <= {"OK", "RESOURCE_EXHAUSTED"}


def test_an_idle_episode_ends_and_a_history_is_never_lost_in_silence(untrained, cartpole):
    for path, has_history in [(untrained("cartpole", "env.history=2"), True), (cartpole, False)]:
        with served(path, "--idle-seconds=1") as server:
            first = (agent := server.client()).act(SIGHT)
            wait_for(lambda: server.metric("agent_episodes") == 0)
            for _ in range(2 * has_history):
                with pytest.raises(mullzero.MullZeroError, match="history of this episode is lost"):
                    agent.act(SIGHT)
            if has_history:
                agent.reset()
            assert agent.act(SIGHT) == first


def test_long_searches_hold_up_neither_the_usual_ones_nor_a_deadline(cartpole, monkeypatch):
    begun, release, decide = threading.Semaphore(0), threading.Event(), Searcher.decide

    def held_if_long(self, positions, simulations, seconds):
        if simulations > 100:
            begun.release()
            release.wait()
        decide(self, positions, simulations, seconds)

    monkeypatch.setattr(Searcher, "decide", held_if_long)
    with served(cartpole, "--simulations=4") as server, ThreadPoolExecutor(4) as threads:
        try:
            counts = [1101, 1102, 1103, 101]
            ask = (threads.submit(server.client(simulations=n).explain, SIGHT) for n in counts)
            long = [next(ask), next(ask)]
            with server.stub() as (stub, token):
                step = pb.ActRequest(packed=pack((SIGHT, None)), simulations=2000)
                abandoned = stub.Act.future(step, **token)
                assert all(begun.acquire(timeout=60) for _ in range(3))
                abandoned.cancel()
            long.append(next(ask))
            assert server.client(simulations=7).explain(SIGHT).visits.sum() == 7
            long.append(next(ask))
            assert begun.acquire(timeout=60)
            assert server.client().explain(SIGHT).visits.sum() == 4
            assert server.client().explain(SIGHT, seconds=0.1).visits.sum() == 4
        finally:
            release.set()
        assert [each.result().visits.sum() for each in long] == counts
        assert server.client().explain(SIGHT, seconds=1).visits.sum() >= 16


def test_those_who_wait_share_a_search_and_one_that_fails_it_fails_alone(cartpole, monkeypatch):
    sizes, release, decide = [], threading.Event(), Searcher.decide

    def held(self, positions, *options):
        sizes.append(len(positions))
        release.wait()
        if any(each.frames[0, 0] == 5 for each in positions):
            raise RuntimeError("out of memory")
        decide(self, positions, *options)

    sights = [[place, 0, 0, 0] for place in range(9)]
    local = mullzero.load_agent(cartpole, simulations=4)
    values = [local.explain(sight).value for sight in sights]
    with served(cartpole, "--simulations=4") as server, ThreadPoolExecutor(9) as threads:
        monkeypatch.setattr(Searcher, "decide", held)
        try:
            asked = [threads.submit(server.client().explain, sights[0])]
            wait_for(lambda: sizes)
            asked += [threads.submit(server.client().explain, sight) for sight in sights[1:]]
            wait_for(lambda: server.metric("agent_episodes") == 9)
            server.client()  # A call's time, for the last of them to be read.
        finally:
            release.set()
        with pytest.raises(mullzero.MullZeroError, match="out of memory"):
            asked.pop(5).result()
        assert [each.result().value for each in asked] == pytest.approx(values[:5] + values[6:])
    assert max(sizes) > 1


def test_a_client_whose_search_failed_is_kept_out_of_the_others_way(cartpole, monkeypatch):
    hung, release, decide = threading.Event(), threading.Event(), Searcher.decide

    def brittle_search(self, positions, *options):
        if positions[0].frames[0, 0] == 5:
            raise RuntimeError("a bad state")
        if positions[0].frames[0, 0] == 6:
            hung.set()
            release.wait(60)
        decide(self, positions, *options)

    monkeypatch.setattr(Searcher, "decide", brittle_search)
    with served(cartpole) as server, ThreadPoolExecutor(1) as thread:
        with pytest.raises(mullzero.MullZeroError, match="a bad state"):
            (careless := server.client()).act([5, 0, 0, 0])
        hanging = thread.submit(careless.act, [6, 0, 0, 0])
        assert hung.wait(60)
        assert server.client().act(SIGHT) in (0, 1)
        assert not hanging.done()
        release.set()
        assert hanging.result() in (0, 1)


def variant(stored, number):
    weights = {
        name: np.array(array * (1 + number / 50), array.dtype)
        for name, array in stored.weights.items()
    }
    return replace(stored, weights=weights, version=version_of(1, number))


def test_a_folders_new_weights_drop_no_call_and_mix_with_no_others(
    cartpole, untrained, monkeypatch, caplog
):
    monkeypatch.setattr("mullzero.services.agent.weights.LOOK_SECONDS", 0.01)
    best = RunFolder(Path(shutil.copytree(cartpole, "run"))).weights("best")
    versions, values = [variant(StoredAgent.load(untrained("cartpole")), n) for n in range(4)], {}
    for stored in reversed(versions):
        stored.save(best)
        values[stored.version] = mullzero.load_agent("run").explain(SIGHT).value
    assert len(set(values.values())) == 4
    seen = set()

    def ask(agent):
        while agent.version != versions[-1].version:
            value = agent.explain(SIGHT).value
            assert value == pytest.approx(values[agent.version], rel=1e-5)
            seen.add(agent.version)

    with served("run") as server, ThreadPoolExecutor(3) as threads:
        clients = [threads.submit(ask, server.client()) for _ in range(3)]
        best.write_bytes(b"damaged")
        StoredAgent.load(untrained("pendulum")).save(best)
        wait_for(lambda: "another agent" in caplog.text)
        for stored in versions[1:]:
            stored.save(best)
            wait_for(lambda: stored.version in seen or all(each.done() for each in clients))  # noqa: B023
        assert [each.result() for each in clients] == [None] * 3
    assert seen == values.keys()


@in_loop
async def test_it_follows_a_parameter_server_and_outlasts_it(untrained, tmp_path):
    stored = StoredAgent.load(untrained("cartpole"))
    meter, address = Meter("agent"), asyncio.Future()

    async def use():
        async with param_server(tmp_path / "run") as run:
            words = "--join", run.address, "--token-file", run.folder.token
            options = options_of(*words, "--client-token-file=token")
            serving.set_result(options)
            await run.begin_epoch()
            for number in (1, 2):
                new = variant(stored, number)
                async with run.connect() as peer:
                    await publish(
                        peer, SLOT_BEST, Published(new.version, pack_weights(new.weights))
                    )
                server = Served(await address, meter)
                await eventually(lambda: server.metric("weights_updates") == number)  # noqa: B023
        remote = await asyncio.to_thread(server.client)
        why = await asyncio.to_thread(remote.explain, SIGHT)
        assert why.value == mullzero.load_agent(run.folder.path).explain(SIGHT).value
        assert remote.version == new.version
        assert ensure_token(Path("token")) != run.access.token

    async def serve():
        await serve_agent(*await serving, meter, address.set_result)

    serving = asyncio.Future()
    await first_of(use(), serve())


def test_a_state_that_kills_or_hangs_the_environment_fails_alone(untrained, monkeypatch):
    monkeypatch.setattr("mullzero.envs.subprocesses._CLOSE_SECONDS", 0.1)
    path = untrained("brittle:brittle", "search.model=rules", "env.frame_stack=2")

    def play(agent):
        (observation, _), visits = (env := brittle()).reset(), []
        for _ in range(3):
            why = agent.explain(observation, env=env)
            observation, reward, *_ = env.step(why.action)
            visits.append(why.visits.tolist())
        return visits, reward

    def send(layers):
        step = pb.ActRequest(packed=pack((0, None)), reset=True)
        step.states.add(snapshot=Snapshot(layers).encode())
        with server.stub() as (stub, token), pytest.raises(grpc.RpcError) as refusal:
            stub.Act(step, **token)
        return refusal.value.details()

    expected = play(mullzero.load_agent(path, simulations=5))
    with served(path, "--simulations=5", "--max-seconds=1") as server:
        assert "may hold only" in send({"": b"", "TimeLimit": {"_max_episode_steps": 1}})
        jobs = [lambda: send({"": b"abort"}), lambda: play(server.client())]
        died, played = at_once(lambda job: job(), jobs)
        assert "died: Aborted" in died
        assert played == expected
        assert "hung for 1 s" in send({"": b"hang"})
        assert play(server.client()) == expected
