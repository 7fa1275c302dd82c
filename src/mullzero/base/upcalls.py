"""What a lower layer needs of a higher one. The package fills it in as it loads."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

describe_environment: Callable[[Any], Any]
"""From an `env` section to its `EnvSpec`: a bare environment's defaults follow from its spaces."""

stored_config: Callable[[str], Any]
"""From a run or an exported file to its `Config`: a run from its weights has its network."""

describer: ContextVar[Callable[[Any], Any] | None] = ContextVar("describer", default=None)


@contextmanager
def described_by(describe: Callable[[Any], Any]) -> Iterator[None]:
    """Within it, `describe_environment` asks this, and builds no instance of its own."""
    token = describer.set(describe)
    try:
        yield
    finally:
        describer.reset(token)
