"""The `mullzero` command. Each subcommand is imported when it runs, so `--help` answers at once."""

import importlib
import os
import sys
from typing import NoReturn

from mullzero.cli.arguments import parse
from mullzero.errors import MullZeroError, UsageError
from mullzero.logs import print_error

EXIT_INTERRUPTED = 130


def main() -> NoReturn:
    arguments = parse(sys.argv[1:])
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # its failures are reported in plain words
    # With channels live, gRPC's fork handlers hang an environment that starts a worker process.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    try:
        code = importlib.import_module(f"mullzero.cli.{arguments.command}").run(arguments)
    except MullZeroError as error:
        print_error(error)
        code = error.exit_code
    except PermissionError as error:
        print_error(f"Cannot use {error.filename}: {error.strerror}. Mend its permissions.")
        code = UsageError.exit_code
    except KeyboardInterrupt:
        code = EXIT_INTERRUPTED
    sys.exit(code)
