"""The soak must be able to fail, and its partitions must cut."""

import asyncio
import json
import os
import subprocess
import sys
from contextlib import asynccontextmanager, closing

import pytest
from harness import PATIENCE, ROOT
from rpc.rig import eventually, in_loop
from soak.checker import check
from soak.ledger import Entry
from soak.network import EVERYONE, Network
from soak.plan import SCHEMES, SETTINGS, Plan

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it needs all of 127.0.0.0/8")


def append(step, at, answer="acknowledged"):
    return [Entry("sent", at, [step]), *([Entry(answer, at + 0.1, [step], at)] if answer else [])]


@pytest.mark.parametrize(
    ("stored", "lost", "doubled", "unasked"),
    [("ab", 0, 0, 0), ("abc", 0, 0, 0), ("a", 1, 0, 0), ("abb", 0, 1, 0), ("abde", 0, 0, 2)],
)
def test_the_checker_finds_each_kind_of_wrong_step(stored, lost, doubled, unasked):
    entries = [*append("a", 0), *append("b", 1), *append("c", 2, None), *append("d", 3, "refused")]
    tally = check(entries, [*stored], allowed_seconds=2)
    assert (tally.lost, tally.doubled, tally.unasked) == (lost, doubled, unasked)
    assert tally.is_sound == (not lost + doubled + unasked)


def test_a_lost_disk_excuses_only_the_steps_that_replay_had_no_time_to_upload():
    early = [*append("a", 0), *append("b", 9), Entry("interrupted", 10)]
    entries = [*early, Entry("wiped", 30), *append("c", 31)]

    def verdict(stored):
        tally = check(entries, [*stored], allowed_seconds=2)
        return tally.lost, tally.excused

    assert [verdict(stored) for stored in ("abc", "ac", "c", "a")] == [
        (0, 0),
        (0, 1),
        (1, 1),
        (1, 1),
    ]


def test_the_default_seeds_cover_every_setting_and_fault():
    plans = [Plan(seed, 50) for seed in range(SETTINGS)]
    assert len({(plan.scheme, plan.direct, plan.store) for plan in plans}) == 4 * len(SCHEMES)
    for plan in plans:
        kinds = {"kill", "pause", *["disk"] * plan.store, *["partition"] * (len(plan.hosts) > 1)}
        assert {fault.kind for fault in plan.faults()} == kinds
        assert plan.faults() == plan.faults()


@asynccontextmanager
async def line(network, host, peer):
    """Both ends of a connection through the host's proxy."""
    accepted = asyncio.Queue()
    listening = asyncio.start_server(lambda *end: accepted.put_nowait(end), network.addresses[peer])
    async with await listening as server:
        reader, writer = await asyncio.open_connection(*network.proxies[host])
        writer.write(
            "CONNECT {}:{} HTTP/1.0\r\n\r\n".format(*server.sockets[0].getsockname()).encode()
        )
        await reader.readuntil(b"\r\n\r\n")
        far_reader, far_writer = await accepted.get()
        with closing(writer), closing(far_writer):
            yield reader, writer, far_reader, far_writer


@linux_only
@pytest.mark.parametrize(("cut", "is_one_way"), [(("b", "a"), True), (("b", EVERYONE), False)])
@in_loop
async def test_a_partition_holds_bytes_back_until_it_heals(cut, is_one_way):
    network = Network("ab", "127.0.0")
    async with network.serving(), line(network, "a", "b") as (reader, writer, far, far_writer):
        with network.partition(*cut):
            writer.write(b"there")
            far_writer.write(b"back")
            there, back = (asyncio.create_task(end.read(9)) for end in (far, reader))
            await eventually(lambda: network.held_back + there.done() == 2)
            await asyncio.sleep(0.1)
            assert (there.done(), back.done()) == (is_one_way, False)
        assert (await there, await back) == (b"there", b"back")


@linux_only
def test_a_short_soak_with_both_options():
    seed = 3 * len(SCHEMES)
    paths = os.pathsep.join([str(ROOT / "benchmarks"), *sys.path])
    done = subprocess.run(
        [sys.executable, "-m", "soak", str(seed), "--faults=4"],
        env=os.environ | {"PYTHONPATH": paths},
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    result = json.loads(done.stdout.splitlines()[0])
    assert result["direct"]
    assert result["store"]
    assert all(result[name] for name in ("faults", "acknowledged", "held_back", "groups"))
