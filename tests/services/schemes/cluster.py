"""The real services over real gRPC, all in the test's process, and a record of what replay saw."""

import asyncio
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace

from harness import PATIENCE, SMALL

from mullzero.config import load_config
from mullzero.data.versions import update_of
from mullzero.rpc.access import client_access
from mullzero.rpc.status import watch_status
from mullzero.rpc.worker import ServeOptions
from mullzero.runs.folder import RunFolder
from mullzero.services.launcher.processes.roles import runner_of
from mullzero.services.param_server.service import run_param_server
from mullzero.services.replay.replay import Replay

ALL = ("replay", "learner", "actor", "reanalyzer", "evaluator")


def small(*overrides):
    """200 steps of warm-up, then 400 steps and 100 updates."""
    return load_config("cartpole", [*SMALL, *overrides])


class Cluster:
    def __init__(self, folder, tasks):
        self.folder, self._tasks = folder, tasks
        self.stop, self.workers = asyncio.Event(), []

    def start(self, *roles):
        options = ServeOptions(join=self.address, token_file=self.folder.token)
        for role in roles:
            working = runner_of(role)(replace(options, run_dir=self.folder.path), self.stop)
            self.workers.append(self._tasks.create_task(working))

    @property
    def address(self):
        return self.folder.address.read_text()

    async def until(self, condition):
        """Wait for the run's status to meet a condition."""
        access = client_access(self.folder.token, None)
        async with aclosing(watch_status(self.address, access)) as statuses:
            async for status in statuses:
                if condition(status):
                    return

    async def finish(self):
        """Wait for every worker to leave of its own accord."""
        await asyncio.gather(*self.workers)


@asynccontextmanager
async def cluster(path, config):
    """A parameter server. Leaving the block stops the workers, and then that."""
    folder, stop = RunFolder(path), asyncio.Event()
    async with asyncio.timeout(PATIENCE), asyncio.TaskGroup() as tasks:
        tasks.create_task(run_param_server(config, folder, ServeOptions(), stop))
        while not folder.address.exists():  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        yield (running := Cluster(folder, tasks))
        running.stop.set()
        await running.finish()
        stop.set()


def run_to_the_end(path, config, roles=ALL):
    async def run():
        async with cluster(path, config) as running:
            running.start(*roles)
            await running.finish()

    asyncio.run(run())


class Recording:
    """What replay was told and what it handed out, in order."""

    def __init__(self, monkeypatch):
        self.steps = []  # for each: the updates behind its weights, and those made when it came
        self.updates = []  # for each: the steps that were stored when it was reported
        self.trained = []  # for each update: the ids of its steps
        append, note_updates = Replay.append, Replay.note_updates

        def appending(replay, actor_id, token, sequence, chunk, abandoned):
            append(replay, actor_id, token, sequence, chunk, abandoned)
            versions = chunk.steps.version.tolist()
            self.steps += [(update_of(version), len(self.updates)) for version in versions]

        def noting(replay, epoch, updates, priorities):
            note_updates(replay, epoch, updates, priorities)
            if priorities is not None:
                self.updates.append(replay.env_steps)
                self.trained.append(priorities.step_id.tolist())

        monkeypatch.setattr(Replay, "append", appending)
        monkeypatch.setattr(Replay, "note_updates", noting)
