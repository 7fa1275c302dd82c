"""What limits the run and what to do about it, in a sentence."""

import itertools

from mullzero.base.advice import advice
from mullzero.rpc.addresses import is_loopback, split_address
from mullzero.telemetry.catalogue import SATURATED
from mullzero.v1 import param_server_pb2 as pb

from .members import ROLES, Members

SILENT_SECONDS = 5.0

_SPARE_CORES = 0.4
"""What a host must have idle for one more replica to gain anything."""


def verdict(phase: int, members: Members, now: float) -> str:
    if phase == pb.PHASE_DONE:
        return "The run is over."
    for member in members:
        if (silence := now - member.heard_at) > SILENT_SECONDS:
            worker = member.worker
            return (
                f"The {worker.role} on {worker.host} (pid {worker.pid}) has been silent for "
                f"{silence:.0f} s."
            )
    needed: tuple[str, ...] = ("evaluator",) if phase == pb.PHASE_FINAL_EVALUATION else ROLES
    if phase == pb.PHASE_DRAINING:
        needed = tuple(role for role in needed if role != "actor")
    serving = {member.worker.role for member in members if member.worker.address}
    if missing := [role for role in needed if role not in serving]:
        if lost := [role for role in missing if role in members.lost]:
            return f"Lost the {' and the '.join(lost)}. The run goes on when that is back."
        return f"Waiting for {', '.join(missing)} to start."
    if hidden := _out_of_reach(members):
        return (
            f"The {hidden.role} on {hidden.host} listens on loopback, where other machines cannot "
            "reach it: start it with --listen 0.0.0.0:0."
        )
    if phase == pb.PHASE_WARMUP:
        return "Actors are collecting the warm-up steps, and then the first update is made."
    if phase == pb.PHASE_FINAL_EVALUATION:
        return "The last weights are being evaluated."
    return _bottleneck(members)


def _out_of_reach(members: Members) -> pb.Worker | None:
    """A server on loopback that a worker on another machine is waiting for."""
    for server, client in itertools.permutations(members, 2):
        worker = server.worker
        awaited = worker.role in client.worker.waiting_for and server.host != client.host
        if awaited and worker.address and is_loopback(split_address(worker.address)[0]):
            return worker
    return None


def _bottleneck(members: Members) -> str:
    learner = members.of("learner")[-1]
    busy, starved, paced = (
        learner.rate(f"{state}_seconds_total") for state in ("busy", "starved", "paced")
    )
    if busy >= SATURATED or busy >= starved + paced:
        return _host_or_gpu(members, "learner", "give the learner a fast core of its own") or (
            f"The learner is the bottleneck, and waits {starved + paced:.0%} of the time: "
            f"{advice().speed_up_learner}."
        )
    if (replay := members.of("replay")[-1].rate("busy_seconds_total")) >= SATURATED:
        return (
            f"Replay is the bottleneck, busy {replay:.0%} of the time: give it a core of its own."
        )
    stage, role, share, remedy = ("Acting", "actor", paced, "add actors")
    if starved >= paced:
        stage, role, share, remedy = ("Reanalysis", "reanalyzer", starved, advice().add_reanalyzers)
    if all(each.mean("idle_cores") < _SPARE_CORES for each in members.of(role)):
        remedy = "there is no idle core here, so only more cores or another machine would help"
    waits = f"the learner waits {share:.0%} of the time: {remedy}"
    return _host_or_gpu(members, role, waits) or f"{stage} is the bottleneck, and {waits}."


def _host_or_gpu(members: Members, role: str, remedy: str) -> str | None:
    """Which of the two holds the slowest role back, if that has a GPU. `remedy` is the host's."""
    on_gpus = [each for each in members.of(role) if "gpu_busy_ratio" in each.worker.metrics]
    if not on_gpus:
        return None
    freest = min(on_gpus, key=lambda each: each.mean("gpu_busy_ratio"))
    if (busy := freest.mean("gpu_busy_ratio")) >= SATURATED:
        return f"The {role}'s GPU is the bottleneck, busy {busy:.0%} of the time: add a GPU."
    return (
        f"The host {freest.worker.host} is the bottleneck. The {role}'s GPU is busy only "
        f"{busy:.0%} of the time; {remedy}."
    )
