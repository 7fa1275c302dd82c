"""One run under its faults, and what came of it."""

import asyncio
import json
import time
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any

from mullzero.base.waiting import Changes, first_of, standstill
from mullzero.rpc.access import ensure_token
from mullzero.runs.folder import RunFolder
from soak.checker import check, stored_steps
from soak.host import Host
from soak.ledger import Ledger
from soak.network import EVERYONE, Network
from soak.plan import STORE_SECONDS, Fault, Plan

_HANG_SECONDS = 90.0
_UPLOAD_SECONDS = 1.0
"""What a save may take, beyond the store's interval."""


class Trial:
    def __init__(self, plan: Plan, folder: Path, network: Network) -> None:
        self._plan, self._folder, self._network = plan, folder, network
        self._ledger, self._changes = Ledger(folder / "ledger.jsonl"), Changes()
        ensure_token(folder / "token")
        self._hosts = {
            name: Host(folder / name, self._command(name), proxy, self._ledger, self._changes)
            for name, proxy in network.proxies.items()
        }
        self._sent, self._faults = set[str](), Counter[str]()
        self._outages, self._has_hung = 0, False

    async def run(self) -> dict[str, Any]:
        started = time.monotonic()
        await first_of(
            *(host.serve() for host in self._hosts.values()),
            self._disturb(),
            self._count_steps(),
            self._notice_a_hang(),
            self._changes.until(lambda: self._is_over() or self._crashes()),
        )
        return self._judge() | {"seconds": round(time.monotonic() - started)}

    def _command(self, name: str) -> list[str]:
        source, addresses = self._plan.source(self._folder / "store"), self._network.addresses
        if name == "train":
            return ["train", *source, "--single-process"]
        server = f"{addresses['param_server']}:7070"
        words = ["serve", name.partition("-")[0]]
        if name == "param_server":
            words += [*source, "--listen", server]
        else:  # Replay comes back at its old address, and the learner at a new one.
            words += [
                "--join",
                server,
                "--listen",
                f"{addresses[name]}:{7070 * (name == 'replay')}",
            ]
        return [*words, "--token-file", str(self._folder / "token"), "--threads", "1"]

    async def _disturb(self) -> None:
        async with asyncio.TaskGroup() as outages:
            for fault in self._plan.faults():
                if await self._until_due(fault):
                    self._faults[fault.kind] += 1
                    with (self._folder / "faults.log").open("a") as log:
                        print(time.strftime("%X"), fault, file=log)
                    outages.create_task(self._inflict(fault))
        await asyncio.Future()

    async def _until_due(self, fault: Fault) -> bool:
        """Whether a process is there to meet it. No other fault counts."""
        await self._changes.until(lambda: len(self._sent) >= fault.step)
        await asyncio.sleep(fault.delay)
        hosts = self._victims(fault)
        await self._changes.until(lambda: all(host.pid or host.has_left for host in hosts))
        return any(host.pid for host in hosts)

    def _victims(self, fault: Fault) -> list[Host]:
        return [host for name, host in self._hosts.items() if fault.host in (name, EVERYONE)]

    async def _inflict(self, fault: Fault) -> None:
        if fault.kind == "kill":
            self._hosts[fault.host].kill()
        elif fault.kind == "disk":
            for host in self._victims(fault):
                host.lose_disk()
            for host in self._hosts.values():  # The run may go back to before they left.
                host.has_left = False
        else:
            pause, cut = self._hosts[fault.host].paused, self._network.partition
            self._outages += 1
            with pause() if fault.kind == "pause" else cut(fault.host, fault.peer):
                await asyncio.sleep(fault.seconds)
            self._outages -= 1
        self._changes.notify()

    async def _count_steps(self) -> None:
        offset = 0
        while True:
            entries, offset = self._ledger.read(offset)
            self._sent.update(step for entry in entries for step in entry.steps)
            self._changes.notify()
            await asyncio.sleep(0.1)

    async def _notice_a_hang(self) -> None:
        def mark() -> tuple[int, int] | None:
            return None if self._outages else (len(self._sent), self._faults.total())

        await standstill(mark, _HANG_SECONDS)
        self._has_hung = True

    def _is_over(self) -> bool:
        """The parameter server stays up."""
        return all(host.has_left for name, host in self._hosts.items() if name != "param_server")

    def _exits(self) -> list[tuple[int, str]]:
        hosts = self._hosts.items()
        return [(code, f"{name}: {words}") for name, host in hosts for code, words in host.exits]

    def _crashes(self) -> list[str]:
        """A service may ask for a restart, with status 1 and a reason. No other end is sound."""
        exits = self._exits()
        return [f"{words} ({code})" for code, words in exits if code != 1 or "Traceback" in words]

    def _judge(self) -> dict[str, Any]:
        plan, disks = self._plan, {name: RunFolder(host.disk) for name, host in self._hosts.items()}
        server, replay = (disks.get(name) or disks["train"] for name in ("param_server", "replay"))
        journal = replay.of("replay") / "steps.sqlite"
        stored = stored_steps(journal) if journal.exists() else []
        tally = check(self._ledger.read()[0], stored, STORE_SECONDS + _UPLOAD_SECONDS)
        summary = json.loads(server.summary.read_text()) if server.summary.exists() else {}
        ending = summary.get("status"), summary.get("updates")
        # A free run ends with its last update, and a disk that is lost after that is not refilled.
        least = 0 if plan.scheme == "free" else plan.steps - tally.excused
        problems = {
            "It hung.": self._has_hung,
            "Steps are lost, doubled or unasked.": not tally.is_sound,
            f"It ended as {ending}.": ending != ("completed", plan.updates),
            "The steps miss the budget.": not least <= tally.stored <= plan.steps,
        }
        learner = self._folder / "learner.log"
        return {
            **{name: getattr(plan, name) for name in ("seed", "scheme", "direct", "store")},
            "faults": dict(self._faults),
            **asdict(tally),
            "held_back": self._network.held_back,
            "groups": learner.read_text().count("Broadcasting") if learner.exists() else 0,
            "restarts": [words for _, words in self._exits()],
            "problems": [*self._crashes(), *(text for text, holds in problems.items() if holds)],
        }
