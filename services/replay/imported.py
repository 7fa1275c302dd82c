"""The episodes of `start.data`, as if an actor had sent them."""

from collections.abc import Iterator

import numpy as np

from mullzero.config import Config
from mullzero.data.frames import pack_frame
from mullzero.data.layout import Layout
from mullzero.data.records import Chunk, Steps
from mullzero.data.versions import ABSENT
from mullzero.runs.starting import start_data


def imported_chunks(config: Config, layout: Layout) -> Iterator[Chunk]:
    """A whole episode each. No weights played or searched them, so reanalysis will."""
    spec = layout.spec
    data = start_data(config, spec)
    for episode in data.episodes() if data else ():
        frames = np.fromiter((pack_frame(frame, spec) for frame in episode.frames), object)
        steps = layout.zeros(Steps, len(episode.reward))
        steps.action[:], steps.reward[:] = episode.action, episode.reward
        steps.next_frame[:] = frames[1:]
        steps.legal[:] = True if episode.legal is None else episode.legal
        steps.terminated[-1], steps.truncated[-1] = episode.terminated, not episode.terminated
        if steps.turn is not None:
            steps.turn[:] = episode.turn
        steps.version[:] = steps.values.version[:] = steps.searches.version[:] = ABSENT
        opening = frames[None, :1].repeat(spec.frame_stack, axis=1)
        yield Chunk(steps=steps, opened=steps.episode[:1], opening_frames=opening)
