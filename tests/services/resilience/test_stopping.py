"""Every way that `train` can end, and what the same command does next."""

import resource
import signal
import time

import pytest
from harness import summary, wait_for
from services.resilience.runs import NumberedRun, alive, stored_frames

from mullzero.data.weights import first_not_finite
from mullzero.runs.stored_agent import StoredAgent

pytestmark = pytest.mark.timeout(900)


def counts(folder):
    ending = summary(folder)
    return ending["status"], ending["env_steps"], ending["updates"]


def checkpoints(folder):
    return sorted(folder.glob("learner/checkpoint-*.safetensors"))


def checkpointed(folder):
    return int(checkpoints(folder)[-1].stem.rpartition("-")[2])


def training_beyond(updates):
    return lambda status: status.updates > updates


def test_a_run_outlasts_ctrl_c_and_the_death_of_its_launcher(tmp_path):
    run = NumberedRun(tmp_path, "budget.env_steps=2464", "learner.checkpoint_seconds=1000")
    run.switch("slow")
    with run.start() as train:
        run.status_when(training_beyond(0), train)
        children = train.children()
        for _ in range(3):
            train.signal_group(signal.SIGINT)
            time.sleep(0.1)
        assert train.wait() in (130, -signal.SIGINT)
        assert "Traceback" not in train.output
        assert not alive(children)
    steps, first = len(stored_frames(run.folder)), checkpointed(run.folder)
    assert counts(run.folder) == ("interrupted", steps, first)

    with run.start() as train:
        run.status_when(training_beyond(first), train)
        children = train.children()
        train.process.kill()
        wait_for(lambda: not alive(children))
    assert checkpointed(run.folder) > first

    damaged = checkpoints(run.folder)[-1]
    damaged.write_bytes(damaged.read_bytes()[:-1000])
    run.switch("slow", on=False)
    finished = run.train()
    assert finished.returncode == 0, finished.stderr
    assert f"{damaged} is damaged" in finished.stdout
    assert (run.folder / "logs/learner.log").read_text().count(f"of update {first}.") == 2
    assert counts(run.folder) == ("completed", 2464, 300)
    assert len(set(stored_frames(run.folder))) == 2464


def test_two_runs_share_the_machine_and_one_names_its_broken_environment(tmp_path_factory):
    sound = NumberedRun(tmp_path_factory.mktemp("sound"), "budget.env_steps=100_000")
    broken = NumberedRun(
        tmp_path_factory.mktemp("broken"), "watchdog.max_restarts=1", "env.crash_rate=0"
    )
    sound.switch("slow")
    sound.switch("fork")
    broken.switch("break")
    with sound.start() as going, broken.start() as failing:
        assert failing.wait() == 1
        assert failing.output.count("Restarting actor-0") == 1
        cause = failing.output.partition("mullzero: error: ")[2]
        assert "actor-0 keeps crashing" in cause
        assert 'raise RuntimeError("the simulator is on fire")' in cause
        assert "the simulator is on fire" in summary(broken.folder)["cause"]

        sound.status_when(training_beyond(0), going)
        going.signal_group(signal.SIGHUP)  # as when its terminal closes
        assert going.wait() == 130
        assert "Restarting" not in going.output
    steps = len(stored_frames(sound.folder))
    assert counts(sound.folder) == ("interrupted", steps, checkpointed(sound.folder))


def test_a_run_that_is_moved_stops_and_is_not_split(tmp_path):
    run = NumberedRun(tmp_path, "budget.env_steps=100_000")
    with run.start() as train:
        run.status_when(training_beyond(0), train)
        children, moved = train.children(), run.folder.rename(tmp_path / "moved")
        assert train.wait() == 3
        assert "moved or deleted while the run was live" in train.output
        assert not alive(children)
    assert not run.folder.exists()
    assert stored_frames(moved)


def test_a_run_stops_clearly_on_a_full_disk_and_on_a_loss_that_is_not_finite(tmp_path):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_500_000, 1_500_000))

    # A checkpoint must fit the limit, or on a slow machine it would meet it before replay does.
    run = NumberedRun(tmp_path, "budget.env_steps=100_000", "model.hidden_size=16")
    with run.start(preexec_fn=limit_files) as train:
        assert train.wait() == 3
        assert f"replay: Cannot write {run.folder}/replay/steps.sqlite" in train.output
        assert "Traceback" not in train.output
    before = stored_frames(run.folder)
    assert counts(run.folder)[:2] == ("failed", len(before))

    diverged = run.train("learner.learning_rate=1e30")
    assert diverged.returncode == 3
    assert "is not finite" in diverged.stderr
    assert "Lower learner.learning_rate" in summary(run.folder)["cause"]
    assert stored_frames(run.folder)[: len(before)] == before
    assert first_not_finite(StoredAgent.find(run.folder, "latest", to_build=()).weights) is None
