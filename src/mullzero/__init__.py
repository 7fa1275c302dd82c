"""EfficientZero V2 and MuZero Reanalyze as gRPC microservices."""

from typing import TYPE_CHECKING

from mullzero.errors import MullZeroError, UsageError

__all__ = [
    "Agent",
    "Event",
    "Explanation",
    "MullZeroError",
    "Result",
    "UsageError",
    "evaluate",
    "load_agent",
    "sweep",
    "train",
]

if TYPE_CHECKING:
    from mullzero.agent import Agent, Explanation, load_agent
    from mullzero.agent.scoring import evaluate
    from mullzero.api import Event, Result, sweep, train
else:

    def __getattr__(name: str) -> object:
        """Imported on first use, so that `--help` and the services without torch stay light."""
        if name in ("Event", "Result", "sweep", "train"):
            import mullzero.api as home
        elif name == "evaluate":
            import mullzero.agent.scoring as home
        elif name in __all__:
            import mullzero.agent as home
        else:
            raise AttributeError(f"module 'mullzero' has no attribute {name!r}")
        return getattr(home, name)

    def __dir__() -> list[str]:
        return __all__
