"""`import mullzero` and `mullzero.train`."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from harness import PATIENCE, SMALL, summary
from usage.toys import Counter

import mullzero
from mullzero.presets import PRESETS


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
        "import sys, mullzero.history, mullzero.services.replay.export\n"
        "assert 'torch' not in sys.modules"
    )


def test_every_public_name_resolves():
    assert [getattr(mullzero, name).__name__ for name in dir(mullzero)] == mullzero.__all__
    assert not hasattr(mullzero, "fit")


def test_the_services_train_offline_for_a_script_with_no_guard(train_tiny, command):
    command("export", train_tiny("cartpole").run_dir, "--data", "data")
    words = [*SMALL, "start.data=data", "budget.env_steps=0", "budget.offline_updates=20"]
    done = python(
        "import asyncio, mullzero\n"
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


def test_ctrl_c_stops_the_script_and_the_same_call_resumes(train_tiny, monkeypatch):
    with monkeypatch.context() as patch:
        step = Counter.step
        patch.setattr(Counter, "step", lambda *a: os.kill(os.getpid(), signal.SIGINT) or step(*a))
        with pytest.raises(KeyboardInterrupt):
            train_tiny("usage.toys:Counter", run_dir="run")
    assert summary("run")["status"] == "interrupted"
    assert train_tiny("usage.toys:Counter", run_dir="run").status == "completed"
