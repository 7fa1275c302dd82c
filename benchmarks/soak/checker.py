"""Compares the steps that actors saw acknowledged with those that replay holds."""

import math
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from soak.ledger import Entry


@dataclass(frozen=True)
class Tally:
    """Counts of steps."""

    acknowledged: int
    stored: int
    lost: int  # acknowledged, not stored, and not excused
    doubled: int
    unasked: int  # stored, though never sent or else refused
    excused: int  # lost with replay's disk, before the store could have had them
    longest_unsaved: float  # seconds that replay had had to save a step that its disk took

    @property
    def is_sound(self) -> bool:
        return not (self.lost or self.doubled or self.unasked)


def stored_steps(journal: Path) -> list[str]:
    with closing(sqlite3.connect(f"{journal.as_uri()}?mode=ro", uri=True)) as db:
        return [frame.hex() for (frame,) in db.execute("SELECT frame FROM steps")]


def check(entries: list[Entry], stored: list[str], allowed_seconds: float) -> Tally:
    """A disk may take the steps after which replay never worked for `allowed_seconds` on end."""
    sent, acknowledged, refused = (
        {step: entry for entry in entries if entry.kind == kind for step in entry.steps}
        for kind in ("sent", "acknowledged", "refused")
    )
    held, spells = set(stored), _spells(entries)
    wipes = [entry.at for entry in entries if entry.kind == "wiped"]
    missing = [entry for step, entry in acknowledged.items() if step not in held]
    unsaved = [_unsaved_seconds(entry, wipes, spells) for entry in missing]
    with_a_disk = [seconds for seconds in unsaved if seconds is not None]
    excused = sum(seconds <= allowed_seconds for seconds in with_a_disk)
    return Tally(
        acknowledged=len(acknowledged),
        stored=len(stored),
        lost=len(missing) - excused,
        doubled=len(stored) - len(held),
        unasked=len(held - (sent.keys() - refused.keys())),
        excused=excused,
        longest_unsaved=round(max(with_a_disk, default=0.0), 2),
    )


def _spells(entries: list[Entry]) -> list[tuple[float, float]]:
    """When replay surely worked: from its first answer after an interruption, to the next."""
    breaks = [-math.inf, *(entry.at for entry in entries if entry.kind == "interrupted")]
    answers = [entry for entry in entries if entry.kind == "acknowledged"]
    return [
        (min((each.at for each in answers if each.sent_at > last), default=math.inf), end)
        for last, end in pairwise(breaks)
    ]


def _unsaved_seconds(
    answer: Entry, wipes: list[float], spells: list[tuple[float, float]]
) -> float | None:
    """The longest that replay worked between an answer and the loss of its disk, if it lost one."""
    if (wipe := next((at for at in wipes if at > answer.sent_at), None)) is None:
        return None
    return max([0.0, *(end - max(start, answer.at) for start, end in spells if end <= wipe)])
