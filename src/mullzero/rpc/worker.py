"""The life of every service but the parameter server: join, work, leave."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from threading import get_ident
from typing import TYPE_CHECKING, ClassVar, TypeVar

from pydantic import ValidationError

from mullzero.base.advice import deployment
from mullzero.base.waiting import first_of, standstill
from mullzero.config import Config
from mullzero.data.layout import Layout
from mullzero.errors import FatalError, MullZeroError, UsageError
from mullzero.rpc.access import client_access
from mullzero.rpc.addresses import split_address
from mullzero.rpc.guard import Guard
from mullzero.rpc.membership import Membership
from mullzero.rpc.server import Api, serve_grpc, serve_metrics
from mullzero.runs.crashes import describe_stall
from mullzero.runs.folder import RunFolder
from mullzero.runs.volume import Volume
from mullzero.spec import EnvSpec
from mullzero.telemetry import Meter
from mullzero.v1 import param_server_pb2 as pb

if TYPE_CHECKING:
    from mullzero.rpc.shared_env import SharedEnv

log = logging.getLogger(__name__)

T = TypeVar("T")

_CLOSE_SECONDS = 7.0


@dataclass(frozen=True, kw_only=True)
class ServeOptions:
    """What a service is told on its command line. All else comes from the run."""

    join: str = ""
    listen: str = "127.0.0.1:0"
    metrics_listen: str = "127.0.0.1:0"
    run_dir: Path | None = None
    token_file: Path | None = None
    tls_authority: Path | None = None
    device: str | None = None

    def __post_init__(self) -> None:
        for address in filter(None, (self.join, self.listen, self.metrics_listen)):
            split_address(address)


class Worker:
    """What a service has to work with, once it has joined a run."""

    def __init__(
        self,
        options: ServeOptions,
        membership: Membership,
        meter: Meter,
        shared_env: "SharedEnv | None",
    ) -> None:
        self.options, self.membership, self.meter = options, membership, meter
        self.shared_env = shared_env
        self.config, self.spec = _read_run(membership.run)
        if options.device and hasattr(section := getattr(self.config, meter.role), "device"):
            section = section.model_copy(update={"device": options.device})
            self.config = self.config.model_copy(update={meter.role: section})
        self.layout = Layout(self.config, self.spec)
        self.run_id, self.number = membership.run.run_id, membership.run.number
        self.standing = membership.identity.standing
        """Each heartbeat carries it."""
        self._job: object = None
        self._thread = shared_env.thread if shared_env else ThreadPoolExecutor(1, "compute")
        self._thread_id = self._thread.submit(get_ident).result()

    @property
    def folder(self) -> Path:
        """Where this service keeps its state."""
        if self.options.run_dir is None:
            raise UsageError(f"{self.meter.role} stores state. Give it a folder with --run-dir.")
        if deployment() == "compose":  # where one volume serves one run after another
            Volume(self.options.run_dir).bring_state(self.meter.role, self.run_id)
        return RunFolder(self.options.run_dir).of(self.meter.role)

    async def compute(self, work: Callable[[], T]) -> T:
        """Do `work` off the event loop, after any earlier work."""
        return await asyncio.wrap_future(self._thread.submit(self._do, work))

    async def watch(self) -> None:
        """Raises when one piece of work hangs."""
        await standstill(lambda: self._job, limit := self.config.watchdog.stall_seconds)
        work = f"The {self.meter.role} of {self.config.env.id}"
        raise MullZeroError(describe_stall(work, limit, self._thread_id))

    def _do(self, work: Callable[[], T]) -> T:
        self._job = object()
        try:
            with self.meter.timing("busy_seconds_total"):
                return work()
        finally:
            self._job = None


def _read_run(run: pb.AttendResponse) -> tuple[Config, EnvSpec]:
    try:
        return Config.model_validate_json(run.config), EnvSpec.model_validate_json(run.spec)
    except ValidationError as error:
        key = ".".join(map(str, error.errors()[0]["loc"]))
        raise UsageError(
            f"This release of MullZero cannot read {key or 'all'} of the run's config. "
            "Install the release that the parameter server has."
        ) from None


class Service(ABC):
    """A thin shell around the class that does the work. It is built on the compute thread."""

    role: ClassVar[str]
    leaves_at: ClassVar[int] = pb.PHASE_DONE
    reports_when_late: ClassVar[bool] = False
    """Whether it starts even after the run is over, to report its counts."""

    api: Api | None = None

    def __init__(self, worker: Worker) -> None:
        self.worker = worker
        if hasattr(getattr(worker.config, self.role), "device"):
            from mullzero.rpc.hardware import take_hardware  # Replay does without torch.

            worker.config = take_hardware(worker.config, worker.spec, worker.meter, worker.number)

    @abstractmethod
    async def run(self) -> None:
        """Work until cancelled."""

    async def close(self) -> None:  # noqa: B027
        """Save and release what there is."""


async def run_worker(
    kind: type[Service],
    options: ServeOptions,
    stop: asyncio.Event,
    shared_env: "SharedEnv | None" = None,
) -> None:
    """Serve until the run no longer needs this worker, or `stop` is set."""
    meter = Meter(kind.role)
    access = client_access(options.token_file, options.tls_authority)
    membership = Membership(options.join, access, meter)
    membership.identity.metrics_address = serve_metrics(options.metrics_listen, meter)
    attending = asyncio.create_task(membership.attend())
    try:
        joined = membership.changes.until(lambda: membership.run.run_id)
        await first_of(asyncio.shield(attending), stop.wait(), joined)
        if shared_env and membership.run.run_id:
            shared_env.is_shared = _read_run(membership.run)[0].env.instances == 1
        if membership.run.phase >= kind.leaves_at and not kind.reports_when_late:
            log.info("The run needs no %s any more.", kind.role)
        elif not stop.is_set():
            worker = Worker(options, membership, meter, shared_env)
            await first_of(_work(kind, worker, attending, stop), worker.watch())
    except FatalError as error:
        await membership.report_failure(error)
        raise
    finally:
        await membership.leave(attending)


async def _run(service: Service) -> None:
    try:
        await service.run()
    except UsageError as error:  # whose exit status says that nothing was changed
        raise FatalError(str(error)) from error


async def _work(
    kind: type[Service], worker: Worker, attending: asyncio.Task[None], stop: asyncio.Event
) -> None:
    membership = worker.membership
    building = asyncio.create_task(worker.compute(lambda: kind(worker)))
    await first_of(asyncio.shield(building), stop.wait())
    if not building.done():
        return
    service = building.result()
    guard = Guard(membership.access, worker.meter)
    async with serve_grpc(worker.options.listen, service.api, guard, worker.config.tls) as address:
        membership.announce(address)
        log.info("Serving on %s, with metrics on %s.", address, membership.identity.metrics_address)
        over = membership.changes.until(lambda: membership.run.phase >= kind.leaves_at)
        await first_of(
            guard.fatal_error(), _run(service), asyncio.shield(attending), stop.wait(), over
        )
    # Reached on a clean stop alone: after an error, the last saved state is the good one.
    try:
        await asyncio.wait_for(service.close(), _CLOSE_SECONDS)
    except TimeoutError:
        log.warning("Stopping took over %g s, so what was not saved is lost.", _CLOSE_SECONDS)
