"""`mullzero status`"""

import asyncio
import json
import time
from argparse import Namespace
from contextlib import aclosing, suppress
from itertools import groupby
from pathlib import Path
from statistics import mean
from typing import Any

import grpc

from mullzero.base.files import is_owned
from mullzero.errors import MullZeroError, UsageError
from mullzero.rpc.access import Access, client_access
from mullzero.rpc.addresses import split_address
from mullzero.rpc.status import headline, phase_name, watch_status
from mullzero.runs.folder import RunFolder
from mullzero.runs.record import RunRecord
from mullzero.v1.param_server_pb2 import WatchStatusResponse, Worker

_PATIENCE_SECONDS = 5.0


def run(arguments: Namespace) -> int:
    if (arguments.path is None) == (arguments.join is None):
        raise UsageError("Give either a run's folder or --join HOST:PORT.")
    if arguments.join:
        split_address(arguments.join)
        access = client_access(arguments.token_file, arguments.tls_authority)
        status = asyncio.run(_ask(arguments.join, access))
    else:
        status = _status_of(RunFolder(arguments.path), arguments)
    print(json.dumps(_plain(status), indent=2) if arguments.json else _describe(status))
    return 0


def _status_of(folder: RunFolder, arguments: Namespace) -> WatchStatusResponse:
    """From the parameter server if it answers, and else from what it stored."""
    folder.require_run()
    record = RunRecord.load(folder.record)
    status = record.status()
    # A killed server leaves its address behind, and by now that may be somebody else's.
    if is_owned(folder.of("param_server")):
        recent = time.time() - _PATIENCE_SECONDS
        with suppress(FileNotFoundError, UnreachableError):
            if folder.status.exists() and folder.status.stat().st_mtime > recent:
                return WatchStatusResponse.FromString(folder.status.read_bytes())
            address, tls = folder.address.read_text(), record.config.tls
            authority = arguments.tls_authority or (Path(tls.authority) if tls else None)
            access = client_access(arguments.token_file or folder.token, authority)
            return asyncio.run(_ask(address, access))
        status.verdict = "Running, but not answering: these are the counts that it last stored."
    elif status.outcome:
        status.verdict = "The run is over."
    elif is_owned(folder.path):
        status.verdict = "Starting."
    else:
        status.verdict = "Not running: `train` resumes it."
        if cause := folder.read_failure():
            status.outcome, status.cause = "failed", cause
    return status


class UnreachableError(MullZeroError):
    """No parameter server answers."""


async def _ask(address: str, access: Access) -> WatchStatusResponse:
    try:
        async with aclosing(watch_status(address, access)) as statuses:
            return await asyncio.wait_for(anext(statuses), _PATIENCE_SECONDS)
    except grpc.aio.AioRpcError as error:
        if error.code() != grpc.StatusCode.UNAVAILABLE:
            raise UsageError(f"{address} turned us away. {error.details()}") from None
        reason = error.details()
    except TimeoutError:
        reason = f"no answer in {_PATIENCE_SECONDS:g} s"
    raise UnreachableError(
        f"No parameter server answers at {address} ({reason}). Check the address, and give "
        "--tls-authority if the run uses TLS."
    )


def _plain(message: Any) -> dict[str, Any]:
    """Protobuf's own JSON would turn the counts into strings."""
    plain = {}
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if field.name == "workers":
            value = [_plain(worker) for worker in value]
        elif field.message_type and field.message_type.GetOptions().map_entry:
            value = dict(sorted(value.items()))
        elif field.name == "standing":
            value = _plain(value)
        elif field.name == "phase":
            value = phase_name(value)
        elif field.has_presence and not message.HasField(field.name):
            value = None
        plain[field.name] = value
    return plain


def _describe(status: WatchStatusResponse) -> str:
    lines = [f"{status.outcome or phase_name(status.phase)}  {headline(status)}"]
    lines.append(status.cause or status.verdict)
    for worker in status.workers:
        waiting = f"  waiting for {worker.waiting_for}" if worker.waiting_for else ""
        lines.append(
            f"  {worker.role:<13}{worker.host}  pid {worker.pid:<8}{worker.address}{waiting}"
        )
    on_gpus = (worker for worker in status.workers if "gpu_busy_ratio" in worker.metrics)
    for (host, number), group in groupby(sorted(on_gpus, key=_gpu), _gpu):
        workers = list(group)
        busy = mean(worker.metrics["gpu_busy_ratio"] for worker in workers)
        roles = ", ".join(dict.fromkeys(worker.role for worker in workers))
        lines.append(f"  {f'GPU {number}':<13}{host}  busy {busy:.0%}  ({roles})")
    return "\n".join(lines)


def _gpu(worker: Worker) -> tuple[str, int]:
    return worker.host, int(worker.metrics["gpu_number"])
