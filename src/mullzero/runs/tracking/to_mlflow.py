"""MLflow. Tags of the tracked run hold the run's id, and how many of its rows have come."""

import json
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import mlflow
from filelock import FileLock
from mlflow.entities import Metric, Param, Run, RunTag

from mullzero.config.secrets import reveal
from mullzero.runs.record import flat

from .tracker import Order

_ID, _ROWS = "mullzero.run_id", "mullzero.rows"
_STATUSES = {"interrupted": "KILLED", "failed": "FAILED"}
_GROUPS = re.compile(r"^(final/)?((train|eval)_info/)?")
_LONGEST_NAME = 200
_LONGEST_VALUE = 6000


class MlflowTracker:
    def __init__(self, order: Order) -> None:
        if isinstance(uri := order.config.tracking.mlflow, str):
            mlflow.set_tracking_uri(reveal(uri, "tracking.mlflow"))
        uri = mlflow.get_tracking_uri()
        if (file := re.fullmatch(r"sqlite:///([^?]+)", uri)) and not Path(file[1]).exists():
            _make_store(Path(file[1]))
        self._client = mlflow.MlflowClient()
        run = self._find_or_start(order)
        self._id, self._started = run.info.run_id, run.info.start_time
        self.place = f"run {self._id} at {uri}"
        self.rows = int(run.data.tags.get(_ROWS, 0))
        self._client.update_run(self._id, "RUNNING")
        self._add_settings(order, run)

    def add(self, rows: Sequence[Mapping[str, float]]) -> None:
        metrics = [
            each for row in rows for each in self._metrics(row, row["seconds"], row["env_steps"])
        ]
        self._client.log_batch(self._id, metrics, synchronous=True)
        self.rows += len(rows)
        self._client.set_tag(self._id, _ROWS, self.rows, synchronous=True)

    def finish(self, status: str, scalars: Mapping[str, float], agent: Path | None) -> None:
        when = scalars.get("final/wall_seconds", 0), scalars.get("final/env_steps", 0)
        metrics, tags = [*self._metrics(scalars, *when)], [RunTag("status", status)]
        self._client.log_batch(self._id, metrics, tags=tags, synchronous=True)
        if agent:
            self._client.log_artifact(self._id, str(agent))
        self._client.set_terminated(self._id, _STATUSES.get(status, "FINISHED"))

    def _find_or_start(self, order: Order) -> Run:
        experiment = mlflow.set_experiment(order.config.tracking.project).experiment_id
        for run in self._client.search_runs([experiment], f"tags.`{_ID}` = '{order.run_id}'"):
            return run
        return self._client.create_run(experiment, tags={_ID: order.run_id}, run_name=order.name)

    def _add_settings(self, order: Order, run: Run) -> None:
        """A parameter can never change, so a tag holds what a resumed run has made of it."""
        params, tags = [], []
        for key, value in flat(order.config).items():
            text = (value if isinstance(value, str) else json.dumps(value))[:_LONGEST_VALUE]
            if (name := _name(key)) not in run.data.params:
                params.append(Param(name, text))
            elif text != run.data.tags.get(f"resumed.{name}", run.data.params[name]):
                tags.append(RunTag(f"resumed.{name}", text))
        self._client.log_batch(self._id, params=params, tags=tags, synchronous=True)

    def _metrics(self, row: Mapping[str, float], seconds: float, step: float) -> Iterator[Metric]:
        """A row that is sent again gets the same time, so the store keeps it once."""
        for name, value in row.items():
            yield Metric(_name(name), value, self._started + int(1000 * seconds), int(step))


def _make_store(path: Path) -> None:
    """That takes seconds, in which a kill, or another run that did the same, would spoil it."""
    partial = path.with_name(f".{path.name}.partial")
    with FileLock(path.with_name(f".{path.name}.lock")):
        if not path.exists():
            partial.unlink(missing_ok=True)
            mlflow.MlflowClient(f"sqlite:///{partial}").search_experiments()
            partial.rename(path)


def _name(name: str) -> str:
    """MLflow takes few characters, and a name for a path. The others become their codes."""
    key = _GROUPS.sub("", name)
    head = name.removesuffix(key)
    key = re.sub(r"[^\w .-]|^\.|[ .]$|^$", lambda odd: f"_{odd[0].encode().hex()}_", key)
    if len(key.encode()) > _LONGEST_NAME:
        key = f"{key[:40]}_{zlib.crc32(key.encode()):08x}"
    return head + key
