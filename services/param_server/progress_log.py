"""The parameter server's log, which in a container is all that the user sees of a run."""

import asyncio
import itertools
import logging
import os
import shlex
import socket

from mullzero.base.advice import advice, deployment
from mullzero.rpc.status import Pacer
from mullzero.v1 import param_server_pb2 as pb

from .run import Run
from .servicer import ParamServerServicer
from .verdict import SILENT_SECONDS

log = logging.getLogger(__name__)

_LINE_SECONDS = 30
_PHASES = {
    pb.PHASE_WARMUP: "Collecting the first steps. A first start also compiles, for up to a minute.",
    pb.PHASE_TRAINING: "Training.",
    pb.PHASE_DRAINING: "Every step is collected. Making the remaining updates.",
    pb.PHASE_FINAL_EVALUATION: "Training is over. Scoring the agent.",
}


async def log_progress(run: Run, servicer: ParamServerServicer) -> None:
    """Runs until cancelled. Evaluations and diagnoses are told where they are made."""
    _introduce(run)
    pacer, phase, heard = Pacer(), pb.PHASE_UNSPECIFIED, dict[str, bool]()
    for second in itertools.count(1):
        if (status := servicer.status()).outcome:
            break
        line = pacer.headline(status)
        if status.phase != phase:
            log.info(_PHASES[phase := status.phase])
        if second % _LINE_SECONDS == 0:
            log.info("%s  %s", line, status.verdict)
        heard = _tell_of_workers(heard, status)
        await servicer.changes.until(lambda: run.outcome, 1)
    # Replay and the learner bring the exact counts as they leave.
    await servicer.changes.until(lambda: not servicer.members.addresses(), SILENT_SECONDS)
    _conclude(run)
    await asyncio.Future()


def _introduce(run: Run) -> None:
    record, budget = run.record, run.record.config.budget
    until = "" if budget.target_return is None else f", or to a return of {budget.target_return:g}"
    so_far = f" It has made {record.env_steps:,} so far." if record.env_steps else ""
    env = record.config.env.id
    log.info("This run trains on %s for %s steps%s.%s", env, f"{budget.env_steps:,}", until, so_far)
    if dashboard := os.environ.get("MULLZERO_DASHBOARD"):
        log.info("Watch it at %s", dashboard)


def _tell_of_workers(before: dict[str, bool], status: pb.WatchStatusResponse) -> dict[str, bool]:
    """Whether each worker is heard. Changes are told while the run trains."""
    heard = {
        f"{w.role} on {w.host} (pid {w.pid})": w.silent_seconds <= SILENT_SECONDS
        for w in status.workers
    }
    news = {None: "has left", True: "is at work", False: "has gone silent"}
    for name in before | heard if status.phase in (pb.PHASE_TRAINING, pb.PHASE_DRAINING) else ():
        if heard.get(name) != before.get(name):
            log.info("The %s %s.", name, news[heard.get(name)])
    return heard


def _conclude(run: Run) -> None:
    log.info("%s", run.record.summary(run.outcome))
    if run.failure:
        log.error("%s\nMend that, and %s: the run resumes.", run.failure, advice().start_again)
        if run.record.code and deployment() == "compose":
            log.error(
                "An edit of the code starts a new run. To go on with this one all the same, set "
                f"MULLZERO_SOURCE={run.folder.config}"
            )
        return
    goal = "budget.target_return" if run.outcome == "target_reached" else "budget.env_steps"
    folder, host = shlex.quote(str(run.folder.path)), socket.gethostname()
    for line in advice().next_steps:
        log.info("%s", line.format(folder=folder, host=host, goal=goal))
