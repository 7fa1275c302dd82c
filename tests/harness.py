"""Runs the real command, as a user would."""

import functools
import io
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path

import psutil
import pytest

from mullzero.cli.arguments import parse
from mullzero.cli.status import run as print_status
from mullzero.errors import MullZeroError

ROOT = Path(__file__).parent.parent
MULLZERO = (sys.executable, "-P", "-m", "mullzero")
PATIENCE = 240

SMALL = (
    "budget.env_steps=600",
    "budget.warmup_steps=200",
    "budget.target_return=null",
    "learner.batch_size=16",
    "actor.environments=4",
    "search.simulations=4",
    "targets.td_steps=5",
    "evaluator.episodes=2",
)
"""Overrides for a run of 100 updates, where learning is not the point."""


def mullzero(*words, check=True, command=MULLZERO, **options):
    """Run a command to its end."""
    done = subprocess.run(
        [*command, *map(str, words)], capture_output=True, text=True, timeout=PATIENCE, **options
    )
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


def wait_for(condition, seconds=PATIENCE):
    """The first true thing that `condition` returns."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Gave up waiting for {condition}"
        time.sleep(0.1)
    return result


def summary(run_dir):
    return json.loads((Path(run_dir) / "summary.json").read_text())


class Background:
    """A command in a process group of its own."""

    def __init__(self, words, output, **options):
        self._output = output
        self.process = subprocess.Popen(
            [*MULLZERO, *map(str, words)],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            **options,
        )

    @property
    def output(self):
        return Path(self._output.name).read_text()

    def children(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def signal_group(self, number):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def wait_for(self, condition, seconds=PATIENCE):
        """As `wait_for`, but it fails as soon as the command has ended."""

        def met():
            code, result = self.process.poll(), condition()
            assert result or code is None, f"The command has ended with status {code}."
            return result

        return wait_for(met, seconds)

    def wait(self):
        return self.process.wait(PATIENCE)


@contextmanager
def background(*words, **options):
    """Start a command, and leave nothing of it running after the block."""
    with tempfile.NamedTemporaryFile("ab") as output:
        started = Background(words, output, **options)
        try:
            yield started
        finally:
            started.signal_group(signal.SIGKILL)
            started.wait()
            print(started.output)  # pytest shows it if the test fails


def status(run_dir):
    """What `mullzero status --json` says, or None before there is a run.

    In this process, since one for each poll would take a core from the run.
    """
    with suppress(MullZeroError), redirect_stdout(io.StringIO()) as output:
        print_status(parse(["status", str(run_dir), "--json"]))
        return json.loads(output.getvalue())


@functools.cache
def _scratch():
    return tempfile.TemporaryDirectory()


@functools.cache
def source_copy():
    """The files that git would commit, away from the checkout."""
    if not (shutil.which("git") and (ROOT / ".git").exists()):
        pytest.skip("needs git, and a clone")
    copy = Path(_scratch().name, "source")
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file() or (ROOT / name).is_symlink():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name, follow_symlinks=False)
    return copy


@functools.cache
def wheel():
    folder = Path(_scratch().name, "dist")
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", folder]
    subprocess.run([*build, source_copy()], check=True, capture_output=True)
    return next(folder.glob("*.whl"))


def install(requirement, venv):
    """Install MullZero alone into a new environment that borrows this one's libraries.

    Returns its `mullzero` command. The checkout is not on its path.
    """
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    (site,) = Path(venv).glob("lib/python*/site-packages")
    pip = [sys.executable, "-m", "pip", "--python", Path(venv, "bin/python"), "install", "-q"]
    subprocess.run([*pip, "--no-deps", requirement], check=True, capture_output=True)
    (site / "libraries.pth").write_text(str(Path(psutil.__file__).parent.parent))
    return Path(venv, "bin/mullzero")
