"""Real processes, real gRPC."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

from harness import (
    SMALL,
    background,
    install,
    mullzero,
    source_copy,
    status,
    summary,
    wheel,
)


def mean_return(run_dir, episodes, **options):
    report = json.loads(
        mullzero("eval", run_dir, "--episodes", episodes, "--json", **options).stdout
    )
    assert len(report["returns"]) == episodes
    return report["mean_return"]


def test_cartpole_learns_at_its_pace_and_a_late_reanalyzer_takes_a_share(tmp_path):
    overrides = ("budget.env_steps=4400", "budget.target_return=null", "actor.replicas=2")
    with background("train", "cartpole", *overrides, "--run-dir", tmp_path) as run:
        run.wait_for(lambda: (status(tmp_path) or {}).get("updates"))
        (learner,) = (w["pid"] for w in status(tmp_path)["workers"] if w["role"] == "learner")
        os.kill(learner, signal.SIGSTOP)  # so that the run lasts until another process has started
        command = re.search(r"To add a reanalyzer: mullzero (.*)", run.output)[1]
        with background(*command.split()) as extra:
            extra.wait_for(lambda: "Serving on" in extra.output)
            os.kill(learner, signal.SIGCONT)

            def share():
                now = status(tmp_path)
                assert now["workers"], "the run ended first"
                counts = [w["metrics"] for w in now["workers"] if w["pid"] == extra.process.pid]
                return now if counts and counts[0].get("batches_total", 0) >= 20 else None

            midway = run.wait_for(share)
            assert (run.wait(), extra.wait()) == (0, 0)
    roles = sorted(worker["role"] for worker in midway["workers"])
    assert roles == sorted(
        ["param_server", "replay", "learner", "evaluator", *["actor", "reanalyzer"] * 2]
    )
    ending = summary(tmp_path)
    assert (ending["status"], ending["env_steps"], ending["updates"]) == ("completed", 4400, 1000)
    assert mean_return(tmp_path, 20) > 100  # random play lasts 22 steps


def test_pixels_learn_with_a_frame_stack_and_the_value_prefix(tmp_path):
    overrides = (
        *("env.frame_stack=2", "model.value_prefix=true", "model.prefix_horizon=2"),
        # It learns all at once, after a plateau of uneven length.
        *("budget.target_return=5.35", "evaluator.confirm_episodes=300"),
        *("evaluator.weights_interval=100", "evaluator.episodes=30"),
        *("budget.env_steps=10000", "learner.batch_size=32", "learner.learning_rate=0.003"),
        *("targets.discount=0.5", "targets.unroll_steps=3", "targets.td_steps=1"),
        "model.image_state=grid",
        *("model.conv_blocks=0", "loss.consistency_weight=0.2", "reanalyzer.weights_interval=20"),
    )
    here = Path(__file__).parent
    mullzero("train", "puzzles:Drift", *overrides, "--run-dir", tmp_path, cwd=here)
    assert mean_return(tmp_path, 200, cwd=here) >= 3 + 0.9 * (5.5 - 3)


def git_url():
    git = ["git", "-C", source_copy(), "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for words in (["init"], ["add", "--all"], ["commit", "--message", "Test"]):
        subprocess.run([*git, *words], check=True, capture_output=True)
    return f"git+{source_copy().as_uri()}"


def installed_files(venv):
    (package,) = venv.glob("lib/python*/site-packages/mullzero")
    files = (path for path in package.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path.relative_to(package): path.read_bytes() for path in files}


def test_a_wheel_and_a_git_url_install_one_copy_that_trains_from_any_folder(tmp_path):
    install(wheel(), tmp_path / "wheel")
    command = [install(git_url(), tmp_path / "git")]
    assert installed_files(tmp_path / "wheel") == installed_files(tmp_path / "git")
    folder = tmp_path / "some földer"
    (folder / "services").mkdir(parents=True)
    (folder / "services/__init__.py").write_text("raise ImportError('this belongs to the user')")
    mullzero("train", "cartpole", *SMALL, command=command, cwd=folder)
    assert summary(folder / "runs/cartpole-seed0")["updates"] == 100
    assert Path("presets/connect-four.safetensors") in installed_files(tmp_path / "wheel")
