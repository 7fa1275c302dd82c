"""Imports that may fail for want of an extra, and imports of the user's own code."""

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


def search_working_folder() -> str:
    """Have imports look there, as they do not under a console script. Returns the folder."""
    if (folder := str(Path.cwd())) not in sys.path:
        sys.path.insert(0, folder)
    return folder
