"""Gives the declared fields of a record the types and sizes that they have in one run."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cache
from typing import Any, TypeVar, cast

import numpy as np

from mullzero.config import Config
from mullzero.data.frames import is_cached, packed_dtype, shown_dtype
from mullzero.data.look_ahead import LookAhead
from mullzero.data.records import Array, Record
from mullzero.spec import EnvSpec

R = TypeVar("R", bound=Record)


@dataclass(frozen=True, slots=True)
class Column:
    """One array of a record."""

    path: tuple[str, ...]
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...]  # a letter where each record has a length of its own
    within: tuple[float, float] | None

    @property
    def name(self) -> str:
        return ".".join(self.path)

    @property
    def holds_frames(self) -> bool:
        return self.dtype.kind in "OV"


class Layout:
    """The columns of every record, for one config and environment."""

    def __init__(self, config: Config, spec: EnvSpec, samples: int | None = None) -> None:
        """`samples` is the size of a batch, if that is only a share of the learner's."""
        self.spec = spec
        self.policy_width = config.search.candidates if spec.continuous else spec.action_size
        ahead = LookAhead.of(config.targets, spec, config.model, rules=config.search.uses_rules)
        self.look_ahead = ahead
        self.samples = samples or config.learner.batch_size
        self._sizes = {
            "B": self.samples,
            "K": ahead.unroll,
            "K+1": ahead.unroll + 1,
            "L": ahead.steps,
            "S": spec.frame_stack,
            "S+K": spec.frame_stack + ahead.unroll,
            "V": ahead.bootstraps,
            "P": self.policy_width,
            "A": spec.action_size if spec.takes_masks else self.policy_width,
            "D": spec.action_size if spec.continuous else 0,
        }
        self._has = {
            "in_games": ahead.has_turns,
            "with_rules": ahead.learns_rules,
            "with_masks": ahead.learns_masks,
            "with_afterstates": ahead.has_afterstates,
            "with_traces": ahead.has_traces,
            "if_cached": is_cached(spec),
            "with_states": ahead.has_states,
        }
        self._columns: dict[type, list[Column]] = {}

    def columns(self, record: type[Record]) -> list[Column]:
        if record not in self._columns:
            self._columns[record] = self._resolve(record, (), ())
        return self._columns[record]

    def zeros(self, record: type[R], count: int) -> R:
        """`count` blank entries of a record whose arrays share their first axis."""
        blanks = {
            column.path: np.zeros((count, *map(int, column.shape)), column.dtype)
            for column in self.columns(record)
        }
        return assemble(record, blanks.get)

    def _resolve(
        self, record: Any, path: tuple[str, ...], outer: tuple[int | str, ...]
    ) -> list[Column]:
        columns = []
        for field in fields(record):
            if "only" in field.metadata and not self._has[field.metadata["only"]]:
                continue
            kind, within = field.metadata["kind"], field.metadata["within"]
            shape = (*outer, *(self._sizes.get(axis, axis) for axis in field.metadata["shape"]))
            if isinstance(kind, type):
                columns += self._resolve(kind, (*path, field.name), shape)
                continue
            if kind == "frame":
                kind = packed_dtype(self.spec)
            elif kind == "state":
                kind = object
            elif kind == "shown":
                kind = shown_dtype(self.spec)
            elif kind == "action" and self.spec.continuous:
                kind, shape, within = "float32", (*shape, self.spec.action_size), (-1, 1)
            elif kind == "action":
                kind, within = "int64", (0, self.spec.action_size - 1)
            columns.append(Column((*path, field.name), np.dtype(kind), shape, within))
        return columns


def assemble(
    record: type[R], array_at: Callable[[tuple[str, ...]], Array | None], path: tuple[str, ...] = ()
) -> R:
    """Build a record from its arrays, which `array_at` finds by their paths."""
    parts: dict[str, Any] = {}
    for name, kind, inner in _parts(cast(Any, record), path):
        if not kind:
            parts[name] = array_at(inner)
        elif vars(nested := assemble(kind, array_at, inner)):  # or it is optional, and absent
            parts[name] = nested
    return record(**parts)


@cache
def _parts(record: Any, path: tuple[str, ...]) -> list[tuple[str, Any, tuple[str, ...]]]:
    """Each field's name, its type if it is a record, and its path."""
    kinds = {field.name: field.metadata["kind"] for field in fields(record)}
    return [(name, isinstance(kind, type) and kind, (*path, name)) for name, kind in kinds.items()]
