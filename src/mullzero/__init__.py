"""EfficientZero V2 and MuZero Reanalyze as gRPC microservices."""

import importlib
from typing import TYPE_CHECKING

from mullzero.errors import MullZeroError, UsageError

__all__ = ["Agent", "Explanation", "MullZeroError", "Result", "UsageError", "load_agent", "train"]

if TYPE_CHECKING:
    from mullzero.agent import Agent, load_agent
    from mullzero.explanation import Explanation
    from mullzero.runs import Result, train
else:
    _HOMES = {
        "Agent": "agent",
        "load_agent": "agent",
        "Explanation": "explanation",
        "Result": "runs",
        "train": "runs",
    }

    def __getattr__(name: str) -> object:
        """Imported on first use, so that `--help` and the services without torch stay light."""
        if name not in _HOMES:
            raise AttributeError(f"module 'mullzero' has no attribute {name!r}")
        return getattr(importlib.import_module(f"mullzero.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
