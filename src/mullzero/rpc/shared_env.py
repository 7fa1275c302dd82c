"""What an actor's process holds beyond the actor, and shares with the evaluator if it must."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress

from mullzero.base.waiting import first_of
from mullzero.envs.instance import Instance

_CLOSE_SECONDS = 5.0


class SharedEnv:
    """An instance of the environment, the one thread that touches it, and whose turn it is.

    The evaluator waits for the end of a game, or training might never see how games end.
    """

    def __init__(self) -> None:
        self.instance, self.thread = Instance(), ThreadPoolExecutor(1, "compute")
        self.is_shared = False
        """Whether the run has no other instance. It is known once the actor has joined."""
        self.has_actor = asyncio.Event()
        self.is_awaited = False
        """By the evaluator."""
        self._turn, self._offered = asyncio.Lock(), asyncio.Event()

    @asynccontextmanager
    async def training(self, can_lend: Callable[[], bool]) -> AsyncIterator[None]:
        async with self._turn:
            self._offered.clear()
            yield
            if can_lend():
                self._offered.set()

    @asynccontextmanager
    async def evaluating(self, last_step: Callable[[], Awaitable[object]]) -> AsyncIterator[None]:
        """`last_step` returns once the run has all its steps, and no game will end any more."""
        self.is_awaited = True
        try:
            while True:
                await first_of(self._offered.wait(), last_step())
                was_offered = self._offered.is_set()
                async with self._turn:
                    if was_offered and not self._offered.is_set():
                        continue  # The actor was quicker, and has begun another game.
                    self._offered.clear()  # It gets one before the next evaluation.
                    yield
                    return
        finally:
            self.is_awaited = False

    async def close(self) -> None:
        with suppress(TimeoutError):
            closing = asyncio.wrap_future(self.thread.submit(self.instance.close))
            await asyncio.wait_for(closing, _CLOSE_SECONDS)
