"""Takes a run's folder and a GIF, and films the latest weights, or else prints why it cannot."""

import itertools
import math
import os
import sys
from contextlib import closing
from pathlib import Path

from mullzero.errors import UsageError
from mullzero.runs.stored_agent import StoredAgent

_EPISODES, _MOST_PICTURES, _MOST_SIDE = 3, 250, 400


def film(run: Path, gif: Path) -> None:
    stored = StoredAgent.find(run, "latest")
    if stored.config.env.instances:
        raise UsageError("env.instances limits its simulator's clients, so none is added.")
    from mullzero.agent.scoring import Scorer  # Only now, since torch takes seconds to load.
    from mullzero.agent.video import video_encoder, watchable_fps

    pictures = []
    with closing(Scorer(stored, _EPISODES, device="cpu").film(stored.simulations)) as played:
        for picture in itertools.islice(played, _MOST_PICTURES):
            stride = math.ceil(max(picture.shape[:2]) / _MOST_SIDE)
            pictures.append(picture[::stride, ::stride].copy())
    gif.write_bytes(video_encoder(gif)(iter(pictures), watchable_fps(len(pictures) / _EPISODES)))


if __name__ == "__main__":
    os.environ |= {"SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy", "OMP_NUM_THREADS": "1"}
    causes = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Whatever the environment prints is no cause.
    try:
        film(Path(sys.argv[1]), Path(sys.argv[2]))
    except Exception as error:
        print(str(error).partition("\n")[0] or repr(error), file=causes, flush=True)
        sys.exit(1)
