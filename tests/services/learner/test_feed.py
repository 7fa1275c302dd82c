"""The Feed stream over real gRPC, with the test as its reanalyzers."""

import asyncio
import functools
import threading
from contextlib import asynccontextmanager, closing
from dataclasses import replace
from types import SimpleNamespace

import grpc
import numpy as np
import pytest
from harness import PATIENCE
from models.cases import CPU, GRID
from services.learner.rig import (
    SAMPLES,
    SPEC,
    assert_close,
    configure,
    make_batch,
    make_learner,
)

from mullzero.data import frame_cache
from mullzero.data.frames import pack_frame
from mullzero.data.layout import Layout
from mullzero.data.records import Pictures, Priorities
from mullzero.data.weights import pack_weights, unpack_weights
from mullzero.rpc.access import Access
from mullzero.rpc.channels import connect
from mullzero.rpc.codec import encode
from mullzero.rpc.guard import Guard
from mullzero.rpc.server import Api, serve_grpc
from mullzero.services.learner.intake import BatchIntake, GradientIntake
from mullzero.services.reanalyzer.differentiator import Differentiator
from mullzero.telemetry import Meter
from mullzero.v1.learner_pb2 import FeedRequest
from mullzero.v1.learner_pb2_grpc import LearnerServiceStub, add_LearnerServiceServicer_to_server

VERSION = 5 << 40
GRADIENTS = "learner.async_gradients=true"


def asynchronous(test):
    @functools.wraps(test)
    def run(*arguments, **options):
        asyncio.run(asyncio.wait_for(test(*arguments, **options), PATIENCE))

    return run


class Sender:
    """One stream, and all that it has been sent."""

    def __init__(self, peer, config):
        self.call = LearnerServiceStub(peer.channel).Feed(metadata=peer.metadata)
        self.tickets, self.models, self._config = [], [], config

    async def hear(self, tickets, models=0):
        """Read until it holds so many unused tickets, and has had so many models."""
        while len(self.tickets) < tickets or len(self.models) < models:
            if (response := await self.call.read()).model:
                self.models.append(response.model)
            else:
                self.tickets.append(response.ticket)

    async def prepare(self, seed=0):
        """The request that a reanalyzer would send next."""
        is_gradient = self._config.learner.async_gradients
        await self.hear(tickets=1, models=is_gradient)
        request, (batch, observations) = (
            FeedRequest(ticket=self.tickets.pop(0), version=VERSION),
            make_batch(seed),
        )
        if is_gradient:
            worker = Differentiator(self._config, SPEC, number=seed)
            worker.differentiate(batch, observations, self.models[-1], request.gradient)
        else:
            encode(batch, request.batch)
        return request

    async def send(self, seed=0):
        """Send the next request, and wait for the model that answers a gradient."""
        await self.call.write(await self.prepare(seed))
        await self.hear(tickets=0, models=len(self.models) + bool(self.models))

    async def refusal(self, request):
        await self.call.write(request)
        with pytest.raises(grpc.aio.AioRpcError) as refused:
            await self.hear(tickets=1000)
        assert refused.value.code() == grpc.StatusCode.INVALID_ARGUMENT
        return refused.value.details()

    def model_updates(self):
        return [unpack_weights(model)["updates"].item() for model in self.models]


@asynccontextmanager
async def serving(folder, *overrides, updates_allowed=100):
    async def compute(work):
        return work()

    async def train():
        while True:
            served.updates.put_nowait(await served.intake.next_update())

    config, meter, access = configure(*overrides), Meter("learner"), Access("token")
    worker = SimpleNamespace(
        config=config, spec=SPEC, layout=Layout(config, SPEC), meter=meter, compute=compute
    )
    with closing(make_learner(folder, *overrides)) as learner:
        kind = GradientIntake if config.learner.async_gradients else BatchIntake
        intake = kind(worker, learner, lambda: VERSION)
        intake.allow(updates_allowed)
        servicer = SimpleNamespace(Feed=intake.Feed, Broadcast=None)
        api = Api("mullzero.v1.LearnerService", servicer, add_LearnerServiceServicer_to_server)
        async with (
            serve_grpc("127.0.0.1:0", api, Guard(access, meter), None) as address,
            connect(address, access) as peer,
            asyncio.TaskGroup() as tasks,
        ):
            served = SimpleNamespace(learner=learner, intake=intake, meter=meter)
            served.updates, served.open = asyncio.Queue(), lambda: Sender(peer, config)
            training = tasks.create_task(train())
            yield served
            training.cancel()


@pytest.mark.parametrize("normalization", ["layer", "batch"])
@pytest.mark.parametrize("gradients", [False, True])
@asynchronous
async def test_updates_through_the_stream_equal_the_learners_own(
    tmp_path, gradients, normalization
):
    settings = (f"model.normalization={normalization}", f"learner.async_gradients={gradients}")
    with closing(make_learner(tmp_path / "alone", *settings)) as alone:
        async with serving(tmp_path / "fed", *settings) as served:
            sender = served.open()
            for seed in range(3):
                await sender.send(seed)
                expected, _ = alone.update(*make_batch(seed))
                assert_close(vars(await served.updates.get()), vars(expected))
                assert_close(served.learner.trainer.model(), alone.trainer.model())
    model = served.learner.trainer.model()
    assert model["inputs.count"] == 3 * SAMPLES
    assert (len(np.unique(model["statistics"])) > 2) == (normalization == "batch")


@pytest.mark.parametrize(("behind", "dropped"), [(2, 0), (3, 1)])
@asynchronous
async def test_a_gradient_beyond_the_bound_is_dropped_and_only_senders_get_the_model(
    tmp_path, behind, dropped
):
    async with serving(tmp_path, GRADIENTS, "learner.max_staleness=2", updates_allowed=0) as served:
        slow, quick = served.open(), served.open()
        for sender in (slow, quick):
            await sender.hear(tickets=0, models=1)
        served.intake.allow(8)
        for seed in range(behind):
            await quick.send(seed)
        await slow.send()
        assert quick.model_updates() == list(range(behind + 1))
        assert slow.model_updates() == [0, 3]
        assert served.learner.updates == served.updates.qsize() == 3
        metrics = served.meter.snapshot()
        assert metrics["dropped_gradients_total"] == dropped
        assert metrics["gradient_staleness_updates"] == (0 if dropped else 2)
        slow.call.cancel()
        while served.learner.updates < 8:  # no ticket is lost, with the gradient or the stream
            await quick.send()
        assert quick.model_updates()[behind + 1] == 4


def changing(name, change):
    def spoil(request):
        gradients = unpack_weights(request.gradient.gradients)
        request.gradient.gradients = pack_weights(gradients | {name: change(gradients.get(name))})

    return spoil


def with_priorities(priority):
    def spoil(request):
        request.gradient.ClearField("priorities")
        given = Priorities(step_id=np.arange(len(priority)), priority=np.float32(priority))
        encode(given, request.gradient.priorities)

    return spoil


def with_frames(frames):
    def spoil(request):
        request.ClearField("batch")
        encode(replace(make_batch()[0], frames=frames), request.batch)

    return spoil


FRAMES = make_batch()[0].frames
FAULTS = [
    (False, lambda request: setattr(request, "ticket", 50), "no credit"),
    (False, lambda request: setattr(request, "version", VERSION - 1), "old weights"),
    (False, lambda request: request.gradient.SetInParent(), "takes batches"),
    (False, with_frames(FRAMES[1:]), "Batch.frames: its shape"),
    (False, with_frames(FRAMES + b"!"), "holds 476 bytes, not 448"),
    (True, lambda request: setattr(request, "ticket", 50), "no credit"),
    (True, lambda request: request.batch.SetInParent(), "takes gradients"),
    (True, lambda request: setattr(request.gradient, "updates", 1), "no model of update 1"),
    (True, lambda request: setattr(request.gradient, "gradients", b"?"), "no safetensors"),
    (True, changing("gradient", lambda array: array + np.inf), "not finite"),
    (True, changing("gradient", lambda array: array[1:]), "arrays must be"),
    (True, changing("gradient", np.float64), "arrays must be"),
    (True, changing("more", lambda _: np.zeros(1)), "arrays must be"),
    (True, changing("moments", np.negative), "stand for 7 samples"),
    (True, with_priorities([1] * 6), "stand for 7 samples"),
    (True, with_priorities([-1] * 7), "Priorities.priority"),
]


@pytest.mark.parametrize(("gradients", "spoil", "complaint"), FAULTS)
@asynchronous
async def test_a_bad_request_ends_its_stream_and_its_credit_goes_to_another(
    tmp_path, gradients, spoil, complaint
):
    async with serving(
        tmp_path, f"learner.async_gradients={gradients}", updates_allowed=1
    ) as served:
        bad = served.open()
        spoil(request := await bad.prepare())
        assert complaint in await bad.refusal(request)
        assert served.learner.updates == 0
        await served.open().send()
        await served.updates.get()


@asynchronous
async def test_one_model_serves_for_one_gradient(tmp_path):
    async with serving(tmp_path, GRADIENTS) as served:
        sender = served.open()
        first, second = await sender.prepare(), await sender.prepare()
        await sender.call.write(first)
        assert "no model of update 0" in await sender.refusal(second)


@asynchronous
async def test_many_images_are_unpacked_off_the_event_loop(monkeypatch):
    threads, unpack = [], frame_cache.unpack_frames
    monkeypatch.setattr(
        frame_cache, "unpack_frames", lambda *a: threads.append(threading.get_ident()) or unpack(*a)
    )
    packed = np.array([pack_frame(np.zeros(GRID.frame_shape), GRID)] * 10_000, object)
    cache = frame_cache.FrameCache(configure(), GRID, CPU)
    await cache.admit_aside(0, Pictures(id=np.arange(1, 10_001), frame=packed))
    assert len(threads) == 1
    assert threads != [threading.get_ident()]
