"""Runs every service as a local process, until the run ends one way or another."""

import asyncio
import shlex
import signal
import socket
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import grpc

from mullzero.base.machine import available_cores
from mullzero.base.waiting import Changes, first_of
from mullzero.config import Config
from mullzero.errors import FatalError
from mullzero.rpc.access import client_access, ensure_token
from mullzero.rpc.status import watch_status
from mullzero.runs.folder import RunFolder
from mullzero.runs.scaling import Scaling
from mullzero.store.backup import LAST_UPLOAD_SECONDS
from mullzero.v1 import param_server_pb2 as pb

from ..describer import EnvDescriber
from ..progress import Progress
from .child import Child
from .cores import share_cores

Listener = Callable[[pb.WatchStatusResponse], None]

_RETRY_SECONDS = 0.1
_HEARING_SECONDS = 2.0
_USUAL_START_SECONDS = 8.0
_WORKERS_STOP_SECONDS = 7.5
_SERVER_STOP_SECONDS = 1.5


class Supervisor:
    """The parameter server starts first and stops last, so that it hears the final counts."""

    def __init__(
        self,
        config: Config,
        folder: RunFolder,
        progress: Progress,
        address: str,
        describer: EnvDescriber,
    ) -> None:
        self._config, self._folder = config, folder
        self._progress, self._address, self._describer = progress, address, describer
        ensure_token(folder.token)
        authority = Path(config.tls.authority) if config.tls else None
        self._access = client_access(folder.token, authority)
        self._joining = {"join": address, "token_file": str(folder.token)}
        self._joining |= {"tls_authority": str(authority)} if authority else {}
        self.status, self._changes = pb.WatchStatusResponse(), Changes()
        self._furthest, self._heard_at = 0, 0.0
        self._server = self._child("param_server", "param_server", 1, listen=address)
        self._scaling = Scaling(config, cores := available_cores())
        replicas = {"actor": config.actor.replicas, "reanalyzer": self._scaling.started}
        threads = share_cores(cores, actor=config.actor.replicas, reanalyzer=self._scaling.most)
        self._reanalyzer_threads = threads["reanalyzer"]
        if config.env.instances == 1:  # The actor's process is the evaluator's too.
            del threads["evaluator"]
        elif not config.budget.env_steps:  # offline
            replicas["actor"] = 0
        self._workers: dict[Child, str] = {}
        for role in threads:
            for number in range(replicas.get(role, 1)):
                name = f"{role}-{number}" if role in replicas else role
                self._workers[self._child(role, name, threads[role], **self._joining)] = role

    async def run(self, interrupted: asyncio.Event, listener: Listener | None = None) -> None:
        """Returns when the run is over or `interrupted` is set. Raises the cause of a failure."""
        children = [self._server, *self._workers]
        tasks = [
            asyncio.create_task(child.keep_running(self._config.watchdog, lambda: self._furthest))
            for child in children
        ]
        tasks.append(growing := asyncio.create_task(self._keep_adding_reanalyzers()))
        tasks.append(watching := asyncio.create_task(self._keep_watching(listener)))
        asyncio.get_running_loop().call_later(_USUAL_START_SECONDS, self._explain_a_slow_start)
        flags = (f"--{k.replace('_', '-')} {shlex.quote(v)}" for k, v in self._joining.items())
        self._progress.tell(f"To add a reanalyzer: mullzero serve reanalyzer {' '.join(flags)}")
        try:
            over = self._changes.until(lambda: self.status.phase == pb.PHASE_DONE)
            guards = map(self._guard, children)
            await first_of(over, interrupted.wait(), self._first_failure(tasks), *guards)
        finally:
            self._scaling.most = 0
            self._server.retire()  # A signal to the whole group stops it too, and that is no crash.
            await self._stop(list(self._workers), _WORKERS_STOP_SECONDS)
            uploading = LAST_UPLOAD_SECONDS + 1 if self._config.store.url else 0
            await self._stop([self._server], _SERVER_STOP_SECONDS + uploading)
            watching.cancel()
            growing.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        if self.status.cause:
            raise FatalError(self.status.cause)

    def _child(self, role: str, name: str, threads: int, **options: str) -> Child:
        options["run_dir"] = str(self._folder.path)
        order = {"role": role, "threads": threads, "options": options}
        idle = self._describer.hand_over() if role == "actor" else None
        log, fork_server = self._folder.logs / f"{name}.log", self._describer.fork_server
        assert fork_server is not None
        return Child(fork_server, order, log, self._progress.tell, idle)

    async def _keep_adding_reanalyzers(self) -> None:
        """Raises when one of them cannot be kept running."""
        await self._changes.until(lambda: self._scaling.adds_one(self.status, time.monotonic()))
        name = f"reanalyzer-{self._scaling.started - 1}"
        self._progress.tell(f"Starting {name}: the learner waits, and the machine has room.")
        child = self._child("reanalyzer", name, self._reanalyzer_threads, **self._joining)
        self._workers[child] = "reanalyzer"
        running = child.keep_running(self._config.watchdog, lambda: self._furthest)
        await asyncio.gather(running, self._guard(child), self._keep_adding_reanalyzers())

    async def _first_failure(self, tasks: list[asyncio.Task[None]]) -> None:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
        for task in done:
            task.result()

    async def _keep_watching(self, listener: Listener | None) -> None:
        while True:
            with suppress(grpc.aio.AioRpcError):
                async for status in watch_status(
                    self._address, self._access, follow_steps=bool(listener)
                ):
                    self._hear(status)
                    if listener:
                        listener(status)
            await asyncio.sleep(_RETRY_SECONDS)

    def _explain_a_slow_start(self) -> None:
        if not self.status.run_id:
            self._progress.tell("Still starting. The first run on a machine compiles the search.")

    def _hear(self, status: pb.WatchStatusResponse) -> None:
        self.status, self._heard_at, host = status, time.monotonic(), socket.gethostname()
        self._furthest = max(self._furthest, status.env_steps + status.updates)
        heard = {w.pid for w in status.workers if w.host == host and w.silent_seconds < 2}
        for child in (self._server, *self._workers):
            child.heartbeats += child.pid in heard
        spent = ("reanalyzer",) if self._config.env.instances == 1 else ("actor", "reanalyzer")
        for child, role in self._workers.items():
            if role in spent and status.phase >= pb.PHASE_FINAL_EVALUATION:
                child.retire()
        self._progress.show(status)
        self._changes.notify()

    async def _guard(self, child: Child) -> None:
        """Kill it if it is silent for too long. Only the parameter server can hear the others."""

        def hearing() -> bool:
            return child is self._server or time.monotonic() - self._heard_at < _HEARING_SECONDS

        await child.keep_guard(self._config.watchdog.stall_seconds + _HEARING_SECONDS, hearing)

    async def _stop(self, children: list[Child], seconds: float) -> None:
        for child in children:
            child.retire()
            child.send(signal.SIGTERM)
            child.send(signal.SIGCONT)
        ending = asyncio.gather(*(child.finished.wait() for child in children))
        if not (await asyncio.wait([ending], timeout=seconds))[0]:
            for child in filter(lambda child: child.pid, children):
                self._progress.tell(f"Killing {child.name}, which did not stop in {seconds:g} s.")
                child.send(signal.SIGKILL)
            await ending


@contextmanager
def reserved_address() -> Iterator[str]:
    """A free loopback port that stays ours while the parameter server restarts."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        port = holder.getsockname()[1]
        if sys.platform != "linux":  # only Linux lets a server bind beside a socket that is idle
            holder.close()
        yield f"127.0.0.1:{port}"
