"""The run's end of the trackers. Nothing that they do, or fail to do, is raised here."""

import logging
import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from typing import Self

from mullzero.base.advice import advice, deployment
from mullzero.base.importing import needs_extra
from mullzero.config import Config
from mullzero.config.secrets import reveal
from mullzero.errors import UsageError
from mullzero.runs.folder import RunFolder
from mullzero.runs.record import RunRecord
from mullzero.runs.summary import Summary

from .tracker import Order

log = logging.getLogger(__name__)

_TITLES = {"wandb": "W&B", "mlflow": "MLflow"}
_PACKAGES = {"wandb": "wandb", "mlflow": "mlflow-skinny"}
_DEFAULTS = {
    "WANDB_ERROR_REPORTING": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ALLOW_FILE_STORE": "true",  # which only a URI that the user gives leads to
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",  # or it would take minutes to say that it is down
}
_HURRIED_SECONDS = 5.0
_TICK_SECONDS = 0.1


def check_trackers(config: Config) -> None:
    """Not by importing them, which takes seconds and would find any folder called `wandb`."""
    for name in _wanted(config):
        with needs_extra(name, f"tracking.{name}"):
            version(_PACKAGES[name])
    uri, project = reveal(config.tracking.mlflow, "tracking.mlflow"), config.tracking.project
    if uri is True:
        uri = os.environ.get("MLFLOW_TRACKING_URI")
    if re.match(r"databricks($|://)", str(uri)) and not project.startswith("/"):
        raise UsageError(
            "Databricks names an experiment by its path in the workspace. "
            f"Set tracking.project=/Users/YOUR_EMAIL/{project}, or /Shared/{project}."
        )


def _wanted(config: Config) -> list[str]:
    return [name for name in _TITLES if getattr(config.tracking, name)]


class Trackers:
    """The end of the `with` block waits for them, but only briefly once `is_hurried` holds."""

    def __init__(self, is_hurried: Callable[[], bool]) -> None:
        self._is_hurried = is_hurried
        self._processes: list[_Process] = []
        self._deadline: float | None = None
        self._patience = 0.0

    def __enter__(self) -> Self:
        return self

    def follow(self, record: RunRecord, folder: RunFolder) -> None:
        config, path = record.config, folder.path.resolve()
        self._patience = config.tracking.wait_seconds
        # In a container, every run's folder has the same name.
        name = f"{config.env.id}-seed{config.seed}" if deployment() else path.name
        for each in _wanted(config):
            order = Order(
                tracker=each, run_id=record.run_id, name=name, run_dir=path, config=config
            )
            try:
                self._processes.append(_Process(order))
            except OSError as error:
                log.warning("%s cannot follow this run: %s", _TITLES[each], error)

    def end(self, summary: Summary | None) -> None:
        """Has them send the rest, and returns at once. Only the first call counts."""
        if self._deadline is None:
            self._deadline = time.monotonic() + self._patience
            for process in self._processes:
                process.send(summary.model_dump_json() if summary else "")

    def __exit__(self, *_: object) -> None:
        self.end(None)
        deadline = self._deadline or 0.0
        for process in self._processes:
            while process.is_alive() and (now := time.monotonic()) < deadline:
                if self._is_hurried():
                    deadline = min(deadline, now + _HURRIED_SECONDS)
                process.join(_TICK_SECONDS)
            process.stop()


class _Process(threading.Thread):
    """One tracker's process, and the thread that tells what it says."""

    def __init__(self, order: Order) -> None:
        super().__init__(daemon=True)
        self._title = _TITLES[order.tracker]
        self._log = RunFolder(order.run_dir).logs / f"{order.tracker}.log"
        self._log.parent.mkdir(exist_ok=True)
        variables = _DEFAULTS | dict(os.environ) | {"PYTHONPATH": os.pathsep.join(sys.path)}
        variables.setdefault("WANDB_DATA_DIR", str(order.run_dir / "wandb"))  # for the agent
        variables.pop("WANDB_SERVICE", None)  # It belongs to a W&B run of the caller's own.
        with self._log.open("ab") as errors:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", str(__package__)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                env=variables,
                start_new_session=True,  # Ctrl-C is for the run, whose end is still to be sent.
            )
        self.send(order.model_dump_json())
        self.start()

    def send(self, line: str) -> None:
        assert self._process.stdin
        with suppress(OSError, ValueError):  # It has died, which `run` tells.
            self._process.stdin.write(f"{line}\n".encode())
            self._process.stdin.flush()

    def run(self) -> None:
        with suppress(OSError), self._process as process:
            for line in process.stdout or ():
                level, _, message = line.decode().rstrip().partition(" ")
                log.log(int(level), "%s %s", self._title, message)
        if self._process.wait():
            log.warning(
                f"{self._title} lacks some of this run. To send the rest, {advice().start_again} "
                f"once it has ended. If it is only slow, raise tracking.wait_seconds. "
                f"Its log is {self._log}."
            )

    def stop(self) -> None:
        if self.is_alive():
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self.join(1)
