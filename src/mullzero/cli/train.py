"""`mullzero train`"""

import shlex
from argparse import Namespace
from contextlib import nullcontext

from mullzero.base.importing import lasting_imports
from mullzero.base.logs import start_logging
from mullzero.errors import EXIT_INTERRUPTED
from mullzero.services.launcher.processes.fork_server import ForkServer


def run(arguments: Namespace) -> int:
    start_logging("%(message)s")
    with nullcontext() if arguments.single_process else ForkServer() as fork_server:
        if fork_server is not None:
            fork_server.start()  # It loads torch while this process loads what follows.
        with lasting_imports():
            from mullzero.runs.command import Command
            from mullzero.services.launcher.launch import launch_command
            from mullzero.services.launcher.progress import Progress

        command = Command(arguments.source, arguments.overrides)
        summary, folder = launch_command(command, arguments.run_dir, fork_server, may_exit=True)
    if summary.status == "interrupted":
        Progress().tell(f"{summary}\nThe same command resumes the run.")
        return EXIT_INTERRUPTED
    Progress().tell(f"{summary}\nNext: mullzero eval {shlex.quote(str(folder.path))}")
    return 0
