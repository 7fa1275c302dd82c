"""Checkpoints: each one safetensors file, written atomically, with a checksum."""

import hashlib
import logging
from pathlib import Path

import safetensors.numpy
from safetensors import SafetensorError, safe_open

from mullzero.base.files import check_format, write_atomically
from mullzero.config import Config
from mullzero.data.weights import Weights
from mullzero.errors import FatalError
from mullzero.store.backup import Backup
from mullzero.store.snapshots import Shelf
from mullzero.store.writer import Capture

log = logging.getLogger(__name__)

FORMAT = 1


class Checkpoints:
    """The newest few in one folder."""

    def __init__(self, folder: Path, kept: int) -> None:
        self._folder, self._kept = folder, kept
        for cut_short in folder.glob(".checkpoint-*.partial"):
            cut_short.unlink()

    def save(self, updates: int, arrays: Weights) -> None:
        metadata = {"mullzero_format": str(FORMAT), "sha256": _checksum(arrays)}
        path = self._folder / f"checkpoint-{updates:012d}.safetensors"
        write_atomically(path, safetensors.numpy.save(arrays, metadata))
        for old in newest_first(self._folder)[self._kept :]:
            old.unlink()

    def load(self) -> Weights | None:
        """The newest checkpoint that is whole. None if there has never been one."""
        damaged: list[Path] = []
        for path in newest_first(self._folder):
            if (arrays := _read(path)) is None:
                log.warning("The checkpoint %s is damaged. Trying the one before it.", path)
                damaged.append(path)
                continue
            for each in damaged:  # out of the way, or pruning would keep them for the newest
                each.rename(each.with_suffix(".damaged"))
            return arrays
        if damaged:
            raise FatalError(
                f"Every checkpoint in {self._folder} is damaged. Restore one from a copy, or "
                "delete them all to train anew on the steps in replay."
            )
        return None

    def restore(self, shelf: Shelf) -> None:
        """Fetch the one in the object store, if it has one."""
        found = shelf.read()
        for name, data in found[1].items() if found else ():
            write_atomically(self._folder / name, data)
            log.warning("Restored %s from %s.", name, shelf.bucket.url)


def newest_first(folder: Path) -> list[Path]:
    return sorted(folder.glob("checkpoint-*.safetensors"), reverse=True)


def learner_backup(config: Config, folder: Path, run_id: str) -> Backup:
    def capture(*_: int) -> Capture:
        return Capture(files={path.name: path.read_bytes() for path in newest_first(folder)[:1]})

    return Backup(config, "learner", folder, run_id, capture)


def _read(path: Path) -> Weights | None:
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            check_format(path, metadata["mullzero_format"], FORMAT)
            arrays = {name: file.get_tensor(name) for name in list(file.keys())}
        return arrays if _checksum(arrays) == metadata["sha256"] else None
    except (SafetensorError, OSError, KeyError, TypeError, ValueError):
        return None


def _checksum(arrays: Weights) -> str:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()
