"""Import what only an extra installs."""

import importlib
from types import ModuleType

from mullzero.errors import UsageError

_EXTRAS = {"ale_py": "atari", "minatar": "minatar", "dm_control": "dmc", "gym": "gym"}


def require(module: str) -> ModuleType:
    """Import a module. If it, or a package that it imports, is an absent extra, say which."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        if package not in _EXTRAS:
            raise
        raise UsageError(
            f"This environment needs {package}, which is not installed. "
            f'In the MullZero checkout, run: pip install ".[{_EXTRAS[package]}]"'
        ) from None
