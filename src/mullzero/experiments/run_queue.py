"""What a sweep still has to run. A search is a queue that grows with its results."""

from collections import deque
from collections.abc import Iterable, Sequence
from pathlib import Path

from mullzero.errors import UsageError
from mullzero.experiments.plan import Planned, code_digest
from mullzero.experiments.results import RESULTS, Entry, ResultsFile
from mullzero.runs.folder import RunFolder
from mullzero.runs.record import RunRecord


class RunQueue:
    """The runs of a grid, less those that the results file has as finished."""

    def __init__(self, runs: Sequence[Planned], out: Path, episodes: int) -> None:
        self.out, self.episodes, self.results = out, episodes, ResultsFile(out / RESULTS)
        self.entries: dict[str, Entry] = {}
        """Of this command's runs, by name."""
        self.total = len(runs)
        self._commit: str | None = None
        self._runs, self._queue = runs, deque[Planned]()

    def samples(self) -> Iterable[Entry]:
        """The configs to check before anything starts."""
        stored = self._stored()
        runs = (run.entry for run in self._named(self._runs))
        return [run for run in runs if not self.is_over(_earlier(run, stored) or run)]

    def open(self, commit: str | None) -> None:
        """Once the folder is ours."""
        self._commit = commit
        self._add(self._named(self._runs))

    def take(self) -> Planned | None:
        """None if nothing can start now."""
        return self._queue.popleft() if self._queue else None

    def note(self, entry: Entry) -> None:
        """A run has started or ended."""
        self.entries[entry.name] = entry
        self.results.put(entry)

    def evaluated(self, name: str) -> None:
        """A run has a new evaluation in its folder."""

    def wants(self, name: str) -> bool:
        """Whether a live run should go on."""
        return True

    def waiting_steps(self) -> int:
        """The budgets of the runs that have yet to start."""
        return sum(max(1, run.entry.budget) for run in self._queue)

    def conclusion(self) -> str:
        """What to say at the end."""
        return f"The results are in {self.results.path}."

    def folder(self, name: str) -> RunFolder:
        return RunFolder(self.out / name)

    def _named(self, runs: Iterable[Planned]) -> list[Planned]:
        """A run gets the digest of its code in its name, if other code has trained under that."""
        stored = self._stored()

        def named(entry: Entry) -> Entry:
            longer = entry.but(name=f"{entry.name}-{entry.code}")
            while longer.name in stored or self._is_taken(entry, stored.get(entry.name)):
                entry, longer = longer, longer.but(name=f"{longer.name}-{entry.code}")
            return entry

        return [Planned(named(run.entry), run.origin) for run in runs]

    def _is_taken(self, entry: Entry, line: Entry | None) -> bool:
        """A run that has left neither a folder nor a score gives up its name."""
        try:
            code = code_digest(RunRecord.load(self.folder(entry.name).record).code)
        except UsageError:
            code, line = None, line if line and line.is_finished else None
        return bool({code, line and line.code} - {None, entry.code})

    def _add(self, runs: Iterable[Planned]) -> None:
        stored, fresh = self._stored(), []
        for run in runs:
            name, entry = run.entry.name, _earlier(run.entry, stored)
            if entry and entry.code != run.entry.code:  # so that the next edit is noticed
                fresh.append(entry := entry.but(code=run.entry.code))
            is_over = entry is not None and self.is_over(entry)
            # Without its folder a run starts again, under today's defaults.
            if entry is None or not (is_over or self.folder(name).record.exists()):
                fresh.append(entry := run.entry.but(commit=self._commit))
            elif not (is_over or entry.is_finished):
                entry = entry.but(status="pending")
            self.entries[name] = entry
            if not is_over:
                self._queue.append(Planned(entry, run.origin))
        if fresh:
            self.results.put(*fresh)

    def _stored(self) -> dict[str, Entry]:
        return {entry.name: entry for entry in self.results.read()}

    def is_over(self, entry: Entry) -> bool:
        """A finished run is scored again if it has trained since, or for more episodes."""
        if not entry.is_finished:
            return False
        try:
            record = RunRecord.load(self.folder(entry.name).record)
        except UsageError:  # its line is all that is left of it
            return True
        is_scored = entry.episodes >= self.episodes and entry.updates == record.updates
        return is_scored or record.run_id != entry.run_id


def _earlier(entry: Entry, stored: dict[str, Entry]) -> Entry | None:
    """Its line. One that does not know its code is taken to be of this code."""
    line = stored.get(entry.name)
    return line if line and line.code in (None, entry.code) else None
