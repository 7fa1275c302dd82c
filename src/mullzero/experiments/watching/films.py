"""Films of runs' latest weights. Each is made by a process of its own, so none can hurt a run."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from mullzero.experiments.watching.charts import Charts

_PAUSE = 19
"""While a run trains: times as long as the last film took, so that films take 5% of a core."""
_MOST_SECONDS = 300


class _Shoot(NamedTuple):
    charts: Charts
    step: int
    process: "subprocess.Popen[bytes]"
    started: float


class Films:
    """One at a time, and of each run in turn. Close it after use."""

    def __init__(self, scratch: Path, tell: Callable[[str], None]) -> None:
        self._gif, self._errors, self._tell = scratch / "film.gif", scratch / "film.log", tell
        self._shoot: _Shoot | None = None
        self._filmed: dict[Charts, int] = {}  # the step of each, with the longest ago first
        self._failed: set[Charts] = set()
        self._told: set[str] = set()
        self._resume_at = 0.0

    def update(self, runs: Iterable[Charts]) -> None:
        """Collect a film that is done, and begin the next if it is time."""
        runs = list(runs)
        if self._shoot and not self._collect(self._shoot):
            return
        if time.monotonic() < self._resume_at and not all(r.run.summary.exists() for r in runs):
            return
        for run in (*(run for run in runs if run not in self._filmed), *self._filmed):
            step = run.evaluated_at
            if step is not None and step != self._filmed.get(run) and run not in self._failed:
                self._begin(run, step)
                return

    def close(self) -> None:
        if self._shoot:
            self._shoot.process.kill()
            self._shoot.process.wait()

    def _begin(self, run: Charts, step: int) -> None:
        command = [sys.executable, "-P", "-m", __package__, str(run.run.path.absolute())]
        with self._errors.open("wb") as errors:
            process = subprocess.Popen(
                [*command, str(self._gif)],
                stdin=subprocess.DEVNULL,
                stdout=errors,
                stderr=subprocess.DEVNULL,
            )
        self._shoot = _Shoot(run, step, process, time.monotonic())

    def _collect(self, shoot: _Shoot) -> bool:
        """Returns whether it is over."""
        run, took = shoot.charts, time.monotonic() - shoot.started
        if shoot.process.poll() is None and took < _MOST_SECONDS:
            return False
        self.close()
        self._shoot, self._resume_at = None, time.monotonic() + _PAUSE * took
        self._filmed.pop(run, None)
        self._filmed[run] = shoot.step
        if shoot.process.returncode == 0:
            run.add_film(self._gif.read_bytes(), shoot.step)
        elif took >= _MOST_SECONDS:  # The machine may be less busy at the next evaluation.
            self._tell_once(run, f"It was not done after {_MOST_SECONDS} s.")
        else:
            self._failed.add(run)
            cause = self._errors.read_text(errors="replace").strip()
            self._tell_once(run, cause or f"Its process ended with {shoot.process.returncode}.")
        return True

    def _tell_once(self, run: Charts, cause: str) -> None:
        if cause not in self._told:
            self._told.add(cause)
            self._tell(f"No film of {run.run.path}: {cause}")
