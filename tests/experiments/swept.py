"""An environment for real sweeps."""

import itertools
import json
import os
import time
from pathlib import Path

from toys import Lottery

from mullzero.base.machine import available_cores

_SLOW_STEPS = itertools.count(1)
_TRIED_STEPS = 4  # before a run starts


class Moody(Lottery):
    def __init__(self, mood):
        self._mood = mood
        share = [available_cores(), os.environ.get("OMP_NUM_THREADS")]
        Path(f"share-{os.getpid()}").write_text(json.dumps(share))

    def step(self, action):
        if self._mood == "broken":
            raise RuntimeError("the simulator is on fire")
        if self._mood == "slow" and Path("hold").exists():
            if next(_SLOW_STEPS) > _TRIED_STEPS:
                Path("held").touch()
            time.sleep(0.2)
        return super().step(action)
