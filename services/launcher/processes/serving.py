"""One service as the whole of a process. This loads no NumPy, whose threads may yet be limited."""

import asyncio
import os
import signal
import sys
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import NoReturn

import uvloop

from mullzero.base.logs import print_error
from mullzero.base.machine import keep_freed_memory
from mullzero.runs.crashes import cause_of, exit_code_of


def serve(
    service: Callable[[asyncio.Event], Awaitable[None]],
    stop_signals: Iterable[signal.Signals],
    on_error: Callable[[str], None] = print_error,
) -> NoReturn:
    """Run `service(stop)`, and exit as its outcome asks."""

    async def until_stopped() -> None:
        stop = asyncio.Event()
        for number in stop_signals:
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        await service(stop)

    keep_freed_memory()
    code = 0
    try:
        uvloop.run(until_stopped())
    except (Exception, SystemExit) as error:  # `sys.exit(0)` in the user's code is no success
        code, cause = exit_code_of(error), cause_of(error)
    with suppress(OSError):
        if code:
            on_error(cause)
        sys.stdout.flush()
    os._exit(code)  # All is saved, and an orderly exit would wait for a hung compute thread.
