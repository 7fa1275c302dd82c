"""Direct weights over real gRPC and gloo, from a learner whose updates the test makes."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager

import grpc
import numpy as np
import pytest
import torch
from rpc.rig import eventually, in_loop, param_server, refusal, small_config

from mullzero.data.versions import epoch_of
from mullzero.data.weights import pack_weights, unpack_weights
from mullzero.errors import UsageError
from mullzero.rpc.addresses import own_host
from mullzero.rpc.channels import connect
from mullzero.rpc.collective import Collective
from mullzero.rpc.receiver import Receiver
from mullzero.rpc.worker import Service
from mullzero.services.learner.service import LearnerService
from mullzero.services.learner.slots import SELF_PLAY, Snapshot
from mullzero.v1 import learner_pb2 as pb
from mullzero.v1.learner_pb2_grpc import LearnerServiceStub
from mullzero.v1.param_server_pb2 import SLOT_BEST, SLOT_SELF_PLAY

DIRECT = "learner.direct_weights=true"


class Scripted(LearnerService):
    def update(self):
        slots = self._learner.slots
        old = slots[SELF_PLAY]
        arrays = unpack_weights(old.data).items()
        data = pack_weights({name: np.asarray(array + 1) for name, array in arrays})
        slots.advance(old.update + 1, 0, lambda: Snapshot(old.update + 1, data))
        self._changes.notify()
        return self._weights(SELF_PLAY)

    def metric(self, name):
        return self.worker.meter.snapshot()[name]

    async def until_members(self, count):
        await eventually(lambda: self.metric("broadcast_members") == count)


class Listener(Service):
    role = "actor"

    def __init__(self, worker):
        super().__init__(worker)
        self.receiver = Receiver(SLOT_SELF_PLAY, worker, torch.device("cpu"))

    async def run(self):
        await self.receiver.run()

    async def close(self):
        pass

    @property
    def broadcasts(self):
        return self.worker.meter.snapshot()["direct_weights_total"]


@asynccontextmanager
async def started(server, kind):
    made = []

    class Noted(kind):
        async def run(self):
            made.append(self)
            await super().run()

    async with server.worker(Noted):
        yield (await eventually(lambda: made))[0]


@asynccontextmanager
async def group(path, listeners, *overrides):
    settings = (DIRECT, "actor.weights_interval=1", "learner.device=cpu", *overrides)
    async with param_server(path, *settings) as server, AsyncExitStack() as stack:
        learner = await stack.enter_async_context(started(server, Scripted))
        members = [
            await stack.enter_async_context(started(server, Listener)) for _ in range(listeners)
        ]
        if listeners:
            await learner.until_members(listeners)
        yield server, learner, *members


async def ways(learner, *listeners):
    """Make an update, and tell how its weights reach each listener. They must arrive unchanged."""
    before, weights = [each.broadcasts for each in listeners], learner.update()
    for each in listeners:
        assert await each.receiver.wait_for(lambda version: version >= weights.version) == weights
    pairs = zip(listeners, before, strict=True)
    return ["direct" if each.broadcasts > had else "served" for each, had in pairs]


@asynccontextmanager
async def calling(server):
    async with connect(await server.address_of("learner"), server.access) as peer:
        yield LearnerServiceStub(peer.channel).Broadcast(metadata=peer.metadata)


@asynccontextmanager
async def applying(server, **application):
    async with calling(server) as call:
        wish = pb.Application(**{"slot": SLOT_SELF_PLAY, "host": "127.0.0.1"} | application)
        await call.write(pb.BroadcastRequest(application=wish))
        yield call


@in_loop
async def test_a_late_worker_is_served_until_the_group_has_formed_again(tmp_path, monkeypatch):
    async with group(tmp_path, 1) as (server, learner, early):
        assert await ways(learner, early) == ["direct"]
        form, may_form = Collective.form, asyncio.Event()

        async def form_later(collective):
            await may_form.wait()
            await form(collective)

        monkeypatch.setattr(Collective, "form", form_later)
        async with started(server, Listener) as late:
            await learner.until_members(0)
            assert await ways(learner, early, late) == ["served", "served"]
            may_form.set()
            await learner.until_members(2)
            assert await ways(learner, early, late) == ["direct", "direct"]
        await learner.until_members(1)
        assert await ways(learner, early) == ["direct"]


@pytest.mark.parametrize("mishap", ["hangs", "garbles"])
@in_loop
async def test_a_failed_broadcast_is_made_up_for_by_the_server(mishap, tmp_path, monkeypatch):
    async def receive(collective, size):
        if mishap == "hangs":
            await asyncio.Future()
        data = await sound(collective, size)
        return data[:-1] + bytes([data[-1] ^ 1])

    sound = Collective.receive
    async with group(tmp_path, 1) as (_, learner, listener):
        with monkeypatch.context() as patch:
            patch.setattr(Collective, "receive", receive)
            assert await ways(learner, listener) == ["served"]
            await eventually(lambda: learner.metric("broken_groups_total"))
            await learner.until_members(0)
        await learner.until_members(1)
        assert await ways(learner, listener) == ["direct"]


@in_loop
async def test_a_member_that_never_connects_holds_up_nobody(tmp_path):
    async with group(tmp_path, 1) as (server, learner, listener):
        async with applying(server) as call:
            assert (await call.read()).place.ranks == 3
            assert await ways(learner, listener) == ["served"]
        await learner.until_members(1)
        assert await ways(learner, listener) == ["direct"]


@in_loop
async def test_a_learner_that_went_back_broadcasts_under_a_new_epoch(tmp_path):
    settings = (DIRECT, "actor.weights_interval=1", "learner.device=cpu")
    async with param_server(tmp_path, *settings) as server, started(server, Listener) as listener:
        for epoch, updates in ((1, 3), (2, 1)):
            async with started(server, Scripted) as learner:
                await learner.until_members(1)
                for _ in range(updates):
                    assert await ways(learner, listener) == ["direct"]
            assert epoch_of(listener.receiver.newest.version) == epoch


@in_loop
async def test_a_bad_application_is_refused_and_harms_no_group(tmp_path):
    async with group(tmp_path, 1) as (server, learner, listener):
        for application in ({"slot": SLOT_BEST}, {"host": "a name"}):
            async with applying(server, **application) as call:
                assert (await refusal(call)).code() == grpc.StatusCode.INVALID_ARGUMENT
        assert await ways(learner, listener) == ["direct"]


@in_loop
async def test_without_the_option_there_is_no_group(tmp_path):
    async with (
        group(tmp_path, 0, "learner.direct_weights=false") as (server, learner),
        started(server, Listener) as listener,
        calling(server) as call,  # It is refused unread, so a write would race with that.
    ):
        assert (await refusal(call)).code() == grpc.StatusCode.FAILED_PRECONDITION
        await listener.receiver.wait_for(lambda _: True)
        assert await ways(learner, listener) == ["served"]


@in_loop
async def test_a_service_on_every_interface_joins_on_the_one_that_faces_its_peer():
    assert await own_host("0.0.0.0", "localhost") == "127.0.0.1"
    assert await own_host("127.0.0.2", "localhost") == "127.0.0.2"


def test_weights_are_not_sent_past_tls():
    tls = [f"tls.{name}=a" for name in ("certificate", "key", "authority")]
    with pytest.raises(UsageError, match="unencrypted"):
        small_config(DIRECT, *tls)
