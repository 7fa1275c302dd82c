"""A run's history: one JSON object a line, each with its format, its seconds, steps and updates."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Self

from mullzero.base.files import check_format, unwritable

FORMAT = 1


def under(prefix: str, numbers: Mapping[str, float]) -> dict[str, float]:
    """Names that come from outside, kept apart from MullZero's own."""
    return {f"{prefix}/{name}": number for name, number in numbers.items()}


def append_scalars(path: Path, scalars: Mapping[str, float]) -> None:
    try:
        with path.open("a") as file:
            # The break comes first, so that a line which a crash cut short spoils no other.
            file.write("\n" * bool(file.tell()) + json.dumps({"format": FORMAT, **scalars}))
    except OSError as error:
        raise unwritable(path, error.strerror) from error


def read_scalars(path: Path) -> list[dict[str, float]]:
    return ScalarsTail(path).read()


class ScalarsTail:
    """Reads each row once, while another process appends."""

    def __init__(self, path: Path, offset: int = 0) -> None:
        self._path, self.offset = path, offset

    @classmethod
    def from_end(cls, path: Path) -> Self:
        return cls(path, path.stat().st_size if path.exists() else 0)

    def read(self) -> list[dict[str, float]]:
        rows, place = [], self.offset
        with suppress(FileNotFoundError), self._path.open("rb") as file:
            file.seek(place)
            for line in file:
                place += len(line)
                with suppress(ValueError):  # cut short by a crash, or still being written
                    rows.append(json.loads(line))
                    check_format(self._path, rows[-1].pop("format"), FORMAT)
                    self.offset = place
        return rows
