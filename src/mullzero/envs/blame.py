"""Tells a crash of the user's simulator from a fault in what it returned."""

import traceback
from collections.abc import Callable
from copy import copy
from typing import Any

from mullzero.envs.contract import ContractError
from mullzero.errors import CrashError, EnvError, MullZeroError


class _RaisedError(Exception):
    """Holds what the simulator's own code raised, as against what is wrong with its results."""


def simulated(call: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """Call the simulator's own code, so that `blame` takes what it raises for a crash."""
    try:
        return call(*arguments, **keywords)
    except (MullZeroError, ContractError):
        raise
    except Exception as error:
        raise _RaisedError(error) from error
    except SystemExit as exited:
        stop = RuntimeError(f"it called sys.exit({exited.code!r})")
        raise _RaisedError(stop.with_traceback(exited.__traceback__)) from None


def blame(env_id: str, error: Exception, when: str) -> MullZeroError:
    """The traceback goes in the message, since only that reaches the user from a service."""
    if isinstance(error, MullZeroError):
        return copy(error)  # so that it is not raised from itself
    if isinstance(error, ContractError):  # whose traceback would show none of the user's code
        return EnvError(f"Environment {env_id} failed {when}: {error}.")
    is_crash = type(error) is _RaisedError
    kind, error = (CrashError, error.args[0]) if is_crash else (EnvError, error)
    trace = "".join(traceback.format_exception(error)).rstrip()
    return kind(f"Environment {env_id} failed {when}: {error}\n\n{trace}")
