"""The store through which the members of a torch.distributed group find each other.

torch's own TCPStore would listen on every interface and ask for no token.
"""

from collections.abc import Callable
from datetime import timedelta
from threading import Condition

import torch.distributed as dist


class RendezvousStore(dist.Store):  # type: ignore[name-defined,misc]
    """One member's copy. Its owner carries the entries to the others, and theirs to `pin`."""

    def __init__(self, post: Callable[[str, bytes], object]) -> None:
        super().__init__()
        self._post, self._entries = post, dict[str, bytes]()
        self._changes, self._is_closed = Condition(), False

    def pin(self, key: str, value: bytes) -> None:
        with self._changes:
            self._entries[key] = value
            self._changes.notify_all()

    def close(self) -> None:
        """End every wait."""
        with self._changes:
            self._is_closed = True
            self._changes.notify_all()

    def set(self, key: str, value: str | bytes) -> None:
        self.pin(key, data := value.encode() if isinstance(value, str) else value)
        self._post(key, data)

    def get(self, key: str) -> bytes:
        self.wait([key])
        return self._entries[key]

    def check(self, keys: list[str]) -> bool:
        return all(key in self._entries for key in keys)

    def wait(self, keys: list[str], timeout: timedelta | None = None) -> None:
        """For as long as it is open: the learner decides when a group has taken too long."""
        with self._changes:
            self._changes.wait_for(lambda: self._is_closed or self.check(keys))
        if self._is_closed:
            raise RuntimeError("The group has been given up.")
