"""The data that flows from actor to replay to reanalyzer to learner, as records of arrays.

Every field declares its type and shape, and the wire format is checked against that.

    B samples    K unroll steps    L look-ahead steps    S stacked frames
    P width of a policy: the discrete actions, or the candidates sampled for a continuous one
    A width of a mask: the discrete actions, or D if that has choices, or else P
    V network values that a sample's returns bootstrap from
    D dimensions of a continuous action; 0 if actions are discrete

An "action" is one int64, or D float32s in [-1, 1]. A "frame" is the `bytes` of one observation.
A frame is "shown" by its id if workers cache it, and otherwise as itself: see `frame_ids`.
A "state" is the `bytes` from which a simulator restores a position.
A "turn" says who moves after a step: 1 the same player, -1 the other, and 0 nobody.
"""

from dataclasses import dataclass, field
from math import inf
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from mullzero.data.versions import ABSENT

Array = NDArray[Any]

Only = Literal[
    "in_games",
    "with_rules",
    "with_masks",
    "with_afterstates",
    "with_traces",
    "if_cached",
    "with_states",
]

_UNSIGNED = (0, inf)
_VERSION = (ABSENT, inf)
_UNIT = (0, 1)
_TURN = (-1, 1)


def shaped(kind: str | type, shape: str = "", within: tuple[float, float] | None = None) -> Any:
    """Declare a field: a dtype's name, a kind named above or a record; its axes; its range."""
    return field(metadata={"kind": kind, "shape": shape.split(), "within": within})


def optional(
    only: Only,
    kind: str | type,
    shape: str = "",
    within: tuple[float, float] | None = None,
) -> Any:
    """Declare a field that is None, and neither sent nor stored, in all other runs."""
    return field(default=None, metadata={**shaped(kind, shape, within).metadata, "only": only})


class Record:
    """A frozen dataclass of arrays. If they share their leading axes, it indexes like one."""

    def __post_init__(self) -> None:
        """What is None is left to the class, so that `vars` holds only what there is."""
        for name in [name for name, value in vars(self).items() if value is None]:
            del vars(self)[name]

    def __getitem__(self, index: Any) -> Self:
        return type(self)(**{name: value[index] for name, value in vars(self).items()})

    def __setitem__(self, index: Any, other: Self) -> None:
        for name, value in vars(self).items():
            value[index] = getattr(other, name)

    def take(self, indices: Array) -> Self:
        """The same as indexing with an array of integers, and several times as fast."""
        return type(self)(**{name: a.take(indices, axis=0) for name, a in vars(self).items()})

    def joined(self, other: Self) -> Self:
        """Its entries, then the other's. Neither may nest a record."""
        pairs = vars(self).items()
        return type(self)(**{name: np.concatenate([a, getattr(other, name)]) for name, a in pairs})

    def copy(self) -> Self:
        return type(self)(**{name: value.copy() for name, value in vars(self).items()})

    def arrays(self) -> dict[str, Array]:
        """Every array in it, by dotted name."""
        found: dict[str, Array] = {}
        for name, value in vars(self).items():
            if isinstance(value, Record):
                found |= {f"{name}.{inner}": array for inner, array in value.arrays().items()}
            else:
                found[name] = value
        return found


@dataclass(frozen=True, kw_only=True)
class Searches(Record):
    """What the search found at some positions."""

    policy: Array = shaped("float32", "P", _UNIT)
    candidates: Array = shaped("float32", "P D", (-1, 1))
    chosen: Array = shaped("action")
    root_value: Array = shaped("float32")
    version: Array = shaped("int64", "", _VERSION)  # ABSENT where there was no search


@dataclass(frozen=True, kw_only=True)
class Values(Record):
    """What the network said some positions are worth."""

    value: Array = shaped("float32")
    version: Array = shaped("int64", "", _VERSION)  # ABSENT where it was not asked


@dataclass(frozen=True, kw_only=True)
class Steps(Record):
    """Steps in the order they were played. Those of several episodes may interleave."""

    episode: Array = shaped("int64")  # in the sender's own numbering
    legal: Array = shaped("bool", "A")
    action: Array = shaped("action")
    reward: Array = shaped("float32")  # to train on, before the run's reward scale
    terminated: Array = shaped("bool")
    truncated: Array = shaped("bool")
    next_frame: Array = shaped("frame")
    version: Array = shaped("int64", "", _VERSION)  # of the weights that played; ABSENT if imported
    values: Values = shaped(Values)
    searches: Searches = shaped(Searches)
    turn: Array | None = optional("in_games", "int32", "", _TURN)
    state: Array | None = optional("with_states", "state")  # before the step


@dataclass(frozen=True, kw_only=True)
class Chunk(Record):
    """N steps on their way to replay, with the first frames of the O episodes that they open."""

    steps: Steps = shaped(Steps, "N")
    opened: Array = shaped("int64", "O")
    opening_frames: Array = shaped("frame", "O S")


@dataclass(frozen=True, kw_only=True)
class Pictures(Record):
    """Frames that the receiver's cache lacks, by rising id."""

    id: Array = shaped("int64", "", (1, inf))
    frame: Array = shaped("frame")


@dataclass(frozen=True, kw_only=True)
class Assignment(Record):
    """The steps of a batch with their look-ahead. Position 0 is the sampled step.

    Each row is a short episode of its own: `length` steps, then padding. For one version of the
    weights there are M positions to value, of which the first N are to be searched, and the
    results that still hold. An index into results counts the fresh ones from 0, and those that
    hold back from -1.
    """

    weight: Array = shaped("float32", "B", _UNIT)  # importance weight
    age: Array = shaped("int64", "B", _UNSIGNED)  # steps stored since this one
    length: Array = shaped("int64", "B", (1, inf))  # 1 to L
    terminated: Array = shaped("bool", "B")  # whether position `length` is terminal
    action: Array = shaped("action", "B K")
    reward: Array = shaped("float32", "B L")  # scaled; 0 from `length` on
    turn: Array | None = optional("in_games", "int32", "B L", _TURN)  # 0 from `length` on
    trace_coefficient: Array | None = optional("with_traces", "float32", "B L", _UNIT)
    next_legal: Array | None = optional("with_masks", "bool", "B K A")
    step_id: Array = shaped("int64", "B", _UNSIGNED)
    frames: Array = shaped("shown", "B S+K")
    later_frames: Array = shaped("shown", "F")
    carried: Pictures | None = optional("if_cached", Pictures, "C")
    position: Array = shaped("int64", "M", _UNSIGNED)  # 2·id before a step, 2·id + 1 after it
    stack: Array = shaped("int32", "M S", _UNSIGNED)  # into `frames` flattened, then the later ones
    legal: Array = shaped("bool", "N A")
    state: Array | None = optional("with_states", "state", "N")
    reward_scale: Array | None = optional("with_states", "float32", "", _UNSIGNED)  # of `reward`
    searches: Searches = shaped(Searches, "Q")
    values: Array = shaped("float32", "U")
    search_at: Array = shaped("int32", "B K+1")
    value_at: Array = shaped("int32", "B V")  # n-step: where each return ends. Else each position
    wanted: Array = shaped("int64", "", _UNSIGNED)  # the searches there would be without reuse


@dataclass(frozen=True, kw_only=True)
class Refresh(Record):
    """What a reanalyzer computed afresh, for replay to hand to the next one."""

    searched: Array = shaped("int64", "N", _UNSIGNED)  # positions
    searches: Searches = shaped(Searches, "N")
    valued: Array = shaped("int64", "M", _UNSIGNED)  # positions
    values: Values = shaped(Values, "M")


@dataclass(frozen=True, kw_only=True)
class Targets(Record):
    """What the learner fits. Unroll step k takes action[:, k-1] and must predict reward[:, k-1]."""

    action: Array = shaped("action", "B K")
    reward: Array = shaped("float32", "B K")  # the value prefix, if the model predicts that
    value: Array = shaped("float32", "B K+1")
    policy: Array = shaped("float32", "B K+1 P", _UNIT)
    candidates: Array = shaped("float32", "B K+1 P D", (-1, 1))
    chosen: Array = shaped("action", "B K+1")
    reward_mask: Array = shaped("bool", "B K")
    consistency_mask: Array = shaped("bool", "B K")
    value_mask: Array = shaped("bool", "B K+1")
    policy_mask: Array = shaped("bool", "B K+1")
    turn: Array | None = optional("with_rules", "int32", "B K", _TURN)  # under `reward_mask`
    legal: Array | None = optional("with_masks", "bool", "B K A")  # after each step
    # What each action is worth to its player beyond its reward, under the next `value_mask`.
    afterstate_value: Array | None = optional("with_afterstates", "float32", "B K")


@dataclass(frozen=True, kw_only=True)
class Batch(Record):
    """One update's worth of training data."""

    step_id: Array = shaped("int64", "B", _UNSIGNED)
    weight: Array = shaped("float32", "B", _UNIT)
    frames: Array = shaped("shown", "B S+K")
    targets: Targets = shaped(Targets)
    carried: Pictures | None = optional("if_cached", Pictures, "C")


@dataclass(frozen=True, kw_only=True)
class Priorities(Record):
    """How wrong the learner was about the value of some steps."""

    step_id: Array = shaped("int64", "N", _UNSIGNED)
    priority: Array = shaped("float32", "N", _UNSIGNED)


@dataclass(frozen=True, kw_only=True)
class Lease:
    """Replay's leave to play some steps."""

    token: int  # changes when replay has closed the actor's episodes
    steps: int
    weights_update: int  # play with weights of at least this many updates
    progress: float  # of the run's schedules, from 0 to 1
    warmup: bool
    reward_scale: float = 1.0  # for the rewards of a simulator
