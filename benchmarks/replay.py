"""Contexts of 256 samples that a replay process serves over gRPC, for each second of its CPU.

    python benchmarks/replay.py YARDSTICK

compares it with another checkout or a commit, the two taking turns. With each context replay also
takes the batch's priorities, and with every fourth a chunk of 16 steps. It is asked for several
contexts ahead, as by several reanalyzers. No result is written back, so that all are stale, which
is when an assignment is largest.
"""

import argparse
import asyncio
import statistics
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import numpy as np
import psutil
from rig import MULLZERO, ROOT, Chunks, checkout, joining, pinned, random_frames, row, running

from mullzero.config import load_config
from mullzero.data.records import Priorities
from mullzero.data.versions import version_of
from mullzero.rpc.access import client_access
from mullzero.rpc.channels import Peer, connect
from mullzero.rpc.codec import encode
from mullzero.rpc.status import watch_status
from mullzero.runs.folder import RunFolder
from mullzero.v1 import replay_pb2 as pb
from mullzero.v1.param_server_pb2 import BeginEpochRequest
from mullzero.v1.param_server_pb2_grpc import ParamServerServiceStub
from mullzero.v1.replay_pb2_grpc import ReplayServiceStub

SETTINGS = [
    *("pace.scheme=free", "budget.env_steps=2000000"),
    *("learner.batch_size=256", "learner.checkpoint_seconds=3600"),
    *("budget.warmup_steps=0", "replay.lease_seconds=600"),
]
AHEAD = 8


def measure() -> list[dict]:
    small, large = (_rate("cartpole", steps, contexts=3000) for steps in (100_000, 1_000_000))
    return [
        row("replay: CartPole contexts, 100,000 steps", small, "/s", 500),
        row("replay: cost of one at 1,000,000 steps", small / large, "× at most", 1.5),
        row("replay: DMC walker contexts, 100,000 steps", _rate("dmc", 100_000, 2000), "/s", 500),
        row("replay: Pong contexts, 100,000 steps", _rate("atari", 100_000, 400), "/s", 50),
        *(_frame_size(game, mark) for game, mark in (("Pong", 300), ("MsPacman", 800))),
    ]


def _frame_size(game: str, mark: float) -> dict:
    frames = random_frames(load_config("atari", [f"env.id={game}"]), 5000)
    megabytes = 100_000 * np.mean([len(frame) for frame in frames]) / 1e6
    return row(f"replay: 100,000 frames of {game}", megabytes, "MB at most", mark)


def compare(yardstick: str) -> list[dict]:
    rows = []
    with checkout(yardstick) as other:
        for name, preset in (("CartPole", "cartpole"), ("DMC walker", "dmc")):
            ours, theirs = asyncio.run(_in_turn([ROOT, other], preset, 100_000, 400, turns=5))
            ratio = statistics.median(np.divide(ours, theirs))
            rows.append(row(f"replay: {name} contexts", statistics.median(ours), "/s"))
            rows.append(row(f"replay: {name} contexts over {yardstick}'s", ratio, "×", 2))
    return rows


def _rate(preset: str, steps: int, contexts: int) -> float:
    return asyncio.run(_in_turn([ROOT], preset, steps, contexts, turns=1))[0][0]


async def _in_turn(
    checkouts: list[Path], preset: str, steps: int, contexts: int, turns: int
) -> list[list[float]]:
    """The rates of each checkout."""
    task = ["env.id=walker-walk"] if preset == "dmc" else []
    source = [preset, *task, *SETTINGS, f"replay.capacity={steps}"]
    async with AsyncExitStack() as stack:
        sides = [await stack.enter_async_context(_serving(root, source)) for root in checkouts]
        for side in sides:
            for start in range(0, steps, 2000):
                await side.append(min(2000, steps - start))
            await side.rate(20)
        rates = [[await side.rate(contexts) for side in sides] for _ in range(turns)]
    return np.transpose(rates).tolist()


@asynccontextmanager
async def _serving(root: Path, source: list[str]) -> AsyncIterator["_Traffic"]:
    """The parameter server of a checkout, and its replay on one core."""
    serve = ["env", f"PYTHONPATH={root / 'src'}", *MULLZERO, "serve"]
    with (
        tempfile.TemporaryDirectory() as scratch,
        running([*serve, "param_server", *source, "--run-dir", scratch]) as server,
    ):
        while not (folder := RunFolder(Path(scratch))).address.exists():
            assert server.poll() is None, "The parameter server did not start."
            await asyncio.sleep(0.05)
        address, access = folder.address.read_text(), client_access(folder.token, None)
        async with connect(address, access) as peer:
            stub = ParamServerServiceStub(peer.channel)
            await stub.BeginEpoch(BeginEpochRequest(), metadata=peer.metadata)
        with running([*pinned(-1), *serve, "replay", *joining(folder)]) as process:
            async for status in watch_status(address, access):
                assert process.poll() is None, "Replay did not start."
                if found := [w.address for w in status.workers if w.role == "replay" and w.address]:
                    break
            async with connect(found[0], access) as peer:
                yield _Traffic(Chunks(load_config(source[0], source[1:])), peer, process)


class _Traffic:
    """An actor, a reanalyzer and a learner, none of which computes anything."""

    def __init__(self, chunks: Chunks, peer: Peer, process: psutil.Process) -> None:
        self._stub, self._metadata = ReplayServiceStub(peer.channel), peer.metadata
        self._sample = self._stub.Sample(metadata=peer.metadata)
        self._train = self._stub.Train(metadata=peer.metadata)
        self._chunks, self._process = chunks, process
        self._rng, self._asked, self._updates, self._sequence = np.random.default_rng(0), 0, 0, 0

    async def rate(self, contexts: int) -> float:
        start = sum(self._process.cpu_times()[:2])
        for _ in range(contexts):
            while self._asked < self._updates + AHEAD:
                claim = pb.Claim(ticket=self._asked, version=version_of(1, 0))
                await self._sample.write(pb.SampleRequest(claim=claim))
                self._asked += 1
            ids = np.frombuffer((await self._sample.read()).assignment.step_id.data, np.int64)
            self._updates += 1
            request = pb.TrainRequest(epoch=1, updates=self._updates)
            errors = self._rng.random(len(ids), np.float32)
            encode(Priorities(step_id=ids, priority=errors), request.priorities)
            await self._train.write(request)
            if self._updates % 4 == 0:
                await self.append(16)
        return contexts / (sum(self._process.cpu_times()[:2]) - start)

    async def append(self, steps: int) -> None:
        asking = pb.LeaseRequest(actor_id="load", wanted=steps)
        lease = await self._stub.Lease(asking, metadata=self._metadata)
        self._sequence += 1
        request = pb.AppendRequest(actor_id="load", token=lease.token, sequence=self._sequence)
        encode(self._chunks.take(lease.steps), request.chunk)
        await self._stub.Append(request, metadata=self._metadata)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("yardstick", help="the path of a checkout, or a commit")
    for each in compare(parser.parse_args().yardstick):
        print(f"{each['name']:<56}{each['value']:9.2f} {each['unit']}")
