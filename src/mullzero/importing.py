"""Imports that may fail for want of an extra, and imports of the user's own code."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from mullzero.errors import UsageError

_ENVIRONMENT_EXTRAS = {"ale_py": "atari", "minatar": "minatar", "dm_control": "dmc", "gym": "gym"}


@contextmanager
def needs_extra(extra: str, feature: str) -> Iterator[None]:
    """Around imports: if one fails, name the command that installs it."""
    try:
        yield
    except ImportError as error:
        raise _missing(extra, f"{feature} needs the extra `{extra}` ({error}).") from None


def require(module: str) -> ModuleType:
    """Import an environment's module. If it needs an extra that is absent, say which."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        if package not in _ENVIRONMENT_EXTRAS:
            raise
        cause = f"This environment needs {package}, which is not installed."
        raise _missing(_ENVIRONMENT_EXTRAS[package], cause) from None


def search_working_folder() -> str:
    """Have imports look there, as they do not under a console script. Returns the folder."""
    if (folder := str(Path.cwd())) not in sys.path:
        sys.path.insert(0, folder)
    return folder


def _missing(extra: str, cause: str) -> UsageError:
    return UsageError(f'{cause} In the MullZero checkout, run: pip install ".[{extra}]"')
