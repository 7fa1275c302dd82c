"""A few bytes that a live run rewrites between its snapshots.

They tell a newcomer that the place is taken, and a restored run how many steps it has lost.
"""

import logging
import time
from contextlib import suppress

from pydantic import BaseModel

from mullzero.errors import UsageError
from mullzero.store.bucket import Bucket
from mullzero.store.snapshots import FORMAT

log = logging.getLogger(__name__)

_KEY = "pulse.json"
_MOST_SECONDS = 5.0
_GLANCE_SECONDS = 0.25
_LEAST_WATCH_SECONDS = 3.0
"""Just after an outage a live run's heartbeat has expired too, until its next try."""


class Heartbeat(BaseModel):
    format: int = FORMAT
    run_id: str
    env_steps: int
    expires: float = 0.0
    """The Unix time by which a live run will have written another. 0 once it has stopped."""

    @classmethod
    def read(cls, bucket: Bucket) -> "Heartbeat | None":
        with suppress(ValueError):
            return cls.model_validate_json(bucket.get(_KEY) or b"")
        return None

    def write(self, bucket: Bucket) -> None:
        bucket.put(_KEY, self.model_dump_json().encode())


def period(store_seconds: float) -> float:
    return min(store_seconds / 10, _MOST_SECONDS)


def lifetime(store_seconds: float) -> float:
    return 2 * period(store_seconds) + 2


def await_silence(bucket: Bucket) -> None:
    """Raise if a live run writes there. This only spares it: snapshots are fenced either way."""
    heartbeat = Heartbeat.read(bucket)
    for _ in ("a heartbeat that a dead run had sent", "one more"):
        if not (heartbeat and heartbeat.expires):
            return
        left = max(heartbeat.expires - time.time(), _LEAST_WATCH_SECONDS)
        left = min(left, lifetime(10 * _MOST_SECONDS))  # Its clock may be ahead of this one.
        if left > _LEAST_WATCH_SECONDS:
            log.info("Waiting %.0f s to see that no live run writes to %s.", left, bucket.url)
        deadline, before = time.monotonic() + left, heartbeat
        while heartbeat == before:
            if time.monotonic() >= deadline:
                return
            time.sleep(_GLANCE_SECONDS)
            heartbeat = Heartbeat.read(bucket)
    if heartbeat and heartbeat.expires:
        raise UsageError(
            f"{bucket.url} is in use by a live run. Stop that, or give another store.url."
        )
