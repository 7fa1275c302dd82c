import pytest

from mullzero.services.param_server.members import ROLES, Member, Members
from mullzero.services.param_server.verdict import verdict
from mullzero.v1 import param_server_pb2 as pb


@pytest.mark.parametrize(
    ("listening", "expected"),
    [("127.0.0.1:1", "The replay on replay-host listens on loopback"), ("0.0.0.0:1", "Actors")],
)
def test_a_server_that_other_machines_cannot_reach_is_named(listening, expected):
    members = Members(Member(f"192.0.2.{number}") for number in range(len(ROLES)))
    for member, role in zip(members, ROLES, strict=True):
        waiting = "replay" if role == "actor" else ""
        worker = pb.Worker(role=role, host=f"{role}-host", address=listening, waiting_for=waiting)
        member.hear(worker, now=0)
    assert verdict(pb.PHASE_WARMUP, members, now=0).startswith(expected)


def starved_members(idle_cores, **gauges):
    members = Members(Member("127.0.0.1") for _ in ROLES)
    for second in (0, 1):
        metrics = {"starved_seconds_total": 0.9 * second, "idle_cores": idle_cores} | gauges
        for member, role in zip(members, ROLES, strict=True):
            member.hear(pb.Worker(role=role, address="127.0.0.1:1", metrics=metrics), now=second)
    return members


@pytest.mark.parametrize(
    ("idle_cores", "deployment", "remedy"),
    [
        (1, "", "add reanalyzers."),
        (1, "compose", "add reanalyzers with `docker compose up -d --scale reanalyzer=N`."),
        (0.1, "", "there is no idle core here, so only more cores or another machine would help."),
    ],
)
def test_more_replicas_are_advised_only_for_idle_cores(monkeypatch, idle_cores, deployment, remedy):
    monkeypatch.setenv("MULLZERO_DEPLOYMENT", deployment)
    said = verdict(pb.PHASE_TRAINING, starved_members(idle_cores), now=1)
    assert said == f"Reanalysis is the bottleneck, and the learner waits 90% of the time: {remedy}"


def test_the_host_is_named_where_it_leaves_a_gpu_idle():
    def said(busy):
        return verdict(pb.PHASE_TRAINING, starved_members(1, gpu_busy_ratio=busy), now=1)

    assert said(0.37).startswith("The host")
    assert "GPU is busy only 37% of the time; the learner waits 90% of the time: add" in said(0.37)
    assert said(0.9) == "The reanalyzer's GPU is the bottleneck, busy 90% of the time: add a GPU."


def test_a_service_that_was_lost_is_not_said_to_be_starting():
    members = starved_members(1)
    members.remove(*members.of("learner"))
    assert verdict(pb.PHASE_TRAINING, members, now=1).startswith("Lost the learner.")


def test_under_compose_the_advice_for_the_learner_names_its_quota(monkeypatch):
    monkeypatch.setenv("MULLZERO_DEPLOYMENT", "compose")
    members, busy = starved_members(1), {"busy_seconds_total": 1.0}
    members.of("learner")[0].hear(pb.Worker(role="learner", address="127.0.0.1:1", metrics=busy), 2)
    assert "MULLZERO_LEARNER_CPUS" in verdict(pb.PHASE_TRAINING, members, now=2)
