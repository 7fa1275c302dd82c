"""Without the speed-ups, all is the same but slower."""

import json
import os

import pytest
from harness import SMALL, mullzero, summary

from mullzero import speedups
from mullzero.errors import UsageError

FORBID = """
import sys

class Forbid:
    def find_spec(self, name, *_):
        assert not name.startswith("mullzero.speedups."), name

sys.meta_path.insert(0, Forbid())
"""


def test_a_run_resumes_through_the_services_and_scores_without_them(train_tiny, tmp_path, command):
    run = train_tiny("cartpole").run_dir
    (tmp_path / "sitecustomize.py").write_text(FORBID)
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    off = os.environ | {"MULLZERO_SPEEDUPS": "0", "PYTHONPATH": path}
    mullzero("train", "cartpole", *SMALL, "budget.env_steps=320", "--run-dir", run, env=off)
    assert (summary(run)["status"], summary(run)["env_steps"]) == ("completed", 320)
    assert summary(run)["updates"] > 10
    # With no search: so early, its values differ between actions by less than their rounding.
    words = "eval", run, "--episodes", 3, "--seed", 0, "--simulations", 0, "--json"
    plain, fast = json.loads(mullzero(*words, env=off).stdout), json.loads(command(*words))
    assert plain["returns"] == fast["returns"]


def test_a_setting_that_means_nothing_is_refused(monkeypatch):
    monkeypatch.setenv("MULLZERO_SPEEDUPS", "off")
    with pytest.raises(UsageError, match="MULLZERO_SPEEDUPS=off must be 1, or 0"):
        speedups.preload()
