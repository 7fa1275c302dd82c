"""All that puts an environment back at a position, but for the frames that the agent has seen."""

import struct
from typing import Any, NamedTuple, Self

from mullzero.envs.states.codec import pack, unpack
from mullzero.errors import InvalidMessageError

FORMAT = 1
_HEAD = struct.Struct("<BBIi")


class Snapshot(NamedTuple):
    layers: dict[str, Any]  # as `Layers.save` gives them
    steps: int = 0  # decisions in this episode
    mover: int = 0
    lives: int = 0

    def encode(self) -> bytes:
        return _HEAD.pack(FORMAT, self.mover, self.steps, int(self.lives)) + pack(self.layers)

    @classmethod
    def decode(cls, data: bytes) -> Self:
        try:
            version, mover, steps, lives = _HEAD.unpack_from(data)
            if version != FORMAT:
                raise ValueError(f"its format is {version}, and this release reads {FORMAT}")
            if mover > 1 or not isinstance(layers := unpack(data[_HEAD.size :]), dict):
                raise ValueError("it is of no environment")
        except (ValueError, struct.error) as error:
            raise InvalidMessageError(f"An environment's state cannot be read: {error}.") from None
        return cls(layers, steps, mover, lives)
