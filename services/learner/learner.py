"""The learner, with no sockets."""

import logging
import time
from pathlib import Path

from mullzero.base.files import claim_folder
from mullzero.base.seeds import generator
from mullzero.config import Config
from mullzero.config.pacing import make_pace
from mullzero.data.frame_cache import Frames
from mullzero.data.records import Batch, Priorities
from mullzero.data.weights import Weights, first_not_finite, pack_weights
from mullzero.errors import DivergenceError
from mullzero.models.placement import learner_device
from mullzero.planner.service_planner import gpu_metrics
from mullzero.runs.starting import start_weights
from mullzero.spec import EnvSpec
from mullzero.training import Trainer

from .checkpoints import Checkpoints, learner_backup, newest_first
from .ranks import Leader, count_ranks
from .slots import Slots, Snapshot

log = logging.getLogger(__name__)


class Learner:
    """Starts from the newest good checkpoint in its folder, if there is one."""

    def __init__(self, config: Config, spec: EnvSpec, folder: Path, run_id: str) -> None:
        self._config = config
        self.device = learner_device(config, spec)
        ranks = count_ranks(config)
        self._lock = claim_folder(folder, run_id)
        self.total_updates = make_pace(config.budget, config.pace).total_updates
        self.trainer = Trainer.of_run(config, spec, self.device, generator(config.seed, "learner"))
        self._checkpoints = Checkpoints(folder, config.learner.checkpoints_kept)
        self.backup = learner_backup(config, folder, run_id) if config.store.url else None
        if self.backup and not newest_first(folder):
            self.backup.restore(self._checkpoints.restore)
        state = self._checkpoints.load()
        if not state and (start := start_weights(config, self.trainer.network)):
            self.trainer.load_weights(start.weights)
            if notice := start.notice():
                log.warning(notice)
        self.slots = Slots(config, self._snapshot(), time.monotonic())
        if state:
            self.trainer.restore(_part(state, "trainer."))
            self.slots.restore(_part(state, "slots."))
            log.info("Resuming from the checkpoint of update %d.", self.updates)
        self._saved_updates, self._saved_at = self.updates, time.monotonic()
        if self.updates >= self.total_updates:  # the budget has been lowered
            self.finish()
        self._leader = Leader(config, spec, self.trainer, ranks, folder) if ranks > 1 else None

    @property
    def updates(self) -> int:
        return self.trainer.updates

    def update(self, batch: Batch, observations: Frames) -> tuple[Priorities, dict[str, float]]:
        """Train on a batch, whose frames `observations` holds unpacked. Also returns metrics."""
        if self._leader:
            assessment, metrics = self._leader.backward(batch, observations), self.trainer.step()
        else:
            assessment, metrics = self.trainer.update(observations, batch.targets, batch.weight)
        priorities = Priorities(step_id=batch.step_id, priority=assessment.priorities)
        return priorities, assessment.for_meter() | metrics | self._after_step()

    def model(self) -> Snapshot:
        """What a reanalyzer needs to compute a gradient."""
        return Snapshot(self.updates, pack_weights(self._finite(self.trainer.model())))

    def apply(self, gradients: Weights) -> dict[str, float]:
        """Train on what a reanalyzer's backward pass found. Returns metrics."""
        self.trainer.load_gradients(gradients)
        return self.trainer.step() | self._after_step()

    def save(self) -> None:
        if self.updates == self._saved_updates:
            return
        state = {f"trainer.{name}": array for name, array in self.trainer.state().items()}
        state |= {f"slots.{name}": array for name, array in self.slots.state().items()}
        self._checkpoints.save(self.updates, self._finite(state))
        self._saved_updates, self._saved_at = self.updates, time.monotonic()

    def finish(self) -> None:
        """Save, with the very last weights in the `latest` slot."""
        self.slots.set_latest(self._snapshot())
        self.save()

    def close(self) -> None:
        if self._leader:
            self._leader.close()
        if self.backup:
            self.backup.close()
        self._lock.release()

    def _after_step(self) -> dict[str, float]:
        now, config = time.monotonic(), self._config.learner
        self.slots.advance(self.updates, now, self._snapshot)
        if (
            self.updates >= min(self._saved_updates + config.checkpoint_updates, self.total_updates)
            or now - self._saved_at >= config.checkpoint_seconds
        ):
            self.save()
        return gpu_metrics(self.device) | {"updates": self.updates}

    def _snapshot(self) -> Snapshot:
        return Snapshot(self.updates, pack_weights(self._finite(self.trainer.weights())))

    def _finite(self, arrays: Weights) -> Weights:
        if name := first_not_finite(arrays):
            raise DivergenceError(
                f"After update {self.updates}, {name} is not finite. It was neither published nor "
                "saved. Lower learner.learning_rate."
            )
        return arrays


def _part(state: Weights, prefix: str) -> Weights:
    return {name.removeprefix(prefix): a for name, a in state.items() if name.startswith(prefix)}
