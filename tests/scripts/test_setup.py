"""scripts/setup with real Pythons, but with stand-ins for pip, torch and nvidia-smi."""

import shutil
import subprocess
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PYTORCH = "https://download.pytorch.org/whl/cpu"
MIRROR = "https://mirror.example/torch"

PIP = """
import os, sys
if sys.argv[1] == "install":
    line = " ".join(sys.argv[5:])
    print(line, file=open("pip.log", "a"))
    sys.exit(any(word in line for word in os.environ.get("REFUSED", "").split()))
"""
TORCH = """
import types
class Version(str):
    def __ge__(self, other):
        return [*map(int, self.split("."))] >= [*map(int, other.split("."))]
__version__, version = Version({version!r}), types.SimpleNamespace(cuda={cuda!r})
"""


def packages(environment):
    [folder] = environment.glob("lib/python*/site-packages")
    return folder


class Host:
    """Its Python is itself a virtual environment, as on many GPU hosts."""

    def __init__(self, folder):
        self.clone, self.python, self.bin = folder / "a clone", folder / "python", folder / "bin"
        shutil.copytree(ROOT / "scripts", self.clone / "scripts")
        shutil.copy(ROOT / "pyproject.toml", self.clone)
        venv.create(self.python, symlinks=True)
        self.bin.mkdir()
        (self.bin / "pip.py").write_text(PIP)
        python = self.python / "bin/python"
        quickly = f'[ "$2" = venv ] && set -- "$@" --without-pip; exec "{python}" "$@"'
        self.program("python3", quickly)
        self.program("nvidia-smi", "exit 1")
        self.program("uname", "echo Linux")

    def program(self, name, body):
        (self.bin / name).write_text(f"#!/bin/sh\n{body}\n")
        (self.bin / name).chmod(0o755)

    def give_torch(self, environment, version, cuda=None):
        (packages(environment) / "torch.py").write_text(TORCH.format(version=version, cuda=cuda))

    def run(self, script, *words, status=0, **variables):
        """Returns what pip was asked to install."""
        (log := self.clone / "pip.log").write_text("")
        variables |= {"PATH": f"{self.bin}:/usr/bin:/bin", "PYTHONPATH": str(self.bin)}
        command = [self.clone / "scripts" / script, *words]
        done = subprocess.run(
            command, env=variables, cwd=self.clone, capture_output=True, text=True
        )
        assert done.returncode == status, done.stderr
        self.said = done.stderr
        return log.read_text().splitlines()

    def sees_torch(self):
        python = self.clone / ".venv/bin/python"
        return not subprocess.run([python, "-c", "import torch"], capture_output=True).returncode


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


def test_without_a_gpu_the_cpu_build_comes_from_pips_own_sources_and_only_once(host):
    assert host.run("setup", "atari") == ["torch==2.13.0+cpu --no-deps", "--editable .[atari]"]
    assert host.run("setup") == host.run("setup", "atari") == []


def test_where_the_cpu_build_cannot_be_had_it_says_so_and_goes_on(host):
    own, pytorchs, rest = host.run("setup", REFUSED="+cpu")
    assert (PYTORCH in own, PYTORCH in pytorchs, rest) == (False, True, "--editable .")
    assert "CPU build cannot be had" in host.said


def test_with_a_gpu_torch_comes_with_the_rest(host):
    host.program("nvidia-smi", "exit 0")
    assert host.run("setup") == ["--editable ."]


def test_a_named_index_is_obeyed_and_never_passed_over(host):
    host.give_torch(host.python, "2.11.0")
    asked = f"torch>=2.11 --no-deps --index-url {MIRROR}"
    assert host.run("setup", status=2, MULLZERO_TORCH_INDEX=MIRROR, REFUSED=MIRROR) == [asked]
    assert "MULLZERO_TORCH_INDEX gave no torch" in host.said
    assert host.run("setup", MULLZERO_TORCH_INDEX=MIRROR) == [asked, "--editable ."]


@pytest.mark.parametrize(
    ("version", "cuda", "has_gpu", "kept"),
    [
        ("2.11.0", None, False, True),
        ("2.11.0", None, True, False),
        ("2.9.1", "13.0", True, False),
    ],
)
def test_the_hosts_torch_is_kept_if_it_suits(host, version, cuda, has_gpu, kept):
    host.give_torch(host.python, version, cuda)
    host.program("nvidia-smi", f"exit {int(not has_gpu)}")
    assert host.run("setup")[0] == "--editable ."
    assert host.sees_torch() == kept


@pytest.mark.parametrize(("cuda", "extra"), [("13.0", "cuda"), ("12.8", "cuda12")])
def test_a_gpu_host_gets_the_compiler_for_its_torch_if_that_can_be_had(host, cuda, extra):
    host.give_torch(host.python, "2.11.0", cuda)
    host.program("nvidia-smi", "exit 0")
    asked = host.run("setup", REFUSED="[cuda12]")
    assert asked == ["--editable .", f"--editable .[{extra}] torch==2.11.0"]
    assert ("cannot be had" in host.said) == (extra == "cuda12")


def test_a_mullzero_of_the_hosts_is_not_let_in(host):
    host.give_torch(host.python, "2.11.0")
    (packages(host.python) / "mullzero.py").touch()
    host.run("setup")
    assert not host.sees_torch()


@pytest.mark.parametrize(("version", "installs"), [("2.11.0", 1), ("2.9.1", 2)])
def test_a_torch_in_the_venv_is_kept_if_it_is_new_enough(host, version, installs):
    venv.create(host.clone / ".venv", symlinks=True)
    host.give_torch(host.clone / ".venv", version)
    assert len(host.run("setup", MULLZERO_TORCH_INDEX=MIRROR)) == installs


def test_an_offline_check_names_all_that_the_host_lacks(host):
    (host.clone / ".wheels").mkdir()
    (host.clone / ".wheels/host.txt").write_text("numba>=0.62\nnumpy>=2.0\ntorch>=2.11\n")
    host.run("check-gpu", "--out", "out", status=2, REFUSED="--editable numba torch")
    assert "numba>=0.62: MISSING\n  numpy>=2.0: there\n  torch>=2.11: MISSING" in host.said
