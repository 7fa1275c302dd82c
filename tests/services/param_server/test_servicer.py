"""The parameter server over gRPC: weights, and messages that break their contract."""

import asyncio
import math

import grpc
from rpc.rig import eventually, in_loop, param_server, refusal, weights

from mullzero.base.waiting import first_of
from mullzero.data.versions import version_of
from mullzero.data.weights import Published, pack_weights
from mullzero.rpc.weights import MAX_WEIGHTS_BYTES, PART_BYTES, Subscription, publish, split
from mullzero.v1 import param_server_pb2 as pb
from mullzero.v1.param_server_pb2_grpc import ParamServerServiceStub


async def newest(peer, slot):
    subscription = Subscription(slot)
    await first_of(subscription.follow(peer), subscription.wait_for(lambda _: True))
    return subscription.newest


async def begin(peer):
    stub = ParamServerServiceStub(peer.channel)
    await stub.BeginEpoch(pb.BeginEpochRequest(), metadata=peer.metadata)
    return stub


@in_loop
async def test_large_weights_arrive_whole_and_a_broken_upload_changes_nothing(tmp_path):
    first, second = (weights(1, update, size=1_500_000, fill=update) for update in (1, 2))
    async with param_server(tmp_path) as server, server.connect() as peer:
        stub = await begin(peer)
        early = asyncio.create_task(newest(peer, pb.SLOT_SELF_PLAY))
        await publish(peer, pb.SLOT_SELF_PLAY, first)
        assert await early == first
        upload = stub.PublishWeights(metadata=peer.metadata)
        await upload.write(
            pb.PublishWeightsRequest(slot=pb.SLOT_SELF_PLAY, part=next(split(second)))
        )
        upload.cancel()
        assert await newest(peer, pb.SLOT_SELF_PLAY) == first


def bad_uploads():
    def upload(published, slot=pb.SLOT_LATEST, score=0.0):
        return [pb.PublishWeightsRequest(slot=slot, part=p, score=score) for p in split(published)]

    def parts(*sizes_and_data):
        return [
            pb.PublishWeightsRequest(slot=pb.SLOT_LATEST, part=pb.WeightsPart(size=size, data=data))
            for size, data in sizes_and_data
        ]

    return {
        "not finite": upload(weights(1, 2, fill=math.nan)),
        "arrays of the run's network": upload(weights(1, 2, size=5)),
        "do not have the arrays": upload(Published(version_of(1, 2), pack_weights({}))),
        "no safetensors": upload(Published(version_of(1, 2), b"junk")),
        "in epoch 2": upload(weights(2, 2)),
        "update 101": upload(weights(1, 101)),
        "no slot 9": upload(weights(1, 2), slot=9),
        "score": upload(weights(1, 2), pb.SLOT_BEST, math.inf),
        "at most": parts((MAX_WEIGHTS_BYTES + 1, b"x")),
        "does not fit": parts((2, b"x"), (3, b"x")),
        "should continue": parts((2 * PART_BYTES, bytes(PART_BYTES + 1))),
        "before the weights were whole": parts((2, b"x")),
    }


def bad_calls(stub, channel):
    """The reason that each is refused for, its method and its request."""
    for reason, requests in bad_uploads().items():
        yield reason, stub.PublishWeights, iter(requests)
    for reason, worker in {
        "role": pb.Worker(role="king"),
        "printables": pb.Worker(role="actor", host="\x1b[2J"),
        "no address": pb.Worker(role="replay", address="nowhere"),
        "not finite": pb.Worker(role="learner", metrics={"updates": math.nan}),
        "beyond the run's 600": pb.Worker(role="replay", standing={"env_steps": 601}),
        "beyond the run's 100": pb.Worker(role="learner", standing={"updates": 101}),
        "reward scale": pb.Worker(role="replay", standing={"reward_scale": math.inf}),
    }.items():
        yield reason, stub.Attend, iter([pb.AttendRequest(worker=worker)])
    for reason, version, returns in [
        ("finite return", version_of(1, 1), []),
        ("finite return", version_of(1, 1), [1.0, math.nan]),
        ("No learner", -1, [1.0]),
    ]:
        request = pb.ReportEvaluationRequest(version=version, returns=returns, target_reached=True)
        yield reason, stub.ReportEvaluation, request
    yield "no slot 0", stub.WatchWeights, pb.WatchWeightsRequest()
    raw = channel.unary_unary("/mullzero.v1.ParamServerService/ReportFailure")
    yield "no request for ReportFailure", raw, b"\xff\xff"


@in_loop
async def test_a_bad_message_is_refused_and_changes_nothing(tmp_path):
    async with param_server(tmp_path) as server, server.connect() as peer:
        stub = await begin(peer)
        await publish(peer, pb.SLOT_LATEST, good := weights(1, 1))
        before, stored = (
            await server.status_when(bool),
            server.folder.weights("latest").read_bytes(),
        )
        for reason, method, request in bad_calls(stub, peer.channel):
            error = await refusal(method(request, metadata=peer.metadata))
            assert (error.code(), reason in error.details()) == (
                grpc.StatusCode.INVALID_ARGUMENT,
                True,
            ), error
        assert await server.status_when(bool) == before
        assert await newest(peer, pb.SLOT_LATEST) == good
        assert server.folder.weights("latest").read_bytes() == stored


@in_loop
async def test_a_silent_worker_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr("mullzero.services.param_server.verdict.SILENT_SECONDS", 0.2)
    async with param_server(tmp_path) as server, server.connect() as peer:
        call = ParamServerServiceStub(peer.channel).Attend(metadata=peer.metadata)
        await call.write(pb.AttendRequest(worker=pb.Worker(role="actor", host="far", pid=7)))
        status = await server.status_when(lambda status: "silent" in status.verdict)
        assert status.verdict.startswith("The actor on far (pid 7) has been silent")


@in_loop
async def test_a_run_that_stands_still_is_told_so_with_what_it_lacks(tmp_path, caplog):
    async with param_server(tmp_path, "watchdog.stall_seconds=1"):
        await eventually(lambda: caplog.messages)
    (warning,) = caplog.messages
    assert warning.startswith("No step or update has been made for 1 s. Waiting for replay, ")


@in_loop
async def test_the_run_goes_by_standings_and_never_by_metrics(tmp_path):
    async with param_server(tmp_path) as server, server.connect() as peer:
        worker = pb.Worker(role="replay", metrics={"env_steps": 600}, standing={"env_steps": 9})
        call = peer.stub(ParamServerServiceStub).Attend()
        await call.write(pb.AttendRequest(worker=worker))
        status = await server.status_when(lambda status: status.env_steps)
        assert (status.env_steps, status.phase) == (9, pb.PHASE_WARMUP)
