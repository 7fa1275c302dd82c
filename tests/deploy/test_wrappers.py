"""The image's shell scripts."""

import os
import signal
import subprocess
from contextlib import suppress

import pytest
from deploy.tools import DEPLOY, needs, run
from harness import PATIENCE, wait_for

pytestmark = needs("flock")


@pytest.fixture
def environment(tmp_path):
    path = f"{tmp_path}:{DEPLOY / 'bin'}:{os.environ['PATH']}"
    return {"PATH": path, "HOME": str(tmp_path), "TMPDIR": str(tmp_path)}


@pytest.fixture
def start(environment):
    """Starts a shell script under a wrapper."""
    processes = []

    def start(wrapper, script):
        options = {"env": environment, "stdout": subprocess.PIPE, "start_new_session": True}
        processes.append(subprocess.Popen([wrapper, "sh", "-c", script, "sh"], **options))
        return processes[-1]

    yield start
    for process in processes:
        with process, suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def pretend_gpus(folder, listing):
    (folder / "nvidia-smi").write_text(f"#!/bin/sh\nprintf '{listing}'")
    (folder / "nvidia-smi").chmod(0o755)


def test_replicas_go_round_the_gpus_and_a_new_one_fills_a_gap(start, environment, tmp_path):
    pretend_gpus(tmp_path, r"GPU 0: A\nGPU 1: B\nGPU 2: C\n")
    report = 'echo "$CUDA_VISIBLE_DEVICES $*" && exec sleep infinity'
    environment["MULLZERO_GPU_USE"] = "light"
    lights = [start("take-gpu", report).stdout.readline() for _ in range(2)]
    assert lights == [b"2 \n", b"1 \n"]
    del environment["MULLZERO_GPU_USE"]
    replicas = [start("take-gpu", report) for _ in range(6)]
    reports = [replica.stdout.readline() for replica in replicas]
    assert sorted(reports) == [b"%d --device cuda\n" % gpu for gpu in (0, 0, 1, 1, 2, 2)]
    replicas[4].kill()
    replicas[4].wait()
    assert start("take-gpu", report).stdout.readline() == reports[4]


def test_no_gpu_is_an_error(environment, tmp_path):
    pretend_gpus(tmp_path, r"No devices were found\n")
    done = run("take-gpu", "true", env=environment, check=False)
    assert done.returncode == 2
    assert "sees no GPU" in done.stderr


def test_a_worker_that_is_done_lingers_until_it_is_stopped(start, tmp_path):
    process = start("linger", "true")
    wait_for((tmp_path / "finished").exists)
    assert process.poll() is None
    process.terminate()
    assert process.wait(PATIENCE) == 0


@pytest.mark.parametrize(("ending", "code"), [("exit 1", 1), ("kill -9 $$", 137)])
def test_a_crash_does_not_linger(start, tmp_path, ending, code):
    for mark in ("finished", "gave-up"):  # left by the container's previous start
        (tmp_path / mark).touch()
    assert start("linger", ending).wait(PATIENCE) == code
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("code", "deployment", "remedy"),
    [(2, "kubernetes", "rollout restart"), (3, "compose", "docker compose up")],
)
def test_an_error_that_would_recur_is_not_retried(
    start, environment, tmp_path, capfd, code, deployment, remedy
):
    environment["MULLZERO_DEPLOYMENT"] = deployment
    process = start("linger", f"exit {code}")
    wait_for((tmp_path / "gave-up").exists)
    assert remedy in capfd.readouterr().err
    check = run("healthy", 10 * PATIENCE, env=environment, check=False)
    assert (check.returncode, process.poll()) == (1, None)
    assert "Its log says why" in check.stdout
    process.terminate()
    assert process.wait(PATIENCE) == code


def test_a_worker_that_is_stopped_has_time_to_save(start, tmp_path):
    save = 'sleep 0.2; touch "$HOME/saved"; exit 0'
    process = start("linger", f"trap '{save}' TERM; echo; while :; do sleep 0.1; done")
    process.stdout.readline()
    process.terminate()
    assert process.wait(PATIENCE) == 0
    assert (tmp_path / "saved").exists()
