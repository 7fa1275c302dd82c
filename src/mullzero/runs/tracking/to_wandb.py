"""Weights & Biases. The tracked run has the run's id, and its step is the number of the row."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import wandb

from mullzero.base.files import check_format, write_atomically

from .tracker import Order

FORMAT = 1


class WandbTracker:
    def __init__(self, order: Order) -> None:
        tracking = order.config.tracking
        self._run = run = wandb.init(
            id=order.run_id,
            name=order.name,
            project=tracking.wandb_project,
            dir=order.run_dir,
            mode="offline" if tracking.wandb == "offline" else None,
            resume="allow",
            # They would describe this process, which does none of the work.
            settings=wandb.Settings(
                console="off",
                x_disable_meta=True,
                x_disable_stats=True,
                x_disable_machine_info=True,
            ),
        )
        settings = order.config.model_dump(mode="json")
        run.config.update(settings, allow_val_change=True)  # type: ignore[no-untyped-call]
        run.define_metric("*", step_metric="env_steps")
        self.place = run.url or str(Path(run.dir).parent)
        self._count = order.run_dir / "wandb" / "offline.json"
        self.rows = self._rows_kept_offline() if run.offline else run.step

    def add(self, rows: Sequence[Mapping[str, float]]) -> None:
        for row in rows:
            self._run.log(dict(row), step=self.rows, commit=True)
            self.rows += 1

    def finish(self, status: str, scalars: Mapping[str, float], agent: Path | None) -> None:
        run, is_offline = self._run, self._run.offline
        run.summary.update({**scalars, "status": status})
        if agent:
            run.log_artifact(agent, name=f"agent-{run.id}", type="model")
        run.finish(exit_code=int(status == "failed"))
        if is_offline:
            count = {"format": FORMAT, "rows": self.rows}
            write_atomically(self._count, json.dumps(count).encode())

    def _rows_kept_offline(self) -> int:
        """Online, the server knows."""
        if not self._count.exists():
            return 0
        count = json.loads(self._count.read_bytes())
        check_format(self._count, count["format"], FORMAT)
        return int(count["rows"])
