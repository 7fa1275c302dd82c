"""Does a run survive what a bad cluster does to it? For Linux, with iproute2 and util-linux.

faults: each service gets a network namespace of its own, and CartPole must be solved in spite of
        random kills, pauses and partitions. The machine's own network is not touched.
groups: `train` is killed with its whole process group at a random moment, and repeated.
"""

import argparse
import asyncio
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path
from sqlite3 import connect

import grpc
import psutil

from mullzero.base.waiting import Changes, first_of
from mullzero.rpc.access import client_access, ensure_token
from mullzero.rpc.status import headline, watch_status
from mullzero.v1.param_server_pb2 import PHASE_DONE, WatchStatusResponse

MULLZERO = (sys.executable, "-m", "mullzero")
ROLES = ("param_server", "replay", "learner", "evaluator", "actor", "reanalyzer")
SUBNET, SERVER = "10.0.0.{}/24", "10.0.0.1:7070"
FAULTY_STEPS = 5000
# An early stop could come before the last fault. Without one, `best` must not go by a few episodes.
FAULTY_RUN = ("cartpole", "budget.target_return=null", "evaluator.episodes=100")
LONGEST_OUTAGE = 16.0  # outlasts a lease and a connection's keepalive
SOLVED = 475

GROUP_STEPS, GROUP_UPDATES = 1600, 300
GROUP_RUN = (
    *("cartpole", f"budget.env_steps={GROUP_STEPS}", "budget.target_return=null"),
    *("learner.batch_size=16", "evaluator.episodes=2", "learner.checkpoint_seconds=0.5"),
)


def ip(words: str, *prefix: str) -> None:
    subprocess.run([*prefix, "ip", *words.split()], check=True)


class Host:
    """A network namespace with one service, which restarts as it would under Compose."""

    def __init__(self, role: str, number: int, folder: Path, seed: int) -> None:
        self.role, self._folder, self._port = role, folder, f"port{number}"
        self.exits = Counter[int]()
        self.process: asyncio.subprocess.Process
        self._holder = subprocess.Popen(
            ["unshare", "--net", "sh", "-c", "echo; cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self._holder.stdout.readline()
        enter = ("nsenter", "--net", f"--target={self._holder.pid}")
        ip(f"link add name {self._port} up type veth peer name eth0 netns {self._holder.pid}")
        ip(f"address add {SUBNET.format(number)} dev eth0", *enter)
        ip("link set eth0 up", *enter)
        ip("link set lo up", *enter)
        self.plug(True)
        place = ("--join", SERVER, "--listen", "0.0.0.0:0")
        if role == "param_server":
            place = (*FAULTY_RUN, f"seed={seed}", "--listen", SERVER)
        self._command = (*enter, *MULLZERO, "serve", role, *place, "--threads", "1")
        self._command += ("--run-dir", str(folder), "--token-file", str(folder / "token"))

    def plug(self, connected: bool) -> None:
        """Off the bridge, packets vanish and neither side is told."""
        ip(f"link set {self._port} {'master hub' if connected else 'nomaster'}")

    def send(self, number: signal.Signals) -> None:
        with suppress(ProcessLookupError):
            self.process.send_signal(number)

    async def serve(self) -> None:
        with (self._folder / f"{self.role}.log").open("ab") as log:
            while not self.exits[0]:
                self.process = await asyncio.create_subprocess_exec(
                    *self._command, stdout=log, stderr=log
                )
                try:
                    self.exits[await self.process.wait()] += 1
                finally:
                    self.send(signal.SIGKILL)
                    await self.process.wait()


class Cluster:
    def __init__(self, folder: Path, seed: int) -> None:
        ip("link add name hub up type bridge")
        ip(f"address add {SUBNET.format(254)} dev hub")
        ensure_token(folder / "token")
        self._access = client_access(folder / "token", None)
        self._rng, self._changes = random.Random(seed), Changes()
        self.hosts = [Host(role, n, folder, seed) for n, role in enumerate(ROLES, 1)]
        self.status, self.faults = WatchStatusResponse(), Counter[str]()

    async def run(self, faults: int) -> None:
        async def serve() -> None:
            async with asyncio.TaskGroup() as tasks:
                for work in (self._disturb(faults), *(host.serve() for host in self.hosts)):
                    tasks.create_task(work)

        over = self._changes.until(lambda: self.status.phase == PHASE_DONE)
        await first_of(serve(), self._watch(), over)

    async def _watch(self) -> None:
        while True:
            with suppress(grpc.aio.AioRpcError):
                async for status in watch_status(SERVER, self._access):
                    self.status = status
                    self._changes.notify()
            await asyncio.sleep(0.2)

    async def _disturb(self, faults: int) -> None:
        """Faults fall due at random step counts, so training goes on among them. They overlap."""
        async with asyncio.TaskGroup() as outages:
            for step in sorted(self._rng.sample(range(1, FAULTY_STEPS), faults)):
                await self._changes.until(lambda step=step: self.status.env_steps >= step)
                host, kind = self._rng.choice(self.hosts), self._rng.choice(list(FAULTS))
                self.faults[kind] += 1
                print(f"{self.faults.total():3} {kind:10}{host.role:14}{headline(self.status)}")
                outages.create_task(FAULTS[kind](host, self._rng.uniform(1, LONGEST_OUTAGE)))
                await asyncio.sleep(self._rng.uniform(0.5, 2))


async def kill(host: Host, _: float) -> None:
    host.send(signal.SIGKILL)


async def pause(host: Host, seconds: float) -> None:
    host.send(signal.SIGSTOP)
    await asyncio.sleep(seconds)
    host.send(signal.SIGCONT)


async def partition(host: Host, seconds: float) -> None:
    host.plug(False)
    await asyncio.sleep(seconds)
    host.plug(True)


FAULTS = {"kill": kill, "pause": pause, "partition": partition}


def survive_faults(folder: Path, count: int, seed: int) -> bool:
    cluster = Cluster(folder, seed)
    asyncio.run(cluster.run(count))
    crashes = {h.role: n for h in cluster.hosts if (n := h.exits.keys() - {0, -signal.SIGKILL})}
    scoring = [*MULLZERO, "eval", str(folder), "--episodes", "100", "--json"]
    score = json.loads(subprocess.check_output(scoring))["mean_return"]
    status, stored = cluster.status, stored_steps(folder)
    counts = status.env_steps, stored, status.updates
    exact = counts == (status.env_steps_budget, status.env_steps_budget, status.updates_budget)
    print(f"{dict(cluster.faults)}: {status.outcome}, {headline(status)}, {stored:,} steps stored")
    print(f"Crashes of their own: {crashes or 'none'}. Mean of 100 fresh episodes: {score:.1f}")
    return cluster.faults.total() == count and exact and not crashes and score >= SOLVED


def train(folder: Path, kill_at: float = float("inf")) -> tuple[int, float]:
    """The exit status and CPU seconds. The kill goes by those, which other load does not shift."""
    command, used = [*MULLZERO, "train", *GROUP_RUN, "--run-dir", str(folder)], 0.0
    with folder.with_suffix(".log").open("ab") as log:
        process = psutil.Popen(command, stdout=log, stderr=log, start_new_session=True)
    try:
        while process.poll() is None and used < kill_at:
            time.sleep(0.1)
            with suppress(psutil.NoSuchProcess):
                used = sum(sum(each.cpu_times()[:4]) for each in (process, *process.children()))
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    return process.wait(), used


def stored_steps(folder: Path) -> int:
    with suppress(Exception), closing(connect(folder / "replay/steps.sqlite")) as journal:
        return journal.execute("SELECT count(*) FROM steps").fetchone()[0]
    return 0  # killed before replay had made its tables


def survive_group_kills(folder: Path, count: int, seed: int) -> bool:
    rng, (_, whole), finished = random.Random(seed), train(folder / "undisturbed"), 0
    for trial in range(1, count + 1):
        code = 0
        while code != -signal.SIGKILL:  # a run may end before its moment
            run = Path(tempfile.mkdtemp(prefix=f"{trial}-", dir=folder))
            code, used = train(run, rng.uniform(0, whole))
        checkpoints = sorted(run.glob("learner/checkpoint-*"))
        saved = int(checkpoints[-1].stem.rpartition("-")[2]) if checkpoints else 0
        code, _ = train(run)
        summary = json.loads((run / "summary.json").read_text()) if code == 0 else {}
        counts = summary.get("env_steps"), stored_steps(run), summary.get("updates")
        finished += counts == (GROUP_STEPS, GROUP_STEPS, GROUP_UPDATES)
        print(f"{trial:3} killed at {used / whole:4.0%}, update {saved:3}: exit {code}, {counts}")
    print(f"{finished} of {count} runs finished with exact counts.")
    return finished == count


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("trial", choices=("faults", "groups"))
    parser.add_argument("--count", type=int, help="default: 50 faults, or 20 groups")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.trial == "faults" and not arguments.isolated:
        isolate = ["unshare", "--user", "--map-root-user", "--net"]
        os.execvp("unshare", [*isolate, sys.executable, *sys.argv, "--isolated"])
    sys.stdout.reconfigure(line_buffering=True)
    folder = Path(tempfile.mkdtemp(prefix="mullzero-chaos-"))
    print(f"Runs and logs are in {folder}")
    trial, count = {"faults": (survive_faults, 50), "groups": (survive_group_kills, 20)}[
        arguments.trial
    ]
    sys.exit(not trial(folder, arguments.count or count, arguments.seed))


if __name__ == "__main__":
    main()
