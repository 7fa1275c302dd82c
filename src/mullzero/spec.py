"""An environment as the agent sees it, whatever its own spaces are."""

from typing import Literal

from pydantic import JsonValue, PositiveInt

from mullzero.base.section import Section

MaskSource = Literal["info", "method", "observation"]


class EnvSpec(Section):
    """Shapes of frames and actions. Plain data: services without the environment hold it too."""

    frame_shape: tuple[PositiveInt, ...]
    """(D,) for a float32 vector, (C, H, W) for a uint8 image."""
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

    @property
    def takes_masks(self) -> bool:
        return not self.continuous or bool(self.choices)

    @property
    def is_image(self) -> bool:
        return len(self.frame_shape) == 3

    @property
    def frame_dtype(self) -> str:
        return "uint8" if self.is_image else "float32"

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape of one stack of frames."""
        return (self.frame_stack * self.frame_shape[0], *self.frame_shape[1:])
