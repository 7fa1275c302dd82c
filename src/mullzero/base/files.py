"""Stored state: files that are replaced whole, folders with one owner, formats with a version."""

import os
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from mullzero.base.advice import advice
from mullzero.errors import BusyError, FatalError, UsageError

HANDOVER_SECONDS = 12.0


def write_atomically(path: Path, data: bytes, *, mode: int = 0o666) -> None:
    """After a crash or a power cut, `path` holds the old content or the new, never a mix.

    It makes no folder: a live run that was moved would come to lie in two.
    """
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.unlink(missing_ok=True)
        with open(partial, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
        sync_folder(path.parent)
    except OSError as error:
        if partial.is_file():
            partial.unlink()
        raise unwritable(path, error.strerror) from error


def sync_folder(folder: Path) -> None:
    """A synced file is lost all the same if its name, or its folder's, is not on the disk."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def moved(folder: Path) -> FatalError:
    return FatalError(
        f"{folder} was moved or deleted while the run was live, so the run has stopped. If it was "
        "moved, it is whole in its new place: give that as --run-dir to resume it."
    )


def unwritable(path: Path, reason: object) -> FatalError:
    if not path.parent.exists():
        return moved(path.parent)
    return FatalError(
        f"Cannot write {path}: {reason}. The last good state is intact: make room there, or fix "
        f"the permissions, and {advice().start_again}."
    )


def own_folder(folder: Path, *, patience: float = 0) -> BaseFileLock:
    """Lock a folder for as long as the result is kept. The lock ends with the process."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / ".lock", thread_local=False)
        lock.acquire(timeout=patience)
    except Timeout:
        raise BusyError(
            f"{folder} is in use by a live run. Stop that, or {advice().another_folder}."
        ) from None
    except OSError as error:
        raise UsageError(
            f"Cannot use {folder}: {error.strerror}. Fix that, or {advice().another_folder}."
        ) from None
    return lock


def is_owned(folder: Path) -> bool:
    """Whether a live process holds the folder's lock. It leaves no lock file where none is."""
    if not (folder / ".lock").exists():
        return False
    try:
        with FileLock(folder / ".lock", timeout=0):
            return False
    except OSError as error:
        return isinstance(error, Timeout)


def claim_folder(folder: Path, run_id: str) -> BaseFileLock:
    """Own a service's folder, which must be new or belong to this run."""
    # The service of a launcher that was just killed may still be saving its state.
    lock, mark = own_folder(folder, patience=HANDOVER_SECONDS), folder / "run_id"
    if not mark.exists():
        write_atomically(mark, run_id.encode())
    elif mark.read_bytes() != run_id.encode():
        lock.release()
        raise UsageError(f"{folder} belongs to another run: {advice().another_folder}.")
    return lock


def check_format(path: Path | str, found: object, known: int) -> None:
    """Every earlier format opens too."""
    if str(found) not in map(str, range(1, known + 1)):
        raise UsageError(
            f"{path} has format {found}, and this release reads format {known}. Upgrade MullZero."
        )
