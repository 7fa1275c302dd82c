"""An environment as the agent sees it, whatever its own spaces are."""

import math
from typing import Any, Literal

from pydantic import JsonValue, NonNegativeInt, PositiveInt

from mullzero.base.section import Section

MaskSource = Literal["info", "method", "observation"]

LONE_NAME = "observation"
"""Of an observation that is one array."""
MOST_CODES = 32
"""Integers with no more values than this are codes."""
LEAST_CAMERA_SIDE = 32
"""Of floats. A smaller array of them is more likely a table, whose cells have little in common."""
_LIKELY_CODES = 16


class ArraySpec(Section):
    """One named array of a frame."""

    name: str
    kind: Literal["vector", "image", "grid", "floats", "action"]
    """An image holds intensities and a grid codes, both as uint8. `action` is the previous one."""
    shape: tuple[PositiveInt, ...]
    """(D,) or (C, H, W)."""
    dtype: str
    levels: NonNegativeInt = 0
    """How many values a grid's cell or a discrete action can take."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_picture(self) -> bool:
        return len(self.shape) == 3

    @property
    def is_camera(self) -> bool:
        """Whether it still shows the same when it is resized or shifted."""
        is_large = self.kind == "floats" and min(self.shape[1:]) >= LEAST_CAMERA_SIDE
        return self.kind == "image" or is_large

    @property
    def planes(self) -> int:
        """What each channel becomes: itself, and in a grid a flag for each code but the lowest."""
        if self.kind != "grid" or self.levels == 2:
            return 1
        return self.levels if self.levels <= MOST_CODES else _LIKELY_CODES

    @property
    def encoded_shape(self) -> tuple[int, ...]:
        """Once its codes are one-hot."""
        if self.kind == "action" and self.levels:
            return (self.levels,)
        return (self.planes * self.shape[0], *self.shape[1:])


class Symmetry(Section):
    """For each number of a frame's image, and each action's, the one that it comes from."""

    cells: tuple[NonNegativeInt, ...]
    actions: tuple[NonNegativeInt, ...]


class EnvSpec(Section):
    """Shapes of frames and actions. Plain data: services without the environment hold it too."""

    frame_shape: tuple[PositiveInt, ...]
    """(D,) for vectors, which are joined, and (C, H, W) for one picture. Any other frame is a NumPy
    record of its `arrays`, and has the shape ()."""
    arrays: tuple[ArraySpec, ...] = ()
    """What a frame holds. With none named, it is a float32 vector or a uint8 image."""
    frame_stack: PositiveInt = 1
    """S: the network sees this many frames, oldest first, joined on their first axis."""
    action_size: PositiveInt
    """A, the number of discrete actions (0 to A-1), or D, the dimensions of one in [-1, 1]."""
    continuous: bool = False
    """Whether an action is a vector of D numbers, which the search samples."""
    choices: tuple[PositiveInt, ...] = ()
    """The sizes of the one-hots in which that vector ends, one for each discrete part."""
    observation_space: dict[str, JsonValue] = {}
    """The environment's own space, from which raw observations become frames."""
    action_space: dict[str, JsonValue] = {}
    """The environment's own space, into which the agent's actions are translated."""
    mask_source: MaskSource = "info"
    """Where the environment gives its legal actions, if not in `info`."""
    is_game: bool = False
    """Two players take turns, and one's gain is the other's loss. A frame is what the player to
    move sees, a value is that player's, and a reward belongs to the one who has just moved."""
    symmetries: tuple[Symmetry, ...] = ()
    """Those of a game, less the identity."""
    rules: Literal["openspiel", "methods"] | None = None
    """How it offers its true rules, if it does: `methods` are `get_state` and `set_state`."""
    has_chance: bool = False
    """Whether the same observations and actions were found to lead to different results."""
    has_flags: bool = False
    """Whether it is a game whose frames were found to hold nothing but flags."""
    has_wide_counts: bool = False
    """Whether its vector was found to hold whole numbers, of which some dwarf the usual ones."""
    has_early_ends: bool = False
    """Whether it has several continuous actions and no chance, and random play terminated it."""
    time_limit: int = 0
    """The decisions after which a `TimeLimit` or `env.max_episode_steps` cuts an episode, or 0."""
    state_bytes: int = 0
    """The usual size of a position's state, in a run that keeps those."""

    def fits(self, found: "EnvSpec") -> bool:
        """Whether what was stored under this spec serves an environment that is `found` so.

        The rules have no say, nor the symmetries that they gave.
        """
        traits = "has_chance", "has_flags", "has_wide_counts", "has_early_ends"
        aside = {x: getattr(self, x) for x in (*traits, "rules", "time_limit", "state_bytes")}
        symmetries = found.symmetries or self.symmetries
        return found.model_copy(update={**aside, "symmetries": symmetries}) == self

    @property
    def has_several_continuous_actions(self) -> bool:
        return self.continuous and not self.choices and self.action_size > 1

    @property
    def has_turns(self) -> bool:
        """Whether a step says who moves next, which the model then predicts with what is legal."""
        return self.is_game

    @property
    def is_board(self) -> bool:
        """Whether a grid holds pieces on fixed places, and not things that move about a scene."""
        return self.is_game

    @property
    def takes_masks(self) -> bool:
        return not self.continuous or bool(self.choices)

    @property
    def parts(self) -> tuple[ArraySpec, ...]:
        """The `arrays`, or the one that stands for them."""
        if self.arrays:
            return self.arrays
        if self.is_image:
            return (ArraySpec(name=LONE_NAME, kind="image", shape=self.frame_shape, dtype="uint8"),)
        return (ArraySpec(name=LONE_NAME, kind="vector", shape=self.frame_shape, dtype="float32"),)

    @property
    def is_image(self) -> bool:
        """Whether a frame is one picture and nothing else."""
        return len(self.frame_shape) == 3

    @property
    def is_record(self) -> bool:
        return not self.frame_shape

    @property
    def has_pictures(self) -> bool:
        return any(part.is_picture for part in self.arrays) if self.is_record else self.is_image

    @property
    def has_history(self) -> bool:
        """Whether each frame ends in the action that led to it."""
        return bool(self.arrays) and self.arrays[-1].kind == "action"

    @property
    def frame_dtype(self) -> Any:
        """A dtype's name, or the fields of a record."""
        if self.is_record:
            return [(part.name, part.dtype, part.shape) for part in self.arrays]
        if self.arrays:
            return self.arrays[0].dtype
        return "uint8" if self.is_image else "float32"

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape of one stack of frames."""
        depth, *sides = self.frame_shape or (1,)
        return (self.frame_stack * depth, *sides)

    @property
    def input_shapes(self) -> dict[str, tuple[int, ...]]:
        """By name, what the encoder of a `named` body gets for one position."""
        stack, shapes = self.frame_stack, {part.name: part.encoded_shape for part in self.parts}
        if self.has_history:
            return {name: (stack, *shape) for name, shape in shapes.items()}
        return {name: (stack * depth, *sides) for name, (depth, *sides) in shapes.items()}
