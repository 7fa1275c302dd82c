"""A stand-in for each image: this machine's programs, laid out as the image lays out its own."""

import shlex
import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path

from deploy.tools import DEPLOY
from harness import ROOT, install, wheel


@dataclass
class Image:
    user: int = 0
    workdir: str = "/"
    entrypoint: tuple = ()
    environment: dict = field(default_factory=dict)
    files: dict = field(default_factory=dict)
    """From a path in the image to what is there."""
    owned: tuple = ()
    """The folders that its user owns. A new volume there is theirs, and elsewhere root's."""


PROMETHEUS = Image(
    user=65534,
    entrypoint=("prometheus",),
    environment={"PATH": "/usr/bin"},
    owned=("/prometheus",),
)


def mullzero_image(folder):
    """The Dockerfile's user, variables and files, around the wheel and this Python's libraries."""
    venv = install(wheel(), folder / "venv").parent.parent
    # The libraries move, since the checkout may lie where a container has a mount of its own.
    (borrowing,) = venv.glob("lib/*/site-packages/*.pth")
    files = {"/opt/venv": venv, "/opt/site-packages": borrowing.read_text()}
    borrowing.write_text("/opt/site-packages")
    image = Image(files=files | {str(path): path for path in (venv, sys.base_prefix)})
    for instruction, *words in instructions():
        flags = dict(word.split("=") for word in words if word.startswith(("--chmod", "--from")))
        if instruction == "ENV":
            image.environment |= dict(word.split("=") for word in words)
        elif instruction == "USER":
            image.user = int(words[0].partition(":")[0])
        elif instruction == "WORKDIR":
            image.workdir = words[0]
        elif instruction == "RUN" and "--owner" in words:
            image.owned = [word for word in words[words.index("--owner") :] if word[0] == "/"]
        elif instruction == "COPY" and "--chmod" in flags:
            image.files[words[-1]] = _copy(ROOT / words[-2], folder, int(flags["--chmod"], 8))
    return image


def instructions():
    text = (DEPLOY / "Dockerfile").read_text().replace("\\\n", "")
    return filter(None, (shlex.split(line, comments=True) for line in text.splitlines()))


def _copy(source, folder, mode):
    copy = Path((shutil.copytree if source.is_dir() else shutil.copy)(source, folder / source.name))
    for path in (copy, *copy.rglob("*")):
        path.chmod(mode)
    return copy
