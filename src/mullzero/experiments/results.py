"""`results.jsonl`: one self-contained line for each run, so that files merge by being joined."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    TypeAdapter,
    ValidationError,
    field_validator,
)

from mullzero.base.files import check_format, write_atomically
from mullzero.config.secrets import conceal_stored
from mullzero.errors import UsageError
from mullzero.experiments.unquoting import unquoted

FORMAT = 1
RESULTS = "results.jsonl"

Status = Literal[
    "pending", "running", "interrupted", "failed", "pruned", "completed", "target_reached"
]
Point = tuple[int, int, float, float]
POINT_SCALARS = ("env_steps", "updates", "seconds", "eval_return")
StoredKeys = Annotated[dict[str, Any], AfterValidator(conceal_stored), AfterValidator(unquoted)]

_NEEDED: dict[tuple[str, str], type] = {
    ("env", "id"): str,
    ("env", "action_repeat"): int,
    ("env", "pixels"): bool,
    ("env", "kwargs"): dict,
    ("budget", "env_steps"): int,
}
_WHOLE = TypeAdapter(int)
_MACHINE: dict[str, TypeAdapter[Any]] = {
    **dict.fromkeys(("cores", "memory_gb", "jobs"), _WHOLE),
    "single_process": TypeAdapter(bool),
}
_NOT_BLANK = re.compile(r"[^\s\ufeff]")


class Trial(BaseModel):
    search: str  # a digest of what the search was asked
    number: int


class Entry(BaseModel):
    """One run."""

    model_config = ConfigDict(frozen=True, extra="allow", allow_inf_nan=False)

    format: int = FORMAT
    name: str  # of its folder
    status: Status = "pending"
    scores: dict[str, float] = {}  # of the weights `best` and `latest`, on fresh episodes
    episodes: int = 0
    env: str
    seed: int
    source: str
    overrides: StoredKeys
    code: str | None = None  # a digest of the user's, if there is any and it is known
    trial: Trial | None = None
    env_steps: int = 0
    updates: int = 0
    wall_seconds: float = 0.0
    cause: str | None = None
    run_id: str | None = None
    commit: str | None = None
    machine: dict[str, Any] = {}
    curve: list[Point] = []
    config: StoredKeys

    @field_validator("config")
    @classmethod
    def _check_config(cls, config: dict[str, Any]) -> dict[str, Any]:
        """It stays plain data, since another release may have had other keys."""
        for (section, key), kind in _NEEDED.items():
            keys = config.get(section)
            if not (isinstance(keys, dict) and isinstance(keys.get(key), kind)):
                raise ValueError(f"it is not a whole config, for want of a valid {section}.{key}")
        return config

    @field_validator("machine")
    @classmethod
    def _unquote_machine(cls, machine: dict[str, Any]) -> dict[str, Any]:
        known = {key: kind for key, kind in _MACHINE.items() if key in machine}
        return machine | {key: kind.validate_python(machine[key]) for key, kind in known.items()}

    @property
    def is_finished(self) -> bool:
        return self.status in ("completed", "target_reached")

    @property
    def budget(self) -> int:
        return int(self.config["budget"]["env_steps"])

    def but(self, **changes: object) -> "Entry":
        return self.model_copy(update=changes)

    def rank(self) -> tuple[bool, bool, int, int, bool]:
        """Of two accounts of a run, the greater knows more."""
        has_ended = self.status in ("failed", "pruned")
        return self.is_finished, has_ended, self.updates, self.episodes, self.status != "pending"


class ResultsFile:
    """It is read afresh for each change, so another machine's lines may be added at any time."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def read(self) -> list[Entry]:
        """Each run once. An unfinished one gives way to a namesake that has come further."""
        namesakes: dict[str, list[Entry]] = {}
        for entry in self._lines() if self.path.exists() else ():
            namesakes.setdefault(entry.name, []).append(entry)
        return [entry for some in namesakes.values() for entry in distinct(some)]

    def put(self, *entries: Entry) -> None:
        lines = {(old.name, old.is_finished and old.run_id): old for old in self.read()}
        for entry in entries:
            lines.pop((entry.name, False), None)
            lines.pop((entry.name, entry.run_id), None)
            lines[entry.name, entry.run_id] = entry
        # Sorted, so that a new result changes one line of a committed file.
        ordered = sorted(lines.values(), key=lambda entry: (entry.name, entry.run_id or ""))
        write_atomically(self.path, "".join(f"{e.model_dump_json()}\n" for e in ordered).encode())

    def _lines(self) -> Iterator[Entry]:
        """Line breaks are not relied on: a file that was joined to another may have lacked one."""
        text, position = self._text(), 0
        while start := _NOT_BLANK.search(text, position):
            try:
                stored, position = json.JSONDecoder().raw_decode(text, start.start())
                check_format(self.path, _WHOLE.validate_python(stored["format"]), FORMAT)
                yield Entry.model_validate(stored)
            except (ValueError, KeyError, TypeError) as error:
                raise self._unreadable(text, start.start(), error) from None

    def _text(self) -> str:
        try:
            raw = self.path.read_bytes()
            return raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8")
        except OSError as error:
            raise UsageError(f"Cannot read {self.path}: {error.strerror}.") from None
        except UnicodeDecodeError:
            raise UsageError(f"{self.path} is not UTF-8. Give a sweep's {RESULTS}.") from None

    def _unreadable(self, text: str, position: int, error: Exception) -> UsageError:
        where = f"Line {text.count(chr(10), 0, position) + 1} of {self.path}"
        if text.startswith(("<<<<<<<", "=======", ">>>>>>>"), position):
            return UsageError(f"{where} marks a conflict. Delete the marks, and keep both sides.")
        why = "it is cut short, or is another kind of text"
        if isinstance(error, ValidationError):
            first = error.errors()[0]
            why = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
        return UsageError(f"{where} is no run of a sweep ({why}). Fix or delete the line.")


def distinct(namesakes: Iterable[Entry]) -> list[Entry]:
    """Every run that was finished, or else the one that came furthest."""
    ranked = sorted(namesakes, key=Entry.rank)
    return list({e.run_id: e for e in ranked if e.is_finished}.values()) or ranked[-1:]
