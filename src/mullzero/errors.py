"""The errors that a user is meant to read. Each message names the cause and the remedy."""

from mullzero.redaction import redact

EXIT_INTERRUPTED = 130


class MullZeroError(Exception):
    """A failure whose message says all that the user needs, so no traceback is shown."""

    exit_code = 1

    def __str__(self) -> str:
        """It may quote the user's code, and is stored and sent as the cause of a failure."""
        return redact(super().__str__())


class UsageError(MullZeroError):
    """The command, the config or the environment's spaces cannot work. Nothing was changed."""

    exit_code = 2


class BusyError(UsageError):
    """A live run holds the folder."""


class FencedError(UsageError):
    """The object store belongs to another run, or to another copy of this one."""


class StoreError(MullZeroError):
    """The object store has failed a request, which may yet have taken effect."""

    def __init__(self, message: str, *, is_refusal: bool = False) -> None:
        super().__init__(message)
        self.is_refusal = is_refusal
        """Whether asking again is of no use, as with wrong credentials."""


class DamagedAgentError(UsageError):
    """A file of weights cannot be read."""


class BaselineError(UsageError):
    """The user's baseline raised, or returned what is no legal action."""


class EnvError(MullZeroError):
    """The environment raised, or returned something outside its contract."""


class CrashError(EnvError):
    """The environment's own code raised, or its process died. Another instance may do better."""


class InvalidMessageError(MullZeroError):
    """A message breaks its contract. Its receiver changed nothing."""


class FatalError(MullZeroError):
    """A restart would only fail again, so the whole run stops, with its last good state intact."""

    exit_code = 3


class DivergenceError(FatalError):
    """The loss, its gradient or the weights are not finite. Nothing of that was stored or sent."""


class StaleError(MullZeroError):
    """The sender's lease or epoch is over. The receiver changed nothing."""


class PrematureError(MullZeroError):
    """The receiver has not heard of what a message builds on. It changed nothing; try again."""


class ExhaustedError(MullZeroError):
    """The receiver holds all that it may, for this caller or for all. It changed nothing."""
