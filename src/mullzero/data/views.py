"""What the agent sees of each of several environments."""

import numpy as np

from mullzero.data.records import Array
from mullzero.spec import EnvSpec


class Views:
    """The last S frames of each environment, and its legal actions."""

    def __init__(self, count: int, spec: EnvSpec) -> None:
        self._spec = spec
        self._frames = np.zeros((count, spec.frame_stack, *spec.frame_shape), spec.frame_dtype)
        self._legal = np.ones((count, spec.action_size), bool)

    def start(self, index: int, frame: Array, legal: Array | None) -> None:
        """Begin an episode, whose first frame stands in for those before it."""
        self._frames[index] = frame
        self.push(index, frame, legal)

    def push(self, index: int, frame: Array, legal: Array | None) -> None:
        if self._spec.frame_stack > 1:
            self._frames[index, :-1] = self._frames[index, 1:]
        self._frames[index, -1] = frame
        self._legal[index] = True if legal is None else legal

    def frames(self, index: int) -> Array:
        """[S, *frame_shape], oldest first."""
        return np.asarray(self._frames[index])

    def inputs(self, indices: Array) -> Array:
        """[N, *input_shape]"""
        return np.asarray(self._frames[indices]).reshape(-1, *self._spec.input_shape)

    def legal(self, indices: Array) -> Array | None:
        """[N, A], or None if actions have no discrete part."""
        return self._legal[indices] if self._spec.takes_masks else None
