"""Against a real S3 server. benchmarks/object_store.py has the long outage."""

import os
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from deploy.tools import needs
from harness import background, summary
from services.resilience.runs import NumberedRun, stored_frames
from store.losing import kill, lose_the_machine, steps_on_disk, told_of_the_loss
from store.seaweed import KEY_ID, SECRET, seaweed

from mullzero.errors import StoreError
from mullzero.services.replay.storage.increments import stored_steps
from mullzero.store.bucket import Bucket
from mullzero.store.snapshots import Shelf
from mullzero.store.writer import Capture, Writer

pytestmark = needs("weed")


@pytest.fixture(scope="module", autouse=True)
def server(tmp_path_factory):
    with seaweed(tmp_path_factory.mktemp("seaweed")) as server:
        yield server


@pytest.mark.usefixtures("empty_folder")
def test_a_run_that_loses_its_machine_goes_on_and_solves_cartpole(tmp_path, command, caplog):
    folder, url, interval, an_upload = tmp_path / "run", "s3://runs/cartpole", 0.5, 3
    words = ["train", "cartpole", "--single-process", "--run-dir", folder]
    words += [f"store.url={url}", f"store.seconds={interval}", "learner.checkpoint_seconds=0.2"]
    # A restored run is not its seed's, so it gets the budget that an unlucky one needs.
    words += ["budget.env_steps=30_000", "evaluator.episodes=4", "evaluator.confirm_episodes=10"]
    replay, learner = (Shelf(Bucket(url), role) for role in ("replay", "learner"))
    with background(*words) as train:
        train.wait_for(lambda: any(folder.glob("learner/checkpoint-*")))
        due = steps_on_disk(folder)
        # Not a fixed wait, in which a fast machine would solve the task.
        train.wait_for(lambda: stored_steps(replay) >= due, interval + an_upload)
        train.wait_for(lambda: any(snapshot.files for snapshot in learner.snapshots()))
        played = lose_the_machine(train, folder)

    output = command(*words) + caplog.text
    restored, lost = told_of_the_loss(output)
    assert 0 < due <= restored <= restored + lost <= played
    assert "Restored checkpoint-" in output
    assert summary(folder)["status"] == "target_reached"
    assert summary(folder)["env_steps"] > restored

    bucket = Bucket(url)
    kept = [path.read_bytes() for path in folder.rglob("*") if path.is_file()]
    kept += [*map(bucket.get, bucket.keys("")), output.encode()]
    assert not any(word.encode() in data for word in (KEY_ID, SECRET) for data in kept)


def test_services_train_through_an_outage_and_then_outlive_their_disks(server, tmp_path, command):
    url = "s3://runs/numbered"
    keys = [f"store.url={url}", "store.seconds=0.2", "learner.checkpoint_seconds=0.2"]
    run, replay = NumberedRun(tmp_path, *keys), Shelf(Bucket(url), "replay")

    def lagging(status):
        return {
            each.role for each in status.workers if each.metrics.get("store_lag_seconds", 0) > 1
        }

    run.switch("slow")
    with run.start("budget.env_steps=100_000") as train:
        run.status_when(lambda status: status.updates, train)
        server.process.send_signal(signal.SIGSTOP)
        try:
            run.status_when(lambda now: lagging(now) == {"replay", "learner"}, train)
            before = run.status()
            after = run.status_when(lambda status: status.updates > before.updates, train)
        finally:
            server.process.send_signal(signal.SIGCONT)
        train.wait_for(lambda: stored_steps(replay) >= after.env_steps)
        twin = [
            "train",
            run.folder / "config.yaml",
            "budget.env_steps=200",  # Were it let in, it would end and not hang the test.
            "--allow=services.resilience.envs",
            f"--allow={url}",
            "--single-process",
            "--run-dir",
            tmp_path / "2",
        ]
        assert "is in use by a live run" in command(*twin, status=2)
        kill(train)
    played = stored_frames(run.folder)
    shutil.rmtree(run.folder)

    run.switch("slow", on=False)
    done = run.train(f"budget.env_steps={(budget := len(played) + 200)}")
    assert done.returncode == 0, done.stderr
    restored, _ = told_of_the_loss(done.stdout)
    frames = stored_frames(run.folder)
    assert restored >= after.env_steps
    assert frames[:restored] == played[:restored]
    assert len(set(frames)) == len(frames) == summary(run.folder)["env_steps"] == budget


def test_a_server_that_is_killed_during_an_upload_keeps_the_snapshot_before(server, tmp_path):
    def on_disk():
        return sum(path.stat().st_size for path in server.folder.glob("runs_*.dat"))

    writer = Writer(Shelf(Bucket("s3://runs/killed"), "learner"), tmp_path, "run")
    old, new = {"weights": b"old"}, {"weights": os.urandom(64 * 2**20)}
    writer.upload(lambda *_: Capture(files=old))
    before = on_disk()
    with ThreadPoolExecutor(1) as thread:
        upload = thread.submit(writer.upload, lambda *_: Capture(files=new))
        while on_disk() < before + 2**20 and not upload.done():
            time.sleep(0.001)
        server.kill()
        assert isinstance(upload.exception(), StoreError)
    server.start()
    assert writer.shelf.read()[1] == old


@pytest.mark.usefixtures("empty_folder")
@pytest.mark.parametrize(
    ("bucket", "variables", "cause"),
    [
        ("missing", {}, "NoSuchBucket"),
        ("runs", {"AWS_ACCESS_KEY_ID": "hunter2"}, "InvalidAccessKeyId"),
        ("runs", {"AWS_SECRET_ACCESS_KEY": "hunter2"}, "SignatureDoesNotMatch"),
        ("runs", {"AWS_ALLOW_HTTP": ""}, "needs AWS_ALLOW_HTTP=true"),
    ],
)
def test_a_mistake_is_named_before_anything_starts(bucket, variables, cause, command, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    error = command("train", "cartpole", "--single-process", f"store.url=s3://{bucket}/a", status=2)
    assert cause in error
    assert not any(word in error for word in ("hunter2", KEY_ID, SECRET))
    assert not os.listdir()  # noqa: PTH208
