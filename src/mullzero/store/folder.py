"""A folder as a store. obstore's own needs hard links, and never syncs what it writes."""

import errno
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from mullzero.base.files import sync_folder, write_atomically
from mullzero.errors import FatalError, StoreError

_LOCK_SECONDS = 10.0
_REFUSALS = ("EACCES", "EPERM", "EROFS", "ENOTDIR", "EEXIST", "ENAMETOOLONG")


class Folder:
    """An object is on the disk once its write returns, so what it replaces may then be pruned.

    A folder that is not there is empty, and the next write makes it.
    """

    def __init__(self, path: Path) -> None:
        self._path = path

    def keys(self, prefix: str) -> list[str]:
        def unless_gone(error: OSError) -> None:
            if not isinstance(error, FileNotFoundError):  # What cannot be read is not empty.
                raise error

        with self._calling():
            return [
                Path(folder, name).relative_to(self._path).as_posix()
                for folder, _, names in os.walk(self._path / prefix, onerror=unless_gone)
                for name in names
                if not name.startswith(".")  # a lock, or a write under way
            ]

    def get(self, key: str) -> bytes | None:
        with self._calling():
            try:
                return (self._path / key).read_bytes()
            except FileNotFoundError:
                return None

    def put(self, key: str, data: bytes) -> None:
        with self._calling():
            _make((path := self._path / key).parent)
            write_atomically(path, data)

    def create(self, key: str, data: bytes) -> bool:
        lock = self._path / key.partition("/")[0] / ".lock"
        with self._calling():
            _make(lock.parent)
            with FileLock(lock, timeout=_LOCK_SECONDS):
                if is_free := not (self._path / key).exists():
                    self.put(key, data)
                return is_free

    def delete(self, keys: Collection[str]) -> None:
        with self._calling():
            for key in keys:
                (self._path / key).unlink(missing_ok=True)

    @contextmanager
    def _calling(self) -> Iterator[None]:
        try:
            yield
        except (OSError, FatalError) as error:
            cause = error if isinstance(error, OSError) else error.__cause__
            reason = getattr(cause, "strerror", None) or str(cause).rstrip(".")
            refused = errno.errorcode.get(getattr(cause, "errno", 0)) in _REFUSALS
            remedy = " Fix that, or give another store.url." * refused
            raise StoreError(
                f"The store {self._path.as_uri()} has failed: {reason}.{remedy}", is_refusal=refused
            ) from None


def _make(folder: Path) -> None:
    if not folder.is_dir():
        _make(folder.parent)
        folder.mkdir(exist_ok=True)
        sync_folder(folder.parent)
