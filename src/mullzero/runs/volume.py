"""A container's volume, which holds one run after another. None is ever deleted."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from mullzero.base.files import HANDOVER_SECONDS, own_folder
from mullzero.runs.folder import EARLIER, RunFolder


@dataclass(frozen=True)
class Volume:
    """The present run lies at its top. Each move can be broken off, and repeated."""

    path: Path

    def place_of(self, run_id: str) -> RunFolder:
        return RunFolder(self.path / EARLIER / run_id)

    def earlier_runs(self) -> list[RunFolder]:
        folders = map(RunFolder, sorted(self.path.glob(f"{EARLIER}/*")))
        return [folder for folder in folders if folder.record.exists()]

    def set_aside(self, run_id: str) -> None:
        """In the parameter server's volume."""
        with own_folder(self.path / "param_server", patience=HANDOVER_SECONDS):
            _move_run(RunFolder(self.path), self.place_of(run_id))

    def bring_back(self, earlier: RunFolder) -> None:
        """Its config stays behind too, since a command may name that as its source."""
        _move_run(earlier, present := RunFolder(self.path))
        shutil.copy2(present.config, earlier.config)

    def bring_state(self, role: str, run_id: str) -> None:
        """In a worker's volume: have the role's folder be this run's, or absent."""
        present = self.path / role
        if (mark := present / "run_id").exists() and (other := mark.read_text()) != run_id:
            (place := self.place_of(other)).path.mkdir(parents=True, exist_ok=True)
            present.rename(place.of(role))
        if (wanted := self.place_of(run_id).of(role)).exists() and not present.exists():
            wanted.rename(present)


def _move_run(source: RunFolder, target: RunFolder) -> None:
    """The record goes last, since it makes a folder a run's."""
    target.path.mkdir(parents=True, exist_ok=True)
    for each in sorted(source.path.iterdir(), key=lambda each: each == source.record.parent):
        if each.name not in (EARLIER, "lost+found"):
            if (old := target.path / each.name).is_dir():  # of a start that stored no record
                shutil.rmtree(old)
            each.replace(old)
