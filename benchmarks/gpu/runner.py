"""Runs each part in a process of its own, so that a crash or a hang costs only that part."""

import faulthandler
import multiprocessing
import os
import signal
import time
import traceback
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path

import psutil
import torch

from gpu.report import Finding, Part, Report
from mullzero.base.devices import resolve_device

SECONDS_A_PART = 420.0
"""Enough to compile `atari` on a slow host, and then to train it."""


def run_parts(parts: Mapping[str, Part], device: str, report: Report) -> None:
    for name, part in parts.items():
        for finding in _isolated(part, device, report.folder / f"{name}.log", SECONDS_A_PART):
            report.add(name, finding)


def _isolated(part: Part, device: str, log: Path, seconds: float) -> Iterator[Finding]:
    # A fork spares the imports. It is safe as long as this process never computes or opens CUDA.
    context, end = multiprocessing.get_context("fork"), time.monotonic() + seconds
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_perform, args=(part, device, log, sender))
    process.start()
    try:
        while wait([receiver, process.sentinel], max(0, end - time.monotonic())):
            if not receiver.poll():
                process.join()
                if process.exitcode:
                    yield _failure(f"exit status {process.exitcode}: see {log.name}")
                return
            yield receiver.recv()
        psutil.Process(process.pid).send_signal(signal.SIGUSR1)
        process.join(1)
        yield _failure(f"not done after {seconds:.0f} s: {log.name} shows where it was")
    finally:
        with suppress(psutil.NoSuchProcess):
            for descendant in psutil.Process(process.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    descendant.kill()
        process.kill()


def _perform(part: Part, name: str, log: Path, sender: Connection) -> None:
    with log.open("w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
        faulthandler.enable(file)
        faulthandler.register(signal.SIGUSR1, file)
        warnings.simplefilter("error", RuntimeWarning)  # each fallback from a fast path is one
        try:
            if (device := resolve_device(name)).type == "cuda":
                torch.cuda.set_device(device)
            else:
                torch.set_num_threads(1)
            for finding in part(device):
                sender.send(finding)
        except Exception as error:
            traceback.print_exc(file=file)
            sender.send(_failure(f"{type(error).__name__}: {error}"[:300]))


def _failure(cause: str) -> Finding:
    return Finding("the part's end", cause, "reached", holds=False)
