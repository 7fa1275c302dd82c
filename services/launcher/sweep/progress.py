"""Shows how a sweep is getting on."""

import math
import time
from dataclasses import dataclass
from datetime import timedelta

from rich.text import Text

from mullzero.experiments.plan import spoken
from mullzero.experiments.results import Entry
from mullzero.experiments.run_queue import RunQueue
from mullzero.experiments.tables import printable

from ..progress import Progress

_PLAIN_LINE_SECONDS = 30.0
_SECONDS_FOR_A_RATE = 10.0


@dataclass
class _Live:
    entry: Entry
    env_steps: int
    first_steps: int | None = None  # when this sweep first heard of it
    score: float | None = None


class SweepProgress(Progress):
    """The time left takes each step to cost what those so far have."""

    def __init__(self, run_queue: RunQueue, *, quiet: bool) -> None:
        super().__init__(quiet=quiet)
        self._run_queue, self._runs = run_queue, dict[str, _Live]()
        self._printed_at = time.monotonic()
        self._first_step_at = math.inf  # the imports before it are paid once
        self._steps_done = 0

    def started(self, entry: Entry) -> None:
        first = None if self._run_queue.folder(entry.name).record.exists() else 0
        self._runs[entry.name] = _Live(entry, entry.env_steps, first)

    def heard(self, name: str, env_steps: int, score: float | None) -> None:
        run = self._runs[name]
        if env_steps:
            self._first_step_at = min(self._first_step_at, time.monotonic())
        run.env_steps, run.score = env_steps, run.score if score is None else score
        run.first_steps = env_steps if run.first_steps is None else run.first_steps

    def ended(self, entry: Entry) -> None:
        run = self._runs.pop(entry.name)
        if run.first_steps is not None:
            self._steps_done += max(0, entry.env_steps - run.first_steps)
        how = f"{entry.status.replace('_', ' ')} after {entry.env_steps:,} steps"
        if entry.scores:
            how += ", scoring {best:.4g} (latest weights: {latest:.4g})".format(**entry.scores)
        if entry.cause:
            how += f". {entry.cause.splitlines()[0]}"
        self.tell(printable(f"[{self._count()}] {self._name(entry)}: {how}"))

    def refresh(self) -> None:
        now, lines = time.monotonic(), [f"{self._count()} runs are over{self._time_left()}"]
        for run in self._runs.values():
            score = "" if run.score is None else f", eval {run.score:.4g}"
            steps = f"{run.env_steps:,}/{run.entry.budget:,} steps"
            lines.append(printable(f"  {self._name(run.entry)}: {steps}{score}"))
        if self._live.is_started:
            self._draw(*map(Text, lines), done=self._over(), total=self._run_queue.total)
        elif now - self._printed_at >= _PLAIN_LINE_SECONDS:
            self._printed_at = now
            self.tell("\n".join(lines))

    def _over(self) -> int:
        entries = self._run_queue.entries.values()
        return sum(e.is_finished or e.status in ("failed", "pruned") for e in entries)

    def _count(self) -> str:
        return f"{self._over()}/{self._run_queue.total}"

    def _time_left(self) -> str:
        live = self._runs.values()
        heard = (run.env_steps - run.first_steps for run in live if run.first_steps is not None)
        done, spent = self._steps_done + sum(heard), time.monotonic() - self._first_step_at
        if done <= 0 or spent < _SECONDS_FOR_A_RATE:
            return ""
        left = self._run_queue.waiting_steps() + sum(r.entry.budget - r.env_steps for r in live)
        seconds = max(0, left) * spent / done
        return f", time left about {timedelta(seconds=round(seconds))}"

    def _name(self, entry: Entry) -> str:
        others, seed = self._run_queue.entries.values(), {"seed": entry.seed}
        own = {
            key: value
            for key, value in entry.overrides.items()
            if any(other.overrides.get(key) != value for other in others)
        }
        if entry.trial:  # the first has no others to differ from
            return f"trial {entry.trial.number}, {spoken(entry.source, entry.overrides | seed)}"
        return spoken(entry.source, own | seed)
