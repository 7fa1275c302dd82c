"""What actors sent and were told, and what befell replay, in one file that no fault touches."""

import json
import time
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

Kind = Literal["sent", "acknowledged", "refused", "interrupted", "wiped"]


@dataclass(frozen=True)
class Entry:
    """The first three kinds are of a call to append. The others are of replay and its disk."""

    kind: Kind
    at: float  # by the monotonic clock, which all processes share
    steps: list[str] = field(default_factory=list)  # the observation after each, in hex
    sent_at: float = 0.0  # of the call that this answers


class Ledger:
    def __init__(self, path: Path) -> None:
        self.path = path
        path.touch()

    def note(self, kind: Kind, frames: Iterable[bytes] = (), sent_at: float = 0.0) -> float:
        entry = Entry(kind, time.monotonic(), [frame.hex() for frame in frames], sent_at)
        with self.path.open("ab", buffering=0) as file:  # one write, so lines never mix
            file.write(json.dumps(asdict(entry)).encode() + b"\n")
        return entry.at

    def read(self, offset: int = 0) -> tuple[list[Entry], int]:
        """The entries from a place in the file on, and the place after them."""
        with self.path.open("rb") as file:
            file.seek(offset)
            lines = [line for line in file if line.endswith(b"\n")]
        return [Entry(**json.loads(line)) for line in lines], offset + sum(map(len, lines))
