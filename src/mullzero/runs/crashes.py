"""What a crash is said to be, and which ones count towards `watchdog.max_restarts`."""

import sys
import time
import traceback
from dataclasses import dataclass, field

from mullzero.errors import MullZeroError
from mullzero.redaction import redact

_KILLED = (
    "It died with no word, as a process does that is killed for want of memory. See whether "
    "the container's memory limit is too low."
)

_FORGIVEN_AFTER_SECONDS = 600.0


@dataclass
class Crashes:
    """Those of one service."""

    reached: int = 0
    """The run's steps and updates at the last."""
    in_a_row: int = 0
    last_at: float = field(default_factory=time.time)
    cause: str = ""
    """In a container: the error that its present process has ended with, if it had time to say."""

    def add_restart(self, reached: int) -> str:
        """A container's, of which nobody hears before it starts again. Returns the cause."""
        cause, self.cause = self.cause, ""
        self.add(reached, blameless=not cause)
        return cause or _KILLED

    def add(self, reached: int, *, blameless: bool = False) -> None:
        """A kill from outside is no fault of the service's, as long as the run gets on."""
        lived, self.last_at = time.time() - self.last_at, time.time()
        if (blameless or lived > _FORGIVEN_AFTER_SECONDS) and reached > self.reached:
            self.in_a_row = 0
        self.in_a_row, self.reached = self.in_a_row + 1, max(reached, self.reached)


def cause_of(error: BaseException) -> str:
    if isinstance(error, MullZeroError):
        return str(error)
    summary = f"{type(error).__name__}: {error}"
    if isinstance(error, SystemExit):
        summary = f"It called sys.exit({error.code!r})."
    return redact(f"{summary}\n\n{''.join(traceback.format_exception(error)).rstrip()}")


def exit_code_of(error: BaseException) -> int:
    return error.exit_code if isinstance(error, MullZeroError) else MullZeroError.exit_code


def is_worth_a_restart(error: BaseException) -> bool:
    return exit_code_of(error) == MullZeroError.exit_code


def describe_stall(work: str, seconds: float, thread_id: int) -> str:
    where = "".join(traceback.format_stack(sys._current_frames()[thread_id], limit=6))
    return (
        f"{work} has stalled for {seconds:g} s. If such waits are normal, raise "
        f"watchdog.stall_seconds. It hangs here:\n{where.rstrip()}"
    )
