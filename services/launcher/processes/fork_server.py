"""A process that imports the libraries once and forks each local service, so that they share both
the time and the pages. The launcher cannot fork them itself: it has threads and live channels.

Each child has a socket to the launcher, its line. Orders come down it, and `tell` goes up.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NoReturn

Tell = Callable[[str, object], None]
"""Sends the launcher a kind of news, such as `pid`, `warning` or `error`, with its value."""

_COMMAND = (sys.executable, "-P", "-u", "-m", __package__)
_ORPHAN_SECONDS = 8.0


class ForkServer(ExitStack):
    """The launcher's end. The process starts when it is needed, and again if it has died."""

    def __init__(self, command: Sequence[str] = ()) -> None:
        super().__init__()
        self._command = command or _COMMAND
        self._process: subprocess.Popen[bytes] | None = None
        self._output = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115

    def start(self) -> None:
        """Call it early, and the imports run beside the caller's own."""
        if self._process and self._process.poll() is None:
            return
        self._control, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                self._command,
                stdin=theirs.fileno(),
                stdout=self._output,
                stderr=self._output,
                # Whatever the user's script can import, its services can.
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            )
        self.enter_context(self._control)
        self.enter_context(self._process)
        self.callback(self._process.kill)

    def fork(
        self, order: dict[str, Any], log: Path | None, line: socket.socket | None = None
    ) -> socket.socket:
        """The line of a new child, whose output goes to `log`. Or use the idle one at `line`."""
        # A config's secrets, and the code that it may name, are known only after the start.
        variables = {name: each for name, each in os.environ.items() if name[:9] == "MULLZERO_"}
        message = json.dumps([order, log and str(log), variables]).encode() + b"\n"
        if line:
            with suppress(OSError):
                line.sendall(message)
            return line
        self.start()
        ours, theirs = socket.socketpair()
        with theirs, suppress(OSError):  # if it has just died, the line's end says so
            ours.sendall(message)
            socket.send_fds(self._control, [b"!"], [theirs.fileno()])
        return ours

    def last_words(self) -> str:
        self._output.seek(0)
        return self._output.read()[-2000:].decode(errors="replace").strip()


def serve_forks(live: Callable[[dict[str, Any], Tell], object]) -> None:
    """The server's end: `live(order, tell)` in a child for each order, until the launcher goes.

    A child whose `live` returns True waits for another order.
    """
    control, lines = socket.socket(fileno=os.dup(0)), dict[int, socket.socket]()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def reap(*_: object) -> None:
        for pid in list(lines):
            with suppress(ChildProcessError):  # a signal may interrupt this very loop
                if (ended := os.waitpid(pid, os.WNOHANG))[0]:
                    with lines.pop(pid) as line:
                        _tell(line, "exit_code", os.waitstatus_to_exitcode(ended[1]))

    signal.signal(signal.SIGCHLD, reap)
    while passed := socket.recv_fds(control, 1, 1)[1]:
        line = socket.socket(fileno=passed[0])
        line.set_inheritable(False)
        if not (pid := os.fork()):
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for other in (control, *lines.values()):
                other.close()
            _be_child(line, live)
        lines[pid] = line
        reap()


def _be_child(line: socket.socket, live: Callable[[dict[str, Any], Tell], object]) -> NoReturn:
    try:
        orders = SimpleQueue[tuple[dict[str, Any], str | None, dict[str, str]]]()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        threading.Thread(target=_listen, args=[line, orders], daemon=True).start()
        while True:
            order, log, variables = orders.get()
            os.environ.update(variables)
            with suppress(OSError):  # a full disk is told elsewhere
                if log:
                    write_output_to(Path(log))
            _tell(line, "pid", os.getpid())
            if live(order, partial(_tell, line)) is not True:
                break
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def write_output_to(log: Path) -> None:
    with log.open("ab") as output:
        for stream in (1, 2):
            os.dup2(output.fileno(), stream)


def _tell(line: socket.socket, kind: str, value: object) -> None:
    with suppress(OSError):
        # The break comes first too, so that a message which a kill cut short spoils no other.
        line.sendall(f"\n{json.dumps([kind, value])}\n".encode())


def _listen(line: socket.socket, orders: SimpleQueue[Any]) -> None:
    """And end with the launcher, whose end of the line closes however it dies."""
    with suppress(OSError, ValueError):
        for order in line.makefile("rb"):
            orders.put(json.loads(order))
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(_ORPHAN_SECONDS)
    os._exit(1)
