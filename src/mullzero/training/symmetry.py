"""Shows each sample of a game under one of its symmetries."""

from dataclasses import replace

import numpy as np

from mullzero.data.frame_cache import CachedFrames, Frames
from mullzero.data.records import Array, Targets
from mullzero.spec import EnvSpec


class Symmetries:
    """Number 0 is the identity."""

    def __init__(self, spec: EnvSpec) -> None:
        cells = [each.cells for each in spec.symmetries]
        actions = [each.actions for each in spec.symmetries]
        self._cells = np.array([sorted(cells[0]), *cells])
        self._actions = np.array([sorted(actions[0]), *actions])
        self._images = self._actions.argsort(1)

    def __len__(self) -> int:
        return len(self._cells)

    def apply(self, numbers: Array, frames: Frames, targets: Targets) -> tuple[Frames, Targets]:
        """`numbers` [B] picks one for each sample, which serves its whole unroll."""
        cells, actions = self._cells[numbers, None], self._actions[numbers, None]
        if isinstance(frames, CachedFrames):
            frames = replace(frames, cells=cells)
        else:
            flat = frames.reshape(*frames.shape[:2], -1)
            frames = np.take_along_axis(flat, cells, 2).reshape(frames.shape)
        return frames, replace(
            targets,
            action=self._images[numbers[:, None], targets.action],
            chosen=self._images[numbers[:, None], targets.chosen],
            policy=np.take_along_axis(targets.policy, actions, 2),
            legal=None if targets.legal is None else np.take_along_axis(targets.legal, actions, 2),
        )
