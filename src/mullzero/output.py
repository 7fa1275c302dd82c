"""Files that a user asks for by name."""

from collections.abc import Sequence
from pathlib import Path

from mullzero.errors import UsageError


def check_output(path: Path, suffixes: Sequence[str], *, overwrite: bool) -> str:
    """The kind of file to write, such as `png`. Ask before the work, so that none is wasted."""
    if path.suffix.lower() not in suffixes:
        raise UsageError(f"Cannot tell what to write to {path}. End it in {' or '.join(suffixes)}.")
    if path.is_dir():
        raise UsageError(f"{path} is a folder. Name a file.")
    if path.exists() and not overwrite:
        raise UsageError(f"{path} exists. Choose another name, or add --overwrite.")
    return path.suffix.lower()[1:]
