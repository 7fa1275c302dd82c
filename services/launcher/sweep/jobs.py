"""A sweep's end of one of its processes."""

import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from mullzero.base.machine import CORES_VARIABLE, thread_limits

from .job import COMMAND, STOP_SECONDS

News = SimpleQueue[tuple["Job", dict[str, Any]]]


class Job:
    """Puts the process's messages on `news`. The last has its `exit`, in words."""

    def __init__(self, cores: int, news: News) -> None:
        self.is_stopping = False
        self._news = news
        variables = {"GRPC_VERBOSITY": "NONE", "GRPC_ENABLE_FORK_SUPPORT": "0"} | os.environ
        # The services size their own pools, from their share of the cores.
        variables |= thread_limits(1) | {CORES_VARIABLE: str(cores)}
        variables["PYTHONPATH"] = os.pathsep.join(sys.path)
        self._process = subprocess.Popen(
            COMMAND, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=variables, text=True
        )
        threading.Thread(target=self._watch, daemon=True).start()

    def order(self, **order: object) -> None:
        with suppress(OSError):  # if it has just died, its exit says so
            print(json.dumps(order), file=self._process.stdin, flush=True)

    def stop(self) -> None:
        """It saves its run first."""
        self.is_stopping = True
        assert self._process.stdin
        with suppress(OSError):
            self._process.stdin.close()

    def wait(self) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(STOP_SECONDS + 1)
        self._process.kill()

    def _watch(self) -> None:
        """Not by the end of its output, which a process that an environment forked may hold."""
        reader = threading.Thread(target=self._read, daemon=True)
        reader.start()
        code = self._process.wait()
        reader.join(1)
        how = f"exited with status {code}" if code >= 0 else f"died: {signal.strsignal(-code)}"
        self._news.put((self, {"exit": how}))

    def _read(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines, suppress(ValueError):
            for line in lines:
                self._news.put((self, json.loads(line)))
