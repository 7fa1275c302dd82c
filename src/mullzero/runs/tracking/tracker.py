"""What every tracker is told, and what it does."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

from pydantic import BaseModel

from mullzero.config import Config


class Order(BaseModel):
    """The run to follow."""

    tracker: str
    run_id: str
    name: str
    run_dir: Path
    config: Config


class Tracker(Protocol):
    """Building one finds the tracked run, or starts it. Any call may raise, or hang."""

    place: str
    """Where a person finds it."""
    rows: int
    """Those of the run's scalars that it holds."""

    def add(self, rows: Sequence[Mapping[str, float]]) -> None:
        """The rows that follow."""

    def finish(self, status: str, scalars: Mapping[str, float], agent: Path | None) -> None: ...
