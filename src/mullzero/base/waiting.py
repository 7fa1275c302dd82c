"""Ways to wait that asyncio lacks."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

T = TypeVar("T")

_WATCHDOG_TICKS = 10


class Changes:
    """Lets tasks sleep until a condition holds. Whoever may have changed it calls `notify`."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def notify(self) -> None:
        self._event.set()
        self._event.clear()

    async def until(self, condition: Callable[[], object], seconds: float | None = None) -> bool:
        """Whether the condition came to hold within `seconds`."""
        if condition():
            return True
        try:
            async with asyncio.timeout(seconds):
                while not condition():
                    await self._event.wait()
        except TimeoutError:
            return False
        return True

    async def from_value(self, old: T, read: Callable[[], T], seconds: float | None = None) -> T:
        """What `read` gives, once that is no longer `old` or `seconds` have passed."""
        await self.until(lambda: read() != old, seconds)
        return read()


async def first_of(*awaitables: Awaitable[Any]) -> None:
    """Run them until one ends, cancel the rest, and raise what that one raised."""
    tasks = [asyncio.ensure_future(awaitable) for awaitable in awaitables]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in tasks:
        if task in done and not task.cancelled():
            task.result()


async def drain(queue: asyncio.Queue[T], write: Callable[[T], Awaitable[Any]]) -> None:
    """Write all that ever enters a queue. A gRPC stream takes only one write at a time."""
    while True:
        await write(await queue.get())


async def standstill(mark: Callable[[], object], seconds: float) -> None:
    """The watchdog: returns once `mark` has given the same, other than None, for `seconds`.

    It counts ticks, so however long the process is suspended, that uses up only one.
    """
    last, ticks = mark(), 0
    while ticks < _WATCHDOG_TICKS:
        await asyncio.sleep(seconds / _WATCHDOG_TICKS)
        before, last = last, mark()
        ticks = ticks + 1 if last is not None and last == before else 0
