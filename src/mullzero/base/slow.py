"""Work that cannot tell of its own progress, such as the user's constructor."""

import itertools
import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger(__name__)

_FIRST_SECONDS, _LATER_SECONDS = 5.0, 15.0


@contextmanager
def told_while_slow(work: str) -> Iterator[None]:
    done = threading.Event()

    def keep_telling() -> None:
        for seconds in itertools.count(_FIRST_SECONDS, _LATER_SECONDS):
            if done.wait(min(seconds, _LATER_SECONDS)):
                return
            log.warning("%s has taken %.0f s so far.", work, seconds)

    (thread := threading.Thread(target=keep_telling, daemon=True)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()
