"""Do memory and disk stay level? Each trial prints them as it goes, and fails if they grow.

replay:  a real replay service is sent 20 times its capacity in image steps.
weights: 50 MB are published 200 times, through a real parameter server to a subscriber.
"""

import argparse
import asyncio
import itertools
import multiprocessing
import sys
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, contextmanager
from pathlib import Path

import gymnasium
import numpy as np
import psutil

from mullzero.base.waiting import first_of
from mullzero.data.frames import pack_frame
from mullzero.data.layout import Layout
from mullzero.data.records import Chunk, Steps
from mullzero.data.versions import version_of
from mullzero.data.weights import Published, pack_weights
from mullzero.envs import describe
from mullzero.rpc.access import Access, client_access
from mullzero.rpc.channels import connect
from mullzero.rpc.codec import encode
from mullzero.rpc.status import watch_status
from mullzero.rpc.weights import Subscription, publish
from mullzero.runs.completing import training_config
from mullzero.v1.param_server_pb2 import SLOT_LATEST, BeginEpochRequest
from mullzero.v1.param_server_pb2_grpc import ParamServerServiceStub
from mullzero.v1.replay_pb2 import AppendRequest, LeaseRequest
from mullzero.v1.replay_pb2_grpc import ReplayServiceStub

READINGS = 20
CHUNK_STEPS, EPISODE_CHUNKS = 100, 7
SOURCE = ("memory:Pictures", "env.frame_stack=4", "pace.scheme=free", "budget.env_steps=1e9")
TOLERATED_GROWTH = 1.15

Reading = dict[str, int]


class Pictures(gymnasium.Env):
    """Only its spaces are used."""

    observation_space = gymnasium.spaces.Box(0, 255, (32, 32, 3), np.uint8)
    action_space = gymnasium.spaces.Discrete(4)


@contextmanager
def serve(folder: Path, *words: str) -> Iterator[psutil.Process]:
    command = [sys.executable, "-m", "mullzero", "serve", *words, "--run-dir", str(folder)]
    with psutil.Popen(command, cwd=Path(__file__).parent) as process:
        try:
            yield process
        finally:
            process.kill()


async def server_in(folder: Path) -> tuple[str, Access]:
    while not (folder / "address").exists():  # noqa: ASYNC110
        await asyncio.sleep(0.1)
    return (folder / "address").read_text(), client_access(folder / "token", None)


def read(folder: Path, **processes: psutil.Process) -> Reading:
    disk = sum(path.stat().st_size for path in folder.glob("[!.]*"))
    return {name: each.memory_info().rss for name, each in processes.items()} | {"disk": disk}


def chunks() -> Iterator[Chunk]:
    """Of noise, which does not compress."""
    config, rng = training_config(SOURCE[0], SOURCE[1:]), np.random.default_rng(0)
    spec = describe(config.env)
    steps = Layout(config, spec).zeros(Steps, CHUNK_STEPS)
    steps.legal[:] = True
    for number in itertools.count():
        noise = rng.integers(256, size=(CHUNK_STEPS, *spec.frame_shape), dtype=np.uint8)
        steps.next_frame[:] = [pack_frame(frame, spec) for frame in noise]
        steps.episode[:], place = divmod(number, EPISODE_CHUNKS)
        steps.terminated[-1] = place == EPISODE_CHUNKS - 1
        opened = steps.episode[: 0 if place else 1]
        stacks = np.resize(steps.next_frame, (len(opened), spec.frame_stack))
        yield Chunk(steps=steps, opened=opened, opening_frames=stacks)


async def replay_address(server: str, access: Access) -> str:
    async with aclosing(watch_status(server, access)) as statuses:
        async for status in statuses:
            for worker in status.workers:
                if worker.role == "replay" and worker.address:
                    return worker.address
    raise ConnectionError


async def fill_replay(folder: Path, capacity: int) -> AsyncIterator[Reading]:
    settings = (f"replay.capacity={capacity}", "replay.lease_seconds=1000")
    with serve(folder, "param_server", *SOURCE, *settings):
        server, access = await server_in(folder)
        with serve(folder, "replay", "--join", server, f"--token-file={folder}/token") as replay:
            async with connect(await replay_address(server, access), access) as peer:
                stub, numbered = ReplayServiceStub(peer.channel), enumerate(chunks(), 1)
                wish = LeaseRequest(actor_id="a", wanted=CHUNK_STEPS)
                for _ in range(READINGS):
                    for sequence, chunk in itertools.islice(numbered, capacity // CHUNK_STEPS):
                        lease = await stub.Lease(wish, metadata=peer.metadata)
                        request = AppendRequest(actor_id="a", token=lease.token, sequence=sequence)
                        encode(chunk, request.chunk)
                        await stub.Append(request, metadata=peer.metadata)
                    yield read(folder / "replay", replay=replay)


def subscribe(server: str, access: Access, arrivals: multiprocessing.Queue) -> None:
    async def follow() -> None:
        async with connect(server, access) as peer:
            await first_of(subscription.follow(peer), report())

    async def report() -> None:
        seen = 0
        while True:
            seen = (await subscription.wait_for(seen.__lt__)).version
            arrivals.put(seen)

    subscription = Subscription(SLOT_LATEST)
    asyncio.run(follow())


async def publish_weights(folder: Path, size: int) -> AsyncIterator[Reading]:
    spawning, array = multiprocessing.get_context("spawn"), np.zeros(size // 4, np.float32)
    with serve(folder, "param_server", *SOURCE) as server:
        (address, access), arrivals = await server_in(folder), spawning.Queue()
        child = spawning.Process(target=subscribe, args=(address, access, arrivals), daemon=True)
        child.start()
        ends = {"publisher": psutil.Process(), "subscriber": psutil.Process(child.pid)}
        async with connect(address, access) as peer:
            stub = ParamServerServiceStub(peer.channel)
            await stub.BeginEpoch(BeginEpochRequest(), metadata=peer.metadata)
            for update in range(1, 10 * READINGS + 1):
                array.fill(update)
                weights = Published(version_of(1, update), pack_weights({"layer": array}))
                await publish(peer, SLOT_LATEST, weights)
                assert await asyncio.to_thread(arrivals.get) == weights.version
                if update % 10 == 0:
                    yield read(folder / "param_server", param_server=server, **ends)
        child.kill()


async def stays_level(trial: AsyncIterator[Reading]) -> bool:
    """Compares the peak of the second quarter, when all has filled, with that of the last."""
    readings = []
    async for reading in trial:
        readings.append(reading)
        sizes = "  ".join(f"{name} {size / 1e6:6.1f} MB" for name, size in reading.items())
        print(f"{len(readings):3}/{READINGS}  {sizes}", flush=True)
    quarter = READINGS // 4
    growth = {
        name: max(each[name] for each in readings[-quarter:])
        / max(each[name] for each in readings[quarter : 2 * quarter])
        for name in readings[0]
    }
    print("Growth:", ", ".join(f"{name} {factor - 1:+.1%}" for name, factor in growth.items()))
    return max(growth.values()) < TOLERATED_GROWTH


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("trial", choices=("replay", "weights"))
    parser.add_argument("--capacity", type=int, default=10_000, help="default: 10,000 steps")
    parser.add_argument("--megabytes", type=float, default=50, help="of the weights; default: 50")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.trial == "replay":
            trial = fill_replay(Path(folder), arguments.capacity)
        else:
            trial = publish_weights(Path(folder), int(arguments.megabytes * 1e6))
        sys.exit(not asyncio.run(stays_level(trial)))


if __name__ == "__main__":
    main()
