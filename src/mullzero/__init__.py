"""EfficientZero V2 and MuZero Reanalyze as gRPC microservices."""

from typing import TYPE_CHECKING, Any

from mullzero.base import upcalls
from mullzero.errors import MullZeroError, UsageError

__all__ = [
    "Agent",
    "Event",
    "Explanation",
    "MullZeroError",
    "Result",
    "UsageError",
    "load_agent",
    "sweep",
    "train",
]

if TYPE_CHECKING:
    from mullzero.agent import Agent, Explanation, load_agent
    from mullzero.api import Event, Result, sweep, train
else:

    def __getattr__(name: str) -> object:
        """Imported on first use, so that `--help` and the services without torch stay light."""
        if name in ("Event", "Result", "sweep", "train"):
            import mullzero.api as home
        elif name in __all__:
            import mullzero.agent as home
        else:
            raise AttributeError(f"module 'mullzero' has no attribute {name!r}")
        return getattr(home, name)

    def __dir__() -> list[str]:
        return __all__


def _describe_environment(env: Any) -> Any:
    from mullzero.envs import describe  # Only here: most processes never need Gymnasium.

    return (upcalls.describer.get() or describe)(env)


def _stored_config(place: str) -> Any:
    from mullzero.runs.stored_agent import StoredAgent

    return StoredAgent.find(place, to_build=()).config


upcalls.describe_environment = _describe_environment
upcalls.stored_config = _stored_config
