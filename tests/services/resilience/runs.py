"""A small real run of the environment that numbers its steps, and ways to look into it."""

import asyncio
import sqlite3
from contextlib import aclosing, closing, suppress

import grpc
import numpy as np
import psutil
from harness import ROOT, SMALL, background, mullzero

from mullzero.rpc.access import client_access
from mullzero.rpc.status import watch_status


class NumberedRun:
    def __init__(self, scratch, *overrides, authority=None):
        self.folder = scratch / "mon été 1"
        self._switches, self._authority = scratch / "switches", authority
        self._switches.mkdir()
        self.source = (
            *("services.resilience.envs:Numbered", f"env.kwargs.switches={self._switches}", *SMALL),
            *("budget.warmup_steps=64", "budget.updates_per_step=0.125", *overrides),
        )

    def switch(self, name, on=True):
        (self._switches / name).touch() if on else (self._switches / name).unlink()

    def start(self, *overrides, **options):
        return background(*self._train(overrides), cwd=ROOT / "tests", **options)

    def train(self, *overrides, **options):
        return mullzero(*self._train(overrides), cwd=ROOT / "tests", check=False, **options)

    @property
    def access(self):
        return client_access(self.folder / "token", self._authority)

    def status(self):
        """As the parameter server tells it, or None if that is down."""

        async def ask():
            address = (self.folder / "address").read_text()
            async with aclosing(watch_status(address, self.access)) as statuses:
                return await anext(statuses)

        with suppress(FileNotFoundError, grpc.aio.AioRpcError):
            return asyncio.run(ask())

    def status_when(self, condition, train):
        return train.wait_for(lambda: (status := self.status()) and condition(status) and status)

    def _train(self, overrides):
        return "train", *self.source, *overrides, "--run-dir", self.folder


def stored_frames(folder):
    """The observation after each step that is on disk, in order."""
    with closing(sqlite3.connect(folder / "replay/steps.sqlite")) as journal:
        rows = journal.execute("SELECT frame FROM steps ORDER BY id").fetchall()
    return [tuple(np.frombuffer(frame, np.float32).tolist()) for (frame,) in rows]


def serving(status):
    """The process of each role that has started."""
    return {worker.role: worker.pid for worker in status.workers if worker.address}


def alive(processes):
    def lives(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return list(filter(lives, processes))
