"""A service in a container. Its engine restarts it whatever happens, so the run keeps count."""

import json
import socket
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from zlib import crc32

import grpc

from mullzero.base.files import write_atomically
from mullzero.errors import FatalError, MullZeroError
from mullzero.rpc.access import client_access
from mullzero.rpc.channels import connect
from mullzero.rpc.worker import ServeOptions
from mullzero.runs.crashes import Crashes, cause_of, exit_code_of, is_worth_a_restart
from mullzero.runs.folder import RunFolder
from mullzero.runs.record import RunRecord
from mullzero.v1 import param_server_pb2 as pb
from mullzero.v1.param_server_pb2_grpc import ParamServerServiceStub

_REPORT_SECONDS = 2.0


@asynccontextmanager
async def reporting(role: str, options: ServeOptions) -> AsyncIterator[None]:
    """Around a worker's whole life: too little memory may kill it as soon as it imports torch."""

    async def report(exit_code: int | None = None, cause: str = "") -> str:
        news = pb.ReportProcessRequest(
            role=role, host=socket.gethostname(), exit_code=exit_code, cause=cause
        )
        with suppress(grpc.aio.AioRpcError, MullZeroError):  # The worker says what it waits for.
            access = client_access(options.token_file, options.tls_authority)
            async with connect(options.join, access) as peer:
                answer = await peer.stub(ParamServerServiceStub).ReportProcess(
                    news, timeout=_REPORT_SECONDS
                )
            return str(answer.failure)
        return ""

    if failure := await report():
        raise FatalError(f"The run has failed. {failure}")
    try:
        yield
    except (Exception, SystemExit) as error:
        await report(exit_code_of(error), cause_of(error))
        raise
    await report(0)


class ServerCrashes:
    """The parameter server has nobody to tell, so it keeps a file in its container."""

    def __init__(self, run_dir: Path | None) -> None:
        self._run_dir, self._crashes = run_dir, Crashes()
        self._file = Path(tempfile.gettempdir(), f"mullzero-{crc32(str(run_dir).encode())}.json")

    def begin(self, max_restarts: int) -> bool:
        """Whether this start follows a crash. Raises if that was one too many."""
        if is_restart := self._file.exists():
            self._crashes, reached = Crashes(**json.loads(self._file.read_bytes())), 0
            if self._run_dir and (path := RunFolder(self._run_dir).record).exists():
                record = RunRecord.load(path)
                reached = record.env_steps + record.updates
                max_restarts = record.config.watchdog.max_restarts
            cause = self._crashes.add_restart(reached)
            if self._crashes.in_a_row > max_restarts:
                self.end()
                raise FatalError(f"The parameter server keeps crashing. {cause}")
        self._save()
        return is_restart

    @contextmanager
    def noting_errors(self) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            if is_worth_a_restart(error):
                self._crashes.cause = cause_of(error)
                self._save()
            else:
                self.end()
            raise

    def end(self) -> None:
        self._file.unlink(missing_ok=True)

    def _save(self) -> None:
        write_atomically(self._file, json.dumps(vars(self._crashes)).encode())
