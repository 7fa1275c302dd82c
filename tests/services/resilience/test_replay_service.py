"""Replay as the test's own actor sees it, which knows exactly what was acknowledged."""

import asyncio
import itertools
import random
from contextlib import suppress

import grpc
from harness import background
from rpc.rig import (
    CARTPOLE,
    append_request,
    eventually,
    in_loop,
    param_server,
    refusal,
    small_config,
)
from services.resilience.runs import stored_frames

from mullzero.data.layout import Layout
from mullzero.data.records import Assignment, Refresh, Searches, Values
from mullzero.rpc.channels import connect
from mullzero.rpc.codec import decode, encode
from mullzero.services.replay.service import ReplayService
from mullzero.v1 import replay_pb2 as pb
from mullzero.v1.replay_pb2_grpc import ReplayServiceStub

CHUNK_STEPS = 4


class Sender:
    """Appends as fast as it can, and repeats the chunk whose answer it missed."""

    def __init__(self):
        self.acknowledged, self._sequence, self._unanswered = [], itertools.count(1), None

    async def send(self, peer):
        stub = ReplayServiceStub(peer.channel)
        if not self._unanswered:
            request = pb.LeaseRequest(actor_id="a", wanted=CHUNK_STEPS)
            token = (await stub.Lease(request, metadata=peer.metadata)).token
            self._unanswered = append_request("a", token, next(self._sequence), CHUNK_STEPS)
        try:
            await stub.Append(self._unanswered, metadata=peer.metadata)
            self.acknowledged.append(self._unanswered)
        except grpc.aio.AioRpcError as error:
            if error.code() != grpc.StatusCode.ABORTED:
                raise
        self._unanswered = None

    async def send_until_it_breaks(self, peer):
        with suppress(grpc.aio.AioRpcError):
            while True:
                await self.send(peer)

    def frames(self):
        rows = itertools.product(self.acknowledged, range(CHUNK_STEPS))
        return [(request.sequence, row, 0, 0) for request, row in rows]


@in_loop
async def test_every_acknowledged_step_survives_kill_9_exactly_once(tmp_path):
    sender, rng, address = Sender(), random.Random(0), ""
    async with param_server(tmp_path, "pace.scheme=free", "budget.env_steps=1e5") as server:
        serve = ("serve", "replay", "--join", server.address, "--run-dir", tmp_path)
        for last in (False, False, False, True):
            with background(*serve, "--token-file", server.folder.token) as replay:
                address = await server.address_of("replay", other_than=address)
                async with connect(address, server.access) as peer:
                    if last:
                        await sender.send(peer)
                        # As after a timeout: a call that took effect is made again.
                        again = sender.acknowledged[-1]
                        await ReplayServiceStub(peer.channel).Append(again, metadata=peer.metadata)
                        break
                    sending = asyncio.create_task(sender.send_until_it_breaks(peer))
                    enough = len(sender.acknowledged) + rng.randint(10, 50)
                    await eventually(lambda enough=enough: len(sender.acknowledged) > enough)
                    replay.process.kill()
                    await sending
    assert stored_frames(tmp_path) == sender.frames()


def bad_appends(token):
    def spoilt(change, count=CHUNK_STEPS):
        request = append_request("a", token, 2, count)
        change(request.chunk)
        return request

    nan = b"\x00\x00\xc0\x7f"
    return {
        "Chunk.steps.reward": spoilt(lambda c: setattr(c.steps.reward, "data", nan * CHUNK_STEPS)),
        "frame holds a number": spoilt(lambda c: c.steps.next_frame.data.__setitem__(0, nan * 16)),
        "holds 0 bytes, not 16": spoilt(lambda c: c.opening_frames.data.__setitem__(0, b"")),
        "opens an episode": spoilt(lambda c: setattr(c.opened, "data", bytes(8))),
        "no legal action": spoilt(lambda c: setattr(c.steps.legal, "data", bytes(2 * CHUNK_STEPS))),
        "its lease 4": append_request("a", token, 2, CHUNK_STEPS + 1),
        "sequence number": append_request("a", token, 0, CHUNK_STEPS),
        "actor's id": append_request("a" * 65, token, 2, CHUNK_STEPS),
    }


def bad_calls(stub, token):
    for reason, request in bad_appends(token).items():
        yield reason, stub.Append, request
    yield "actor's id", stub.Lease, pb.LeaseRequest(wanted=1)
    yield "a claim or a refresh", stub.Sample, iter([pb.SampleRequest()])
    yield "epoch must be", stub.Train, iter([pb.TrainRequest(epoch=2**32 - 1)])
    yield "only 100 updates", stub.Train, iter([pb.TrainRequest(epoch=2, updates=101)])
    yield "Priorities.step_id", stub.Train, iter([pb.TrainRequest(epoch=2, priorities={})])


@in_loop
async def test_a_bad_message_is_refused_and_changes_nothing(tmp_path):
    sender = Sender()
    async with (
        param_server(tmp_path) as server,
        server.worker(ReplayService),
        connect(await server.address_of("replay"), server.access) as peer,
    ):
        await sender.send(peer)
        await server.begin_epoch()
        await server.begin_epoch()
        stub, request = ReplayServiceStub(peer.channel), pb.LeaseRequest(actor_id="a", wanted=4)
        lease = await stub.Lease(request, metadata=peer.metadata)
        for reason, method, bad in bad_calls(stub, lease.token):
            error = await refusal(method(bad, metadata=peer.metadata))
            assert error.code() == grpc.StatusCode.INVALID_ARGUMENT
            assert reason in error.details()
        # Had a refused request raised the epoch, this one would be stale.
        train = stub.Train(metadata=peer.metadata)
        await train.write(pb.TrainRequest(epoch=1))
        assert (await train.read()).updates_allowed == 0
        await sender.send(peer)
    assert [request.sequence for request in sender.acknowledged] == [1, 2]
    assert stored_frames(tmp_path) == sender.frames()


@in_loop
async def test_the_pace_follows_a_learner_that_went_back_but_no_made_up_epoch(tmp_path):
    async with (
        param_server(tmp_path) as server,
        server.worker(ReplayService),
        connect(await server.address_of("replay"), server.access) as peer,
    ):
        stub = ReplayServiceStub(peer.channel)

        async def steps_leased(epoch, updates):
            call = stub.Train(metadata=peer.metadata)
            await call.write(pb.TrainRequest(epoch=epoch, updates=updates))
            await call.read()
            request = pb.LeaseRequest(actor_id=f"{epoch} {updates}", wanted=1000)
            return (await stub.Lease(request, metadata=peer.metadata)).steps

        await server.begin_epoch()
        made_up = await refusal(steps_leased(7, 0))  # which would lock every learner out
        assert (made_up.code(), made_up.details()) == (
            grpc.StatusCode.FAILED_PRECONDITION,
            "The parameter server has announced no epoch 7.",
        )
        assert await steps_leased(1, 0) == 200  # the warm-up
        assert await steps_leased(1, 40) == (40 + 16) * 4
        await server.begin_epoch()
        assert await steps_leased(2, 10) == 0
        assert await steps_leased(2, 60) == (60 - 40) * 4
        assert (await refusal(steps_leased(1, 70))).code() == grpc.StatusCode.ABORTED


@in_loop
async def test_a_plain_ticket_gets_a_whole_context_and_a_claim_only_what_is_stale(tmp_path):
    keys = "learner.batch_size=4", "targets.value=search", "reanalyzer.ratio=1"
    sender = Sender()
    async with (
        param_server(tmp_path, *keys) as server,
        server.worker(ReplayService),
        connect(await server.address_of("replay"), server.access) as peer,
    ):
        await sender.send(peer)
        call = ReplayServiceStub(peer.channel).Sample(metadata=peer.metadata)
        layout = Layout(small_config(*keys), CARTPOLE)

        async def ask(**request):
            await call.write(pb.SampleRequest(**request))
            return await call.read()

        claim = pb.Claim(ticket=1, version=7)
        stale = decode((await ask(claim=claim)).assignment, Assignment, layout).position
        searches = layout.zeros(Searches, len(stale))
        searches.version[:] = 7
        fresh = Refresh(
            searched=stale, searches=searches, valued=stale[:0], values=layout.zeros(Values, 0)
        )
        encode(fresh, claim.refresh)
        assert sorted(stale) == [0, 2, 4, 6]
        assert not (await ask(claim=claim)).assignment.position.data
        kept = decode(
            (await ask(claim=pb.Claim(ticket=2, version=7))).assignment, Assignment, layout
        )
        assert set(kept.searches.version) == {7}
