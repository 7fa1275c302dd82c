"""Weights on disk, with all that it takes to use them."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import safetensors.numpy
from pydantic import TypeAdapter
from safetensors import SafetensorError, safe_open

from mullzero.base.files import check_format, write_atomically
from mullzero.config import Config
from mullzero.config.schema import StoredConfig
from mullzero.config.secrets import conceal_stored
from mullzero.config.store import is_url
from mullzero.config.trust import check_code
from mullzero.data.weights import Weights
from mullzero.errors import DamagedAgentError, UsageError
from mullzero.migrations import AGENT_METADATA
from mullzero.presets import TRAINED
from mullzero.runs.folder import RunFolder
from mullzero.runs.in_store import borrowed
from mullzero.spec import EnvSpec

FORMAT = 2
PLAYING = ("model", "search")
"""The sections whose code an agent runs when it acts."""


@dataclass(frozen=True, kw_only=True)
class StoredAgent:
    """One self-contained file."""

    config: Config
    spec: EnvSpec
    weights: Weights
    version: int
    reward_scale: float
    reward_offset: float = 0.0
    policy_alone: bool = False
    """Whether evaluation found that it plays better without the search."""

    @property
    def simulations(self) -> int:
        """Those with which its run's evaluation played it."""
        return 0 if self.policy_alone else self.config.search.simulations

    def check_spec(self, found: EnvSpec) -> None:
        """Refuse an environment that is no longer the one it learned."""
        if not self.spec.fits(found):
            raise UsageError(
                f"The spaces of {self.config.env.id} have changed since this agent was trained."
            )

    def save(self, path: Path) -> None:
        metadata = {
            "mullzero_format": str(FORMAT),
            "config": self.config.model_dump_json(),
            "spec": self.spec.model_dump_json(),
            "version": str(self.version),
            "reward_scale": json.dumps(self.reward_scale),
            "reward_offset": json.dumps(self.reward_offset),
            "policy_alone": json.dumps(self.policy_alone),
        }
        write_atomically(path, safetensors.numpy.save(self.weights, metadata))

    @classmethod
    def find(
        cls, place: Path | str, slot: str = "best", *, to_build: Iterable[str] = ("env", *PLAYING)
    ) -> "StoredAgent":
        """From an exported file, a shipped agent, or a slot of a run's folder or object store.

        It is refused if a section `to_build` names code that the user has not allowed.
        """
        stored = cls._find(place, slot)
        check_code(stored.config.model_dump(), to_build)
        return stored

    @classmethod
    def _find(cls, place: Path | str, slot: str) -> "StoredAgent":
        if slot not in ("best", "latest"):
            raise UsageError(f"There are no weights called {slot!r}. Ask for best or latest.")
        if str(place).startswith("grpc:/"):
            raise UsageError(
                "Only load_agent calls a served agent. Give the folder or file it serves."
            )
        if is_url(place):
            with borrowed(str(place)) as folder:
                return cls.load(folder.stored_weights(slot))
        if not (path := agent_path(place)).exists():
            raise UsageError(
                f"{path} does not exist. Give a run folder, an exported file, or a shipped agent: "
                f"{', '.join(TRAINED)}."
            )
        return cls.load(path if path.is_file() else RunFolder(path).stored_weights(slot))

    @classmethod
    def load(cls, path: Path) -> "StoredAgent":
        try:
            with safe_open(path, "numpy") as file:
                metadata = AGENT_METADATA | (file.metadata() or {})
                check_format(path, metadata["mullzero_format"], FORMAT)
                return cls(
                    config=TypeAdapter(StoredConfig).validate_json(metadata["config"]),
                    spec=EnvSpec.model_validate_json(metadata["spec"]),
                    weights={name: file.get_tensor(name) for name in list(file.keys())},
                    version=int(metadata["version"]),
                    reward_scale=float(metadata["reward_scale"]),
                    reward_offset=float(metadata["reward_offset"]),
                    policy_alone=metadata["policy_alone"] == "true",
                )
        except (SafetensorError, OSError, KeyError, ValueError) as error:
            raise DamagedAgentError(
                f"{path} is damaged, or holds no MullZero agent ({error}). "
                "Give a run folder or an exported file."
            ) from None


def agent_path(place: Path | str) -> Path:
    """The name of a shipped agent means its file, unless the user has something of that name."""
    path = Path(place).expanduser()
    return path if path.exists() else TRAINED.get(str(place), path)


def drop_secrets(folder: RunFolder) -> None:
    """From weights that an earlier release stored, before a store or a tracker gets them."""
    for path in map(folder.weights, ("best", "latest")):
        with suppress(DamagedAgentError):  # or absent
            stored = StoredAgent.load(path)
            with safe_open(path, "numpy") as file:
                keys = json.loads(file.metadata()["config"])
            if conceal_stored(keys) != keys:
                stored.save(path)
