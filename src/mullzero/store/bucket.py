"""The objects under one URL, in a folder or in a cloud."""

import logging
import time
from collections.abc import Callable, Collection
from typing import TypeVar

from mullzero.config.store import folder_of, plain_url
from mullzero.errors import StoreError, UsageError
from mullzero.store.cloud import Cloud
from mullzero.store.folder import Folder

log = logging.getLogger(__name__)

T = TypeVar("T")

_RETRY_SECONDS = 0.5


class Bucket:
    """Each call blocks, and raises a StoreError if the store fails it."""

    def __init__(self, url: str) -> None:
        self.url = plain_url(url)
        self._objects = Folder(path) if (path := folder_of(self.url)) else Cloud(self.url)

    def keys(self, prefix: str) -> list[str]:
        return sorted(self._objects.keys(prefix))

    def get(self, key: str) -> bytes | None:
        return self._objects.get(key)

    def put(self, key: str, data: bytes) -> None:
        self._objects.put(key, data)

    def create(self, key: str, data: bytes) -> bool:
        """Whether the key was free. Of two callers, at most one finds it so."""
        return self._objects.create(key, data)

    def delete(self, keys: Collection[str]) -> None:
        self._objects.delete(keys)


def patiently(work: Callable[[], T], seconds: float) -> T:
    """For what cannot start without the store. It tries again for that long."""
    deadline, is_first = time.monotonic() + seconds, True
    while True:
        try:
            return work()
        except StoreError as error:
            if error.is_refusal:
                raise UsageError(str(error)) from None
            if time.monotonic() >= deadline:
                raise StoreError(
                    f"{error} It may hold the run, so nothing goes on without it. Check "
                    "its address, and try again when it answers."
                ) from None
            if is_first:
                log.warning("%s Trying again for %g s.", error, seconds)
        is_first = False
        time.sleep(_RETRY_SECONDS)
