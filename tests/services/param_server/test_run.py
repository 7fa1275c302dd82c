"""The run's stored state, and what a restart or a new config does to it."""

import json
from contextlib import closing

import pytest
from harness import summary
from rpc.rig import CARTPOLE, small_config, weights

from mullzero.data.versions import version_of
from mullzero.errors import InvalidMessageError, StaleError, UsageError
from mullzero.runs.folder import RunFolder
from mullzero.runs.stored_agent import StoredAgent
from mullzero.services.param_server.run import Run
from mullzero.v1 import param_server_pb2 as pb

STEPS, UPDATES = 600, 100


@pytest.fixture
def start(tmp_path):
    def start(*overrides, spec=CARTPOLE):
        return closing(Run(small_config(*overrides), spec, RunFolder(tmp_path)))

    return start


def publish(run, slot, published, score=0.0):
    run.store(slot, published, score)
    run.publish(slot, published, score)


def finish(run):
    last = weights(run.begin_epoch(), UPDATES)
    publish(run, pb.SLOT_LATEST, last)
    run.report_evaluation(pb.ReportEvaluationRequest(version=last.version, returns=[1.0]))


def test_epochs_and_numbers_are_stored_before_they_are_told(start, tmp_path):
    with start() as run:
        assert (run.begin_epoch(), run.admit("actor"), run.admit("actor")) == (1, 0, 1)
        at_the_crash = RunFolder(tmp_path).record.read_bytes()
    RunFolder(tmp_path).record.write_bytes(at_the_crash)
    with start() as run:
        assert (run.begin_epoch(), run.admit("actor")) == (2, 2)


def test_a_learner_that_went_back_issues_later_versions_and_fences_off_the_old_one(start):
    with start() as run:
        publish(run, pb.SLOT_SELF_PLAY, old := weights(run.begin_epoch(), 50))
        new = weights(run.begin_epoch(), 10)
        assert pb.SLOT_SELF_PLAY not in run.slots
        publish(run, pb.SLOT_SELF_PLAY, new)
        with pytest.raises(StaleError):
            publish(run, pb.SLOT_SELF_PLAY, old)
        assert run.slots[pb.SLOT_SELF_PLAY].version == new.version > old.version


def test_the_last_weights_outlast_a_restart_and_a_learner_that_went_back(start):
    with start() as run:
        publish(run, pb.SLOT_LATEST, last := weights(run.begin_epoch(), UPDATES))
    with start() as run:
        publish(run, pb.SLOT_LATEST, weights(run.begin_epoch(), 10))
        run.observe(pb.WorkerState(updates=10))
        assert (run.phase, run.record.updates) == (pb.PHASE_FINAL_EVALUATION, UPDATES)
        assert run.slots[pb.SLOT_LATEST] == last


@pytest.mark.parametrize("slot", [pb.SLOT_SELF_PLAY, pb.SLOT_REANALYZE, pb.SLOT_LATEST])
def test_weights_that_arrive_late_replace_no_newer_ones(start, slot):
    with start() as run:
        publish(run, slot, newer := weights(run.begin_epoch(), 60))
        publish(run, slot, weights(1, 40))
        assert run.slots[slot] == newer


@pytest.mark.parametrize(
    ("target", "score", "kept"), [("null", 10, 1), ("null", 400, 2), (300, 299, 1), (300, 300, 2)]
)
def test_the_best_weights_yield_to_a_score_as_good_or_on_target(
    start, tmp_path, target, score, kept
):
    with start(f"budget.target_return={target}") as run:
        publish(run, pb.SLOT_BEST, weights(run.begin_epoch(), 1), score=400)
        publish(run, pb.SLOT_BEST, weights(1, 2), score=score)
        assert run.record.best_return == (400 if kept == 1 else score)
    assert StoredAgent.find(tmp_path).version == version_of(1, kept)


def test_stored_weights_take_the_keys_that_a_run_resumes_with(start, tmp_path):
    with start() as run:
        publish(run, pb.SLOT_BEST, best := weights(run.begin_epoch(), 10), score=400)
    with start("env.replace_non_finite=previous"):
        stored = StoredAgent.find(tmp_path)
    assert (stored.version, stored.config.env.replace_non_finite) == (best.version, "previous")


def test_weights_of_another_shape_are_refused_after_any_restart(start):
    with start() as run:
        publish(run, pb.SLOT_LATEST, weights(run.begin_epoch(), 0, size=5))
        publish(run, pb.SLOT_LATEST, weights(run.begin_epoch(), 10))  # it had not trained
        run.observe(pb.WorkerState(updates=10))
    with start() as run, pytest.raises(InvalidMessageError, match="arrays of the run's network"):
        publish(run, pb.SLOT_LATEST, weights(run.begin_epoch(), 20, size=5))


def test_damaged_weights_are_named_and_replaced(start, tmp_path, caplog):
    with start() as run:
        publish(run, pb.SLOT_BEST, weights(run.begin_epoch(), 10), score=400)
        publish(run, pb.SLOT_LATEST, weights(1, UPDATES))
    paths = [RunFolder(tmp_path).weights(name) for name in ("latest", "best")]
    for path in paths:
        path.write_bytes(path.read_bytes()[:-1])
    with start() as run:
        publish(run, pb.SLOT_LATEST, last := weights(run.begin_epoch(), UPDATES))
        publish(run, pb.SLOT_BEST, last, score=1)
    for path in paths:
        assert f"{path} is damaged" in caplog.text
        assert StoredAgent.load(path).version == last.version


@pytest.mark.parametrize(("scheme", "steps"), [("paced", STEPS), ("free", 590)])
def test_the_count_of_steps_does_not_hang_on_the_last_heartbeat(start, tmp_path, scheme, steps):
    with start(f"pace.scheme={scheme}") as run:
        run.observe(pb.WorkerState(env_steps=580))
        finish(run)
        run.observe(pb.WorkerState(env_steps=590))
    assert summary(tmp_path)["env_steps"] == steps


def test_only_a_larger_budget_reopens_a_finished_run(start, tmp_path):
    with start() as run:
        finish(run)
    with start("actor.replicas=2") as run:
        assert (run.phase, summary(tmp_path)["status"]) == (pb.PHASE_DONE, "completed")
    with start("budget.env_steps=1000") as run:
        assert (run.phase, run.outcome) == (pb.PHASE_TRAINING, "")
        assert not RunFolder(tmp_path).summary.exists()


def test_a_budget_must_grow_by_an_update_or_its_steps_would_never_be_played(start):
    with start() as run:
        finish(run)
    with pytest.raises(UsageError, match="env_steps=603 adds no update"):
        start("budget.env_steps=603")
    with start("budget.env_steps=604") as run:
        assert run.pace.total_updates == UPDATES + 1


def test_what_an_environment_is_given_may_not_change_under_any_name(start):
    with start("env.kwargs.precision=1"):
        pass
    with pytest.raises(UsageError, match=r"env\.kwargs\.precision is 1 there and 2 here"):
        start("env.kwargs.precision=2")


def test_a_run_that_reached_its_target_goes_on_to_a_higher_one(start):
    with start("budget.target_return=10") as run:
        report = {"version": version_of(run.begin_epoch(), 5), "returns": [20.0]}
        run.report_evaluation(pb.ReportEvaluationRequest(**report, target_reached=True))
        assert run.outcome == "target_reached"
    with start("budget.target_return=5") as run:
        assert run.outcome == "target_reached"
    with start("budget.target_return=30") as run:
        assert not run.outcome


def test_a_failed_run_resumes(start, tmp_path):
    with start() as run:
        run.fail("The disk is full.")
    assert summary(tmp_path)["cause"] == "The disk is full."
    with start() as run:
        assert not run.outcome


def test_a_config_that_does_not_fit_is_refused_with_the_differences(start, tmp_path):
    with start():
        pass
    stored = RunFolder(tmp_path).record.read_bytes()
    with pytest.raises(UsageError) as raised:
        start("seed=1", "budget.env_steps=500", "actor.replicas=2")
    assert str(raised.value).splitlines()[1:-1] == [
        "  seed is 0 there and 1 here",
    ]
    with pytest.raises(UsageError, match="observation or action space has changed"):
        start(spec=CARTPOLE.model_copy(update={"action_size": 3}))
    assert RunFolder(tmp_path).record.read_bytes() == stored


@pytest.mark.parametrize(
    ("content", "reason"),
    [("{", "cannot be read"), ("[]", "cannot be read"), (json.dumps({"format": 3}), "Upgrade")],
)
def test_a_record_that_cannot_be_read_is_named(start, tmp_path, content, reason):
    (path := RunFolder(tmp_path).record).parent.mkdir()
    path.write_text(content)
    with pytest.raises(UsageError, match=f"run.json.*{reason}"):
        start()


def test_a_service_that_comes_back_without_its_state_is_named(start, caplog):
    with start() as run:
        for updates in (0, 50, 40, 0, 0):
            run.observe(pb.WorkerState(updates=updates))
    (warning,) = caplog.messages
    assert warning.startswith("The learner has started from nothing, where the run had updates=40")
