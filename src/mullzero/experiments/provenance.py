"""The code and the hardware that a result came from. Neither names the host or the user."""

import platform
import re
import subprocess
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from mullzero.base.machine import available_cores, available_memory

_CHECKOUT = Path(__file__).resolve().parents[3]


def commit(checkout: Path = _CHECKOUT) -> str | None:
    """None unless MullZero runs from a git checkout. `-dirty` if its code has been edited."""
    git = ("git", "--no-optional-locks", "-C", str(checkout))
    if not ((checkout / ".git").exists() and (head := _output(*git, "rev-parse", "HEAD"))):
        return None
    return head[:12] + "-dirty" * bool(_output(*git, "status", "--porcelain", "src", "services"))


def machine() -> dict[str, Any]:
    cpu = platform.machine()
    with suppress(OSError):
        if model := re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()):
            cpu = model[1]
    return {
        "cpu": cpu,
        "cores": available_cores(),
        "memory_gb": round(available_memory() / 1e9),
        "gpus": _output("nvidia-smi", "--query-gpu=name", "--format=csv,noheader").splitlines(),
        "python": platform.python_version(),
        **{package: version(package) for package in ("mullzero", "torch", "gymnasium")},
    }


def _output(*command: str) -> str:
    try:
        return subprocess.run(
            command, capture_output=True, text=True, check=True, timeout=30
        ).stdout.strip()
    except (OSError, subprocess.SubprocessError):
        return ""
