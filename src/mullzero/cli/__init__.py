"""The `mullzero` command. Each subcommand is imported when it runs, so `--help` answers at once."""

import errno
import os
import re
import sys
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from mullzero.base.advice import deployment
from mullzero.base.importing import lasting_imports
from mullzero.base.logs import print_error
from mullzero.base.machine import let_threads_sleep
from mullzero.cli.arguments import parse
from mullzero.errors import EXIT_INTERRUPTED, MullZeroError, UsageError


def main() -> NoReturn:
    sys.stdout = sys.stdout or Path(os.devnull).open("w")  # noqa: SIM115 - if it was closed
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # its failures are reported in plain words
    # With channels live, gRPC's fork handlers hang an environment that starts a worker process.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    let_threads_sleep()
    try:
        arguments = parse(sys.argv[1:])
        _hide_arguments()
        code = _run(arguments)
        if arguments.command not in ("train", "sweep"):  # whose result is its folder
            sys.stdout.flush()
    except MullZeroError as error:
        print_error(error)
        code = error.exit_code
    except PermissionError as error:
        print_error(f"Cannot use {error.filename}: {error.strerror}. Fix its permissions.")
        code = UsageError.exit_code
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.ENOSPC, errno.EIO):
            raise
        if error.errno != errno.EPIPE:  # a reader such as `head` has had enough
            print_error(f"Cannot write {error.filename or 'the output'}: {error.strerror}.")
        code = MullZeroError.exit_code
    except KeyboardInterrupt:
        code = EXIT_INTERRUPTED
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:  # Python would try again as it exits, and change the status.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    sys.exit(code)


def _hide_arguments() -> None:
    """Every user of a machine can read a process's title, and these values may be secrets."""
    shown = [re.sub(r"(?s)((?:kwargs|mlflow).*?[=:]).*", r"\1...", word) for word in sys.argv[1:]]
    if shown != sys.argv[1:]:
        os.environ["SPT_NOENV"] = "1"  # A title may not overwrite the environment.
        from setproctitle import setproctitle

        sys.argv[1:] = shown
        setproctitle(" ".join(["mullzero", *shown]))


def _run(arguments: Namespace) -> int:
    with lasting_imports():
        command = _command(arguments.command)
    if deployment():
        from mullzero.runs.containers import read_the_runs_command

        read_the_runs_command()
    if not getattr(arguments, "allow", None):
        return command(arguments)
    from mullzero.config.trust import allowing  # `train` starts its fork server before any config

    with allowing(arguments.allow):
        return command(arguments)


def _command(name: str) -> Callable[[Namespace], int]:
    match name:
        case "train":
            from mullzero.cli.train import run
        case "sweep":
            from mullzero.cli.sweep import run
        case "report":
            from mullzero.cli.report import run
        case "config":
            from mullzero.cli.config import run
        case "eval":
            from mullzero.cli.eval import run
        case "play":
            from mullzero.cli.play import run
        case "plot":
            from mullzero.cli.plot import run
        case "watch":
            from mullzero.cli.watch import run
        case "export":
            from mullzero.cli.export import run
        case "status":
            from mullzero.cli.status import run
        case "serve":
            from mullzero.cli.serve import run
    return run
