"""What both directions have in common."""

from dataclasses import dataclass

from mullzero.data.records import Array

FORMAT = 2

MARK = "mullzero"
"""The entry, in a data set's metadata, of one whose observations are frames already."""

MOVER = "mover"
"""The entry of a game's infos that says, for each observation, whose turn it is: 0 or 1."""

PROTOCOL = {"action_repeat", "clip_rewards"}
"""The keys of `env` that change what a stored step means."""


@dataclass(frozen=True, kw_only=True)
class Episode:
    """T steps, one or more."""

    frames: Array  # [T+1, *frame_shape]
    action: Array  # int64 [T], or float32 [T, D] in [-1, 1]
    reward: Array  # [T] to train on
    legal: Array | None  # bool [T, A]; None if every action is
    terminated: bool  # or else truncated
    turn: Array | None = None  # int32 [T], in a game: 1, -1 or 0, as in `Steps`
