"""Where things are in a run's folder."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from mullzero.base.files import write_atomically
from mullzero.config import Config
from mullzero.config.text import dump_yaml
from mullzero.errors import UsageError
from mullzero.runs.summary import Summary

_CONFIG_HEADER = b"# The config of this run. It is written anew at each start.\n"
EARLIER = "earlier"
"""Where a volume keeps the runs before its present one."""

_LEFTOVERS = (".lock", ".config.yaml.partial", ".DS_Store", ".gitkeep", "lost+found")


def _at(name: str) -> cached_property[Path]:
    return cached_property(lambda folder: Path(folder.path, name))


@dataclass(frozen=True)
class RunFolder:
    """Each service keeps its state in a folder of its own, and no other service reads it."""

    path: Path

    config = _at("config.yaml")
    summary = _at("summary.json")
    scalars = _at("scalars.jsonl")
    events = _at("tensorboard")
    logs = _at("logs")
    token = _at("token")
    address = _at("address")
    """Holds the parameter server's address while it runs."""
    discovery = _at("prometheus.json")
    """Lists the metrics endpoints, for Prometheus's `file_sd_configs`."""
    record = _at("param_server/run.json")
    status = _at("param_server/status.binpb")
    """A single process serves nothing, so it keeps its status here while it runs."""

    def of(self, role: str) -> Path:
        return self.path / role

    def packages(self, number: int = 1) -> Path:
        """The versions that the run began with, or from 2 on, those that it resumed with."""
        return self.path / ("packages.json" if number == 1 else f"packages-{number}.json")

    def weights(self, slot: str) -> Path:
        return self.of("param_server") / f"{slot}.safetensors"

    def stored_weights(self, slot: str) -> Path:
        """The slot's file, or the latest weights if none have been evaluated yet."""
        self.require_run()
        for path in (self.weights(slot), self.weights("latest")):
            if path.exists():
                return path
        raise UsageError(f"{self.path} holds no weights yet. Let the run train for longer.")

    @property
    def strangers(self) -> list[str]:
        """What it holds, unless a run has been started in it."""
        if not self.path.is_dir() or self._has_been_started():
            return []
        names = (each.name for each in self.path.iterdir() if not self._is_nothing(each))
        return sorted(names)

    def require_no_strangers(self, token: Path | None = None) -> None:
        """A run overwrites and deletes files by their names. The user may have given it `token`."""
        given = token and token.resolve()
        if names := [name for name in self.strangers if (self.path / name).resolve() != given]:
            listed = ", ".join(names[:3]) + (" and more" if names[3:] else "")
            raise UsageError(
                f"{self.path} holds no run, but other files that a run might overwrite: {listed}. "
                f"Give --run-dir a new or empty folder, such as {self.path / 'run'}."
            )

    def _has_been_started(self) -> bool:
        """A run may have lost its record, or not have stored it yet."""
        marks = [self.of(role) / "run_id" for role in ("replay", "learner")]
        marks += self.path.glob(f"{EARLIER}/*/param_server")
        if any(map(Path.exists, (self.record, self.logs / "launcher.log", *marks))):
            return True
        return self._has_own_config() and (self.record.parent.is_dir() or self.packages().exists())

    def _has_own_config(self) -> bool:
        return self.config.is_file() and self.config.read_bytes().startswith(_CONFIG_HEADER)

    def _is_nothing(self, path: Path) -> bool:
        """What a system or a start leaves in any folder."""
        if path.name in ("param_server", "replay", "learner", "logs") and path.is_dir():
            return all(each.name.startswith(".") for each in path.iterdir())
        return path.name in _LEFTOVERS or (path == self.config and self._has_own_config())

    def write_config(self, config: Config) -> None:
        text = dump_yaml(config.model_dump(mode="json"))
        write_atomically(self.config, _CONFIG_HEADER + text.encode())

    def read_failure(self) -> str | None:
        """Why the run's last start failed, if it did and its summary can be read."""
        with suppress(OSError, ValueError):
            return Summary.model_validate_json(self.summary.read_bytes()).cause
        return None

    def require_run(self) -> None:
        if not self.record.is_file():
            raise UsageError(f"{self.path} holds no run. Give a folder that `mullzero train` made.")
