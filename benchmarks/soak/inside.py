"""The `mullzero` command on one of the soak's hosts, with its appends noted in the ledger.

Every process is forked from one that has imported this, so that a restart costs little.
"""

import ctypes
import gc
import os
import sys
import time
from pathlib import Path
from typing import Any

import grpc
import numpy as np

from mullzero import cli
from mullzero.models.interpreted import load_kernels
from mullzero.services.actor import service as actor
from mullzero.services.launcher import single_process
from mullzero.services.launcher.roles import service_of
from mullzero.services.param_server.roster import ROLES
from mullzero.services.reanalyzer.reanalyzer import Reanalyzer
from mullzero.services.replay.replay import Replay
from mullzero.v1.replay_pb2 import AppendRequest
from mullzero.v1.replay_pb2_grpc import ReplayServiceStub
from soak.ledger import Ledger

_CLONE_NEWNET = 0x40000000
_BATCH_SECONDS = 0.3  # or a learner that waits for no actor would end the run at once

for _role in ROLES:
    service_of(_role)
load_kernels()
gc.freeze()


def run_command(words: list[str], namespace: Path, log: Path, ledger: Ledger) -> None:
    with namespace.open() as network, log.open("ab") as output:
        if ctypes.CDLL(None).setns(network.fileno(), _CLONE_NEWNET):
            raise OSError(f"Cannot enter {namespace}.")
        for stream in (1, 2):
            os.dup2(output.fileno(), stream)
    _note_calls(ledger)
    _note_turns(ledger)
    if "reanalyzer" in words:
        _slow_reanalysis()
    sys.argv = ["mullzero", *words]
    cli.main()


def _note_calls(ledger: Ledger) -> None:
    def noting_stub(channel: grpc.aio.Channel) -> Any:
        stub: Any = ReplayServiceStub(channel)
        append = stub.Append

        async def noting(request: AppendRequest, **options: Any) -> None:
            frames = [row.tobytes() for row in _rows(request)]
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


def _rows(request: AppendRequest) -> Any:
    return np.frombuffer(b"".join(request.chunk.steps.next_frame.data), np.float32).reshape(-1, 2)


def _note_turns(ledger: Ledger) -> None:
    """In a single process, the actor calls replay itself."""

    class NotingReplay(Replay):
        def append(self, *request: Any) -> None:  # type: ignore[override]
            frames = request[3].steps.next_frame.tolist()
            sent_at = ledger.note("sent", frames)
            super().append(*request)
            ledger.note("acknowledged", frames, sent_at)

    vars(single_process)["Replay"] = NotingReplay


def _slow_reanalysis() -> None:
    reanalyze = Reanalyzer.reanalyze

    def slowly(*arguments: Any) -> Any:
        time.sleep(_BATCH_SECONDS)
        return reanalyze(*arguments)

    Reanalyzer.reanalyze = slowly  # type: ignore[method-assign,assignment]
