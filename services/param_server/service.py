"""The parameter server as a process. It stays up when the run is over, to tell latecomers so."""

import asyncio
import json
import logging
import time
from collections.abc import Mapping
from contextlib import closing

from mullzero.base.advice import deployment
from mullzero.base.files import write_atomically
from mullzero.base.waiting import first_of, standstill
from mullzero.config import Config
from mullzero.envs import describe
from mullzero.errors import FatalError
from mullzero.rpc.access import Access, ensure_token, share_authority
from mullzero.rpc.addresses import reachable
from mullzero.rpc.guard import Guard
from mullzero.rpc.server import Api, serve_grpc, serve_metrics
from mullzero.rpc.status import this_process
from mullzero.rpc.tls import check_tls
from mullzero.rpc.worker import ServeOptions
from mullzero.runs.folder import RunFolder
from mullzero.runs.record import Origin
from mullzero.runs.starting import run_spec
from mullzero.runs.tracking.processes import Trackers, check_trackers
from mullzero.spec import EnvSpec
from mullzero.store.backup import keep_ticking
from mullzero.telemetry import Meter
from mullzero.v1 import param_server_pb2 as pb
from mullzero.v1.param_server_pb2_grpc import add_ParamServerServiceServicer_to_server

from .info import InfoGauges
from .progress_log import log_progress
from .run import Run
from .servicer import ParamServerServicer

log = logging.getLogger(__name__)

_TICK_SECONDS = 1.0
_SCALARS_SECONDS = 2.0
_SAVE_SECONDS = 10.0
_LINGER_SECONDS = 3.0


async def run_param_server(
    config: Config,
    folder: RunFolder,
    options: ServeOptions,
    stop: asyncio.Event,
    origin: Origin | None = None,
    *,
    spec: EnvSpec | None = None,
    code: Mapping[str, str] | None = None,
    tracked: bool = True,
) -> None:
    """`tracked` is false under the launcher, which sees to the trackers itself."""
    meter = Meter("param_server")
    if config.tls:
        check_tls(config.tls)
    check_trackers(config)
    spec = spec or run_spec(config, describe(config.env))
    with (
        Trackers(lambda: True) as trackers,
        closing(Run(config, spec, folder, origin, code)) as run,
    ):
        if tracked:
            trackers.follow(run.record, folder)
        (token := options.token_file or folder.token).parent.mkdir(parents=True, exist_ok=True)
        access = Access(ensure_token(token), run.record.run_id)
        if deployment():
            share_authority(config.tls.authority if config.tls else None, token)
        identity = this_process(meter.role)
        identity.metrics_address = serve_metrics(options.metrics_listen, meter)
        servicer = ParamServerServicer(run, identity)
        api = Api(
            "mullzero.v1.ParamServerService", servicer, add_ParamServerServiceServicer_to_server
        )
        guard = Guard(access, meter)
        async with serve_grpc(options.listen, api, guard, config.tls) as identity.address:
            write_atomically(folder.address, reachable(identity.address, "127.0.0.1").encode())
            log.info(
                "Serving on %s, with metrics on %s.", identity.address, identity.metrics_address
            )
            try:
                await first_of(
                    guard.fatal_error(),
                    _until_stopped(servicer, stop),
                    log_progress(run, servicer),
                    _keep_measuring(run, servicer, meter),
                    _keep_noticing_standstills(servicer, config.watchdog.stall_seconds),
                    _keep_discoverable(servicer, folder),
                    _keep_history(run, servicer),
                    keep_ticking(run.backup, meter),
                    _tell_the_end(run, servicer, trackers),
                )
            except FatalError as error:
                run.failure = run.failure or str(error)
                raise
            finally:
                trackers.end(run.record.summary(run.outcome or "interrupted"))
                folder.address.unlink(missing_ok=True)
                folder.discovery.unlink(missing_ok=True)


async def _until_stopped(servicer: ParamServerServicer, stop: asyncio.Event) -> None:
    """If all were told to stop at once, the last counts and weights are still on their way."""
    await stop.wait()
    await servicer.changes.until(lambda: not servicer.members.addresses(), _LINGER_SECONDS)


async def _tell_the_end(run: Run, servicer: ParamServerServicer, trackers: Trackers) -> None:
    """The server stays up, so they cannot wait for its exit."""
    await servicer.changes.until(lambda: run.outcome)
    await servicer.changes.until(lambda: not servicer.members.addresses(), _LINGER_SECONDS)
    trackers.end(run.record.summary(run.outcome))
    await asyncio.Future()


async def _keep_measuring(run: Run, servicer: ParamServerServicer, meter: Meter) -> None:
    meter.registry.register(info := InfoGauges())
    while True:
        info.scalars = {**servicer.members.metrics(), **run.eval_info}
        status = servicer.status()
        names = ("phase", "env_steps_budget", "updates_budget")
        scores = (name for name in ("eval_return", "best_return") if status.HasField(name))
        meter.record({name: getattr(status, name) for name in (*names, *scores)})
        meter.record({**status.matches, **run.choice})
        meter.record({"failed": float(bool(status.cause)), "diverged": float(servicer.diverged)})
        await asyncio.sleep(_TICK_SECONDS)


async def _keep_noticing_standstills(servicer: ParamServerServicer, seconds: float) -> None:
    """Services that wait for each other all send heartbeats. Only the counts give them away."""

    def counts() -> tuple[int, int] | None:
        status = servicer.status()
        is_due = status.phase < pb.PHASE_FINAL_EVALUATION
        return (status.env_steps, status.updates) if is_due else None

    while True:
        await standstill(counts, seconds)
        verdict = servicer.status().verdict
        log.warning("No step or update has been made for %g s. %s", seconds, verdict)
        await servicer.changes.from_value(counts(), counts)


async def _keep_discoverable(servicer: ParamServerServicer, folder: RunFolder) -> None:
    def groups() -> list[dict[str, object]]:
        return [
            {
                "targets": [reachable(worker.metrics_address, "127.0.0.1")],
                "labels": {"job": worker.role},
            }
            for worker in servicer.workers()
            if worker.metrics_address
        ]

    listed = groups()
    while True:
        write_atomically(folder.discovery, json.dumps(listed, indent=2).encode())
        listed = await servicer.changes.from_value(listed, groups)


async def _keep_history(run: Run, servicer: ParamServerServicer) -> None:
    saved_at = time.monotonic()
    while not run.outcome:
        await servicer.changes.until(lambda: run.outcome, _SCALARS_SECONDS)
        if servicer.members:
            run.log(servicer.members.metrics())
        if time.monotonic() - saved_at >= _SAVE_SECONDS:
            run.save()
            saved_at = time.monotonic()
    await asyncio.Future()
