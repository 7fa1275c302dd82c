"""The `mullzero` command on one of the soak's hosts, with its appends noted in the ledger.

Every process is forked from one that has imported this, so that a restart costs little.
"""

import gc
import multiprocessing
import os
import sys
import tempfile
import time
from pathlib import Path
from threading import Thread
from typing import Any

import grpc
import numpy as np

import mullzero
from mullzero import cli
from mullzero.rpc import channels
from mullzero.services.actor import service as actor
from mullzero.services.launcher.processes.roles import service_of
from mullzero.services.launcher.single import single_process
from mullzero.services.param_server.members import ROLES
from mullzero.services.reanalyzer.reanalyzer import Reanalyzer
from mullzero.services.replay.replay import Replay
from mullzero.v1.replay_pb2 import AppendRequest
from mullzero.v1.replay_pb2_grpc import ReplayServiceStub
from soak.ledger import Ledger
from soak.plan import TINY

_BATCH_SECONDS = 1.5  # in a free run, or the learner would end it before most of its faults


def run_command(words: list[str], proxy: tuple[str, int], log: Path, ledger: Ledger) -> None:
    with log.open("ab") as output:
        for stream in (1, 2):
            os.dup2(output.fileno(), stream)
    Thread(target=_end_with_the_soak, daemon=True).start()
    _call_through(*proxy)
    _note_calls(ledger)
    _note_turns(ledger)
    _slow_free_runs()
    sys.argv = ["mullzero", *words]
    cli.main()


def _warm_up() -> None:
    """Load the modules and kernels that each start would."""
    for role in ROLES:
        service_of(role)
    with tempfile.TemporaryDirectory() as folder:
        words = [*TINY[1:], "budget.env_steps=64"]
        mullzero.train(TINY[0], words, run_dir=folder, single_process=True, quiet=True)
    gc.freeze()


def _end_with_the_soak() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _call_through(host: str, port: int) -> None:
    os.environ["no_grpc_proxy"] = ""  # noqa: SIM112 - or gRPC would exempt those of no_proxy
    proxy = {"grpc.enable_http_proxy": 1, "grpc.http_proxy": f"http://{host}:{port}"}
    channels._CLIENT_OPTIONS[:] = (dict(channels._CLIENT_OPTIONS) | proxy).items()


def _note_calls(ledger: Ledger) -> None:
    def noting_stub(channel: grpc.aio.Channel) -> Any:
        stub: Any = ReplayServiceStub(channel)
        append = stub.Append

        async def noting(request: AppendRequest, **options: Any) -> None:
            packed = request.chunk.steps.next_frame
            frames = np.frombuffer(b"".join(packed.data), "V16").tolist()
            sent_at = ledger.note("sent", frames)
            try:
                await append(request, **options)
            except grpc.aio.AioRpcError as error:
                if error.code() == grpc.StatusCode.ABORTED:
                    ledger.note("refused", frames, sent_at)
                raise
            ledger.note("acknowledged", frames, sent_at)

        stub.Append = noting
        return stub

    vars(actor)["ReplayServiceStub"] = noting_stub


def _note_turns(ledger: Ledger) -> None:
    """In a single process, the actor calls replay itself."""

    class NotingReplay(Replay):
        def append(self, *request: Any) -> None:
            frames = request[3].steps.next_frame.tolist()
            sent_at = ledger.note("sent", frames)
            super().append(*request)
            ledger.note("acknowledged", frames, sent_at)

    vars(single_process)["Replay"] = NotingReplay


def _slow_free_runs() -> None:
    reanalyze = Reanalyzer.reanalyze

    def slowly(reanalyzer: Reanalyzer, *arguments: Any) -> Any:
        time.sleep(_BATCH_SECONDS * (reanalyzer._config.pace.scheme == "free"))
        return reanalyze(reanalyzer, *arguments)

    Reanalyzer.reanalyze = slowly  # type: ignore[method-assign,assignment]


_warm_up()
