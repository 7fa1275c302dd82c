"""Imports that are slow or may fail for want of an extra, and those of the user's own code."""

import gc
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mullzero.errors import UsageError


@contextmanager
def needs_extra(extra: str, feature: str) -> Iterator[None]:
    """Around imports: if one fails, name the command that installs it.

    Only this Python's pip has MullZero already. Another would look for that name on PyPI.
    """
    try:
        yield
    except ImportError as error:
        raise UsageError(
            f"{feature} needs the extra `{extra}` ({error}). "
            f'Run: {shlex.quote(sys.executable)} -m pip install "mullzero[{extra}]"'
        ) from None


@contextmanager
def lasting_imports() -> Iterator[None]:
    """Around imports, in a process of MullZero's own: nothing made so far is ever collected.

    Torch leaves no garbage, and looking for it takes 0.3 s as it loads and as much at the exit.
    No environment may have been built, since some let go of their locks only when collected.
    """
    modules = len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > modules:
            gc.freeze()
        gc.enable()


def search_working_folder() -> str:
    """Have imports look there, as they do not under a console script. Returns the folder."""
    if (folder := str(Path.cwd())) not in sys.path:
        sys.path.insert(0, folder)
    return folder
