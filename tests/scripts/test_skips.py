"""CI runs again what skipped on a bare machine, and fails if it skips again."""

import os
import subprocess
import sys

from harness import ROOT

TESTS = """
import os, pytest

@pytest.mark.parametrize("words", ["a b[c]"])
def test_tool(words):
    if "TOOL" not in os.environ:
        pytest.skip("needs a tool")

@pytest.mark.skip(reason="needs a CUDA device")
def test_gpu(): ...

def test_plain(): ...
"""


def test_skips_are_listed_and_then_refused(tmp_path):
    def run(*words, **variables):
        variables |= {"PYTHONPATH": str(ROOT / "tests"), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        command = [sys.executable, "-m", "pytest", "-p", "skips", *words]
        env = os.environ | variables | {"PYTEST_ADDOPTS": ""}
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    (tmp_path / "test_some.py").write_text(TESTS)
    assert run("--list-skips=skipped").returncode == 0
    assert (tmp_path / "skipped").read_text() == "test_some.py::test_tool[a b[c]]\n"
    refused = run("--no-skips", "@skipped")
    assert refused.returncode == 1
    assert "test_tool[a b[c]] skipped, but here it must run" in refused.stdout
    assert run("--no-skips", TOOL="1").returncode == 0
