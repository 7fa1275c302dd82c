"""`import mullzero` and `mullzero.train`."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
from harness import MULLZERO, PATIENCE, SMALL, summary
from toys import Counter

import mullzero
from mullzero.base.files import own_folder
from mullzero.presets import PRESETS
from mullzero.training import Trainer

pytestmark = pytest.mark.usefixtures("empty_folder")


def python(script):
    Path("script.py").write_text(script)
    done = subprocess.run(
        [sys.executable, "script.py"], capture_output=True, text=True, timeout=PATIENCE
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def test_help_lists_the_presets_and_imports_nothing_heavy():
    done = python(
        "import atexit, sys, mullzero.cli\n"
        "atexit.register(lambda: print(*sys.modules, file=sys.stderr))\n"
        "mullzero.cli.main()"
    )
    assert all(preset in done.stdout for preset in PRESETS)
    assert not {"numpy", "pydantic", "grpc", "torch"} & set(done.stderr.split())


def test_history_and_data_sets_need_no_torch():
    python(
        "import sys, mullzero.runs.history, mullzero.services.replay.storage.export\n"
        "assert 'torch' not in sys.modules"
    )


def test_every_public_name_resolves():
    assert [getattr(mullzero, name).__name__ for name in dir(mullzero)] == mullzero.__all__
    assert not hasattr(mullzero, "fit")


def test_the_services_train_offline_for_a_script_with_no_guard(train_tiny, command):
    command("export", train_tiny("cartpole").run_dir, "--data", "data")
    Path("elsewhere").mkdir()  # which only the script has on its path
    Path("elsewhere/mine.py").write_text(
        "import gymnasium\ndef make(): return gymnasium.make('CartPole-v1')"
    )
    words = [*SMALL, "start.data=data", "budget.env_steps=0", "budget.offline_updates=20"]
    words.append("env.id=mine:make")
    done = python(
        "import asyncio, sys, mullzero\n"
        "sys.path.append('elsewhere')\n"
        "async def cell():  # a notebook's loop is running\n"
        f"    return mullzero.train('cartpole', {words})\n"
        "result = asyncio.run(cell())\n"
        "print(result.status, result.env_steps, result.updates, result.run_dir)"
    )
    assert done.stdout.endswith("completed 0 20 runs/cartpole-seed0\n")


def test_a_class_of_the_script_itself_trains_in_this_process(monkeypatch):
    mine = type("Mine", (Counter,), {"__module__": "__main__"})
    monkeypatch.setattr(sys.modules["__main__"], "Mine", mine, raising=False)
    result = mullzero.train(mine, [*SMALL, "budget.env_steps=220"], quiet=True)
    assert (result.run_dir, result.eval_return) == (Path("runs/Mine-seed0"), 10)
    with pytest.raises(mullzero.UsageError, match="no name to import"):
        mullzero.train(lambda: mine())


@pytest.mark.usefixtures("no_trials")
def test_ctrl_c_stops_the_script_and_the_same_call_resumes(train_tiny, monkeypatch):
    with monkeypatch.context() as patch:
        step = Counter.step
        patch.setattr(Counter, "step", lambda *a: os.kill(os.getpid(), signal.SIGINT) or step(*a))
        with pytest.raises(KeyboardInterrupt):
            train_tiny("toys:Counter", run_dir="run")
    assert summary("run")["status"] == "interrupted"
    assert train_tiny("toys:Counter", run_dir="run").status == "completed"


@pytest.mark.usefixtures("no_trials")
def test_a_late_second_ctrl_c_breaks_off_an_environment_that_hangs(train_tiny, monkeypatch):
    def hang(*_):
        while True:
            os.kill(os.getpid(), signal.SIGINT)

    monkeypatch.setattr("mullzero.services.launcher.interrupts._STOP_SECONDS", 0.1)
    monkeypatch.setattr(Counter, "step", hang)
    with pytest.raises(KeyboardInterrupt):
        train_tiny("toys:Counter", run_dir="run")
    assert summary("run")["status"] == "interrupted"


def test_a_crash_in_a_single_process_is_recorded_as_one(train_tiny, monkeypatch):
    monkeypatch.setattr(Trainer, "update", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        train_tiny("cartpole", "watchdog.max_restarts=1", run_dir="run")
    assert (summary("run")["status"], summary("run")["cause"]) == ("failed", "division by zero")


@pytest.mark.parametrize(
    "name", ["config.yaml", "summary.json", "address", "token", "logs/replay.log", "replay/a.mp4"]
)
@pytest.mark.parametrize("words", ["train", "serve param_server"])
def test_a_folder_of_the_users_own_files_is_left_as_it_is(command, monkeypatch, name, words):
    monkeypatch.setattr("mullzero.cli.serve.start_logging", lambda: None)
    monkeypatch.setattr("mullzero.cli.serve.limit_threads", lambda _: None)
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("mine")
    before = [*Path().rglob("*")]
    said = command(*words.split(), "cartpole", "--run-dir", ".", status=2)
    assert f"holds no run, but other files that a run might overwrite: {before[0]}." in said
    assert ([*Path().rglob("*")], Path(name).read_text()) == (before, "mine")


def test_a_mistyped_network_leaves_the_folder_free(command):
    assert "nett" in command("train", "cartpole", "model.factory=nett:make", status=2)
    assert not Path("runs").exists()


def test_a_run_that_was_started_by_hand_is_left_alone(command, monkeypatch):
    monkeypatch.setattr("mullzero.services.launcher.launch.HANDOVER_SECONDS", 0)
    with own_folder(Path("run/param_server")):
        assert "in use" in command("train", "cartpole", "--run-dir", "run", status=2)
    assert not Path("run/config.yaml").exists()


def test_a_folder_that_may_not_be_entered_is_named(command, monkeypatch):
    def refuse(folder):  # Real permissions would not bind root.
        raise PermissionError(13, "Permission denied", str(folder.path))

    monkeypatch.setattr("mullzero.runs.folder.RunFolder.require_run", refuse)
    assert "Cannot use theirs: Permission denied" in command("status", "theirs", status=2)


@pytest.mark.parametrize("setting", ["search.simulations=1e9", "model.hidden_size=1e9"])
def test_a_size_that_cannot_fit_leaves_no_folder(command, setting):
    assert setting.partition("=")[0] in command("train", "cartpole", setting, status=2)
    assert not Path("runs").exists()


@pytest.mark.usefixtures("no_trials")
def test_a_closed_terminal_saves_the_run(train_tiny, monkeypatch):
    step = Counter.step
    monkeypatch.setattr(Counter, "step", lambda *a: os.kill(os.getpid(), signal.SIGHUP) or step(*a))
    with pytest.raises(KeyboardInterrupt):
        train_tiny("toys:Counter", run_dir="run")
    assert summary("run")["status"] == "interrupted"


@pytest.mark.parametrize("replaced", [False, True])
@pytest.mark.usefixtures("no_trials")
def test_a_run_that_is_moved_stops_and_resumes_in_its_new_place(train_tiny, monkeypatch, replaced):
    def move_then_step(*arguments, step=Counter.step):
        if not Path("moved").exists():
            Path("run").rename("moved")
            if replaced:
                Path("run").mkdir()
        return step(*arguments)

    monkeypatch.setattr(Counter, "step", move_then_step)
    with pytest.raises(mullzero.MullZeroError, match="moved or deleted while the run was live"):
        train_tiny("toys:Counter", run_dir="run")
    assert not list(Path().glob("run/*"))
    assert train_tiny("toys:Counter", run_dir="moved").env_steps == 240


@pytest.mark.parametrize(
    ("words", "output", "status", "said"),
    [
        ("config cartpole", ">&-", 0, ""),
        ("config cartpole", ">/dev/full", 1, "Cannot write the output: No space left on device."),
        ("config cartpole", "| true", 1, ""),
        ("train {run}/config.yaml --run-dir {run}", ">/dev/full", 0, ""),
    ],
)
def test_output_that_cannot_be_written_gives_no_traceback(cartpole, words, output, status, said):
    run = shutil.copytree(cartpole, "run")
    line = f"set -o pipefail; {shlex.join(MULLZERO)} {words.format(run=run)} {output}"
    done = subprocess.run(["bash", "-c", line], capture_output=True, text=True, timeout=PATIENCE)
    assert (done.returncode, done.stderr.removeprefix("mullzero: error: ").strip()) == (
        status,
        said,
    )


def test_the_version_is_that_of_the_package(command):
    assert command("--version") == f"mullzero {version('mullzero')}\n"


def test_a_setting_that_is_typed_as_an_option_is_told_its_form(command):
    assert "such as seed=1" in command("train", "cartpole", "--seed", 1, status=2)
