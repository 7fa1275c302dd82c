"""The time until four workers hold new weights: by the parameter server, and by a broadcast.

Both runs are up at once, and take turns. Their learners do not train, and their workers only
receive, so that nothing else of the runs competes for the cores.
"""

import asyncio
import hashlib
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch
from rig import row

from mullzero.base.waiting import first_of
from mullzero.config import load_config
from mullzero.data.versions import update_of
from mullzero.data.weights import pack_weights, unpack_weights
from mullzero.rpc.access import client_access
from mullzero.rpc.channels import connect
from mullzero.rpc.receiver import Receiver
from mullzero.rpc.weights import watch
from mullzero.rpc.worker import ServeOptions, Service, run_worker
from mullzero.runs.folder import RunFolder
from mullzero.services.launcher.processes.serving import serve
from mullzero.services.learner.service import LearnerService
from mullzero.services.learner.slots import REANALYZE, Snapshot
from mullzero.services.param_server.service import run_param_server
from mullzero.v1.param_server_pb2 import SLOT_REANALYZE

WORKERS, ROUNDS, WARM_UP_ROUNDS = 4, 15, 3
SETTINGS = (
    *("model.hidden_size=2240", "model.dynamics_layers=3", "model.head_size=64"),
    *("reanalyzer.weights_interval=1", "reanalyzer.weights_lag=false", "learner.device=cpu"),
    *("actor.weights_interval=1000", "evaluator.weights_interval=1000"),
)
_PATIENCE_SECONDS = 120
_FORKING = multiprocessing.get_context("fork")


def measure() -> list[dict[str, Any]]:
    with Run(direct=False) as served, Run(direct=True) as direct:
        rounds = [(served.time(), direct.time()) for _ in range(WARM_UP_ROUNDS + ROUNDS)]
    pairs = rounds[WARM_UP_ROUNDS:]
    assert all(not a.is_direct and b.is_direct for a, b in pairs), "A group has broken."
    rows = [row("weights: parameters", pairs[0][0].parameters / 1e6, "million")]
    for way, arrivals in zip(("by the server", "direct"), zip(*pairs, strict=True), strict=True):
        for summary in (statistics.median, min, max):
            seconds = summary([arrival.seconds for arrival in arrivals])
            rows.append(row(f"weights: {way}, {summary.__name__}", 1000 * seconds, "ms"))
    speedup = statistics.median(a.seconds / b.seconds for a, b in pairs)
    return [*rows, row("weights: direct, the median pair", speedup, "× as fast", 1)]


class Arrival:
    """Of one version at all workers."""

    def __init__(self, made_at: float, reports: list[tuple[float, bytes, bool]], data: bytes):
        times, digests, ways = zip(*reports, strict=True)
        assert set(digests) == {hashlib.sha256(data).digest()}, "They are not the published bytes."
        self.seconds, self.is_direct = max(times) - made_at, all(ways)
        self.parameters = sum(array.size for array in unpack_weights(data).values())


class Run(ExitStack):
    """A parameter server, a learner and the workers, each a process."""

    def __init__(self, direct: bool) -> None:
        super().__init__()
        config = load_config("cartpole", [*SETTINGS, f"learner.direct_weights={direct}"])
        self._folder = folder = RunFolder(Path(self.enter_context(tempfile.TemporaryDirectory())))
        self._updates = count(1)
        # All meet here before each version, and once all have it.
        self._meeting = meeting = _FORKING.Barrier(WORKERS + 2, timeout=_PATIENCE_SECONDS)
        self._made, self._reports = made, reports = _FORKING.Queue(), _FORKING.Queue()

        class Learner(LearnerService):
            async def _train(self) -> None:
                first = unpack_weights(self._learner.slots[REANALYZE].data)
                for update in count(1):
                    data = pack_weights({name: np.asarray(a + update) for name, a in first.items()})
                    await asyncio.to_thread(meeting.wait)
                    made.put(time.monotonic())
                    self._learner.slots.advance(update, 0, partial(Snapshot, update, data))
                    self._changes.notify()
                    await asyncio.to_thread(meeting.wait)

        class Listener(Service):
            role = "reanalyzer"

            async def run(self) -> None:
                receiver = Receiver(SLOT_REANALYZE, self.worker, torch.device("cpu"))
                await first_of(receiver.run(), self._report(receiver))

            async def close(self) -> None:
                """There is nothing to save."""

            async def _report(self, receiver: Receiver) -> None:
                weights = await receiver.wait_for(lambda _: True)
                while True:
                    broadcasts = self.worker.meter.snapshot()["direct_weights_total"]
                    await asyncio.to_thread(meeting.wait)
                    weights = await receiver.wait_for(weights.version.__lt__)
                    at = time.monotonic()
                    await asyncio.to_thread(meeting.wait)
                    is_direct = self.worker.meter.snapshot()["direct_weights_total"] > broadcasts
                    reports.put((at, hashlib.sha256(weights.data).digest(), is_direct))

        server = self._start(partial(run_param_server, config, folder, ServeOptions()))
        while not folder.address.exists():
            assert server.is_alive(), "The parameter server did not start."
            time.sleep(0.05)
        address = folder.address.read_text()
        options = ServeOptions(join=address, run_dir=folder.path, token_file=folder.token)
        self._start(partial(run_worker, Learner, options))
        for _ in range(WORKERS):
            self._start(partial(run_worker, Listener, options))

    def time(self) -> Arrival:
        time.sleep(1)  # for what is left of the last round
        for _ in ("it is made", "all have it"):
            self._meeting.wait()
        reports = [self._reports.get(timeout=_PATIENCE_SECONDS) for _ in range(WORKERS)]
        return Arrival(self._made.get(), reports, asyncio.run(self._published(next(self._updates))))

    async def _published(self, update: int) -> bytes:
        access = client_access(self._folder.token, None)
        async with connect(self._folder.address.read_text(), access) as peer:
            versions = watch(peer, SLOT_REANALYZE)
            return await anext(w.data async for w in versions if update_of(w.version) == update)

    def _start(self, service: Callable[[asyncio.Event], Awaitable[None]]) -> Any:
        process = _FORKING.Process(target=serve, args=(service, ()), daemon=True)
        process.start()
        self.callback(process.join)
        self.callback(process.kill)
        return process
