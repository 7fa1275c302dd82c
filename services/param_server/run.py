"""The run: its phases, counters and weights, with no sockets."""

import logging
import math
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Literal

from mullzero.base.files import HANDOVER_SECONDS, moved, own_folder
from mullzero.config import Config
from mullzero.config.pacing import make_pace
from mullzero.data.versions import epoch_of, update_of
from mullzero.data.weights import Published, Weights, pack_weights, unpack_weights
from mullzero.envs.info import checked_info
from mullzero.envs.spaces.action_range import range_notice
from mullzero.envs.spaces.arrays import text_notice
from mullzero.errors import DamagedAgentError, InvalidMessageError, StaleError
from mullzero.runs.folder import RunFolder
from mullzero.runs.history import History
from mullzero.runs.in_store import RunBackup, restore_run
from mullzero.runs.record import Origin, RunRecord
from mullzero.runs.scalars import under
from mullzero.runs.stored_agent import StoredAgent, drop_secrets
from mullzero.spec import EnvSpec
from mullzero.telemetry.catalogue import CHOICE_METRICS, MATCH_METRICS
from mullzero.v1 import param_server_pb2 as pb

log = logging.getLogger(__name__)

_DURABLE_SLOTS: dict[int, str] = {pb.SLOT_LATEST: "latest", pb.SLOT_BEST: "best"}
_COUNTS: dict[Literal["env_steps", "updates"], str] = {"env_steps": "replay", "updates": "learner"}


class Run:
    """Every change of phase or epoch is durable before anyone hears of it."""

    def __init__(
        self,
        config: Config,
        spec: EnvSpec,
        folder: RunFolder,
        origin: Origin | None = None,
        code: Mapping[str, str] | None = None,
    ) -> None:
        self.folder = folder
        self._lock = own_folder(folder.of("param_server"), patience=HANDOVER_SECONDS)
        self._place = folder.path.stat()
        try:
            restore_run(config, spec, folder)
            self.record = RunRecord.open(folder.record, config, spec, origin, code)
            drop_secrets(folder)
            self._history = History(folder, config)
            self.backup = RunBackup(folder, self.record) if config.store.url else None
            if self.backup:
                self.backup.open()
        except BaseException:
            self._lock.release()
            raise
        for notice in filter(None, (range_notice(spec), text_notice(spec))):
            log.warning(notice)
        self.pace = make_pace(config.budget, config.pace)
        self.slots: dict[int, Published] = {}
        self.failure = ""
        """Why the run has failed. It is not stored, so that starting again resumes the run."""
        self.eval_info: dict[str, float] = {}
        """The `info` scalars of the latest evaluation."""
        self.choice: dict[str, float] = {}
        """Its choice between the search and the policy alone."""
        self._policy_alone = False  # how the latest weights play
        self._shapes: dict[str, object] = {}
        self._clock = time.monotonic()
        for slot in _DURABLE_SLOTS:
            self._recall(slot)
        if not self.record.outcome:
            folder.summary.unlink(missing_ok=True)
        self.save()

    @property
    def phase(self) -> pb.Phase.ValueType:
        return pb.PHASE_DONE if self.failure else self.record.phase

    @property
    def outcome(self) -> str:
        return "failed" if self.failure else self.record.outcome

    def status(self, train_return: float | None) -> pb.WatchStatusResponse:
        status = self.record.status()
        status.phase, status.outcome, status.cause = self.phase, self.outcome, self.failure
        if train_return is not None:
            status.train_return = train_return
        return status

    def admit(self, role: str) -> int:
        """A number that no other attendance of this role gets."""
        number = max(self.record.attendances.get(role, 0), self.record.spent_attendances)
        self.record.attendances[role] = number + 1
        self.save()
        return number

    def begin_epoch(self) -> int:
        self.record.epoch = max(self.record.epoch, self.record.spent_epochs) + 1
        if not self.record.updates:  # until it has trained, a user's network may yet be fixed
            self._shapes = {}
        self.save()
        if self.record.phase < pb.PHASE_FINAL_EVALUATION:
            self.slots = {slot: held for slot, held in self.slots.items() if slot == pb.SLOT_BEST}
        return self.record.epoch

    def observe(self, standing: pb.WorkerState) -> None:
        """Take what replay or the learner says of the run."""
        record, before = self.record, (self.record.env_steps, self.record.updates)
        limits = record.most_counts
        for (count, role), had, most in zip(_COUNTS.items(), before, limits, strict=True):
            if getattr(standing, count) > most:
                raise InvalidMessageError(f"A heartbeat's {count} are beyond the run's {most}.")
            is_zero = standing.HasField(count) and not getattr(standing, count)
            if had and is_zero and record.phase < pb.PHASE_FINAL_EVALUATION:
                log.warning(
                    f"The {role} has started from nothing, where the run had {count}={had}. "
                    "Unless it died before it first saved, stop it and give it back the folder or "
                    f"the volume that holds {role}/."
                )
        is_over = record.phase == pb.PHASE_FINAL_EVALUATION or record.outcome == "completed"
        if standing.HasField("env_steps"):  # once it is over, a heartbeat may come late
            record.env_steps = max(standing.env_steps, record.env_steps if is_over else 0)
        if standing.HasField("updates") and not is_over:
            record.updates = standing.updates
        if standing.reward_scale:
            record.reward_scale = standing.reward_scale
            record.reward_offset = standing.reward_offset
        if record.env_steps >= self.pace.total_steps:
            self._enter(pb.PHASE_DRAINING)
        elif record.updates:
            self._enter(pb.PHASE_TRAINING)
        if self.outcome and before != (record.env_steps, record.updates):
            self.save()

    def store(self, slot: int, weights: Published, score: float = 0.0) -> None:
        """The slow half of publishing, which may run on any thread: verify, and write to disk."""
        self._check(slot, weights)
        arrays, record = unpack_weights(weights.data), self.record
        shapes = _shapes(arrays)
        if not shapes or shapes != (self._shapes or shapes):
            raise InvalidMessageError("The weights do not have the arrays of the run's network.")
        self._shapes = shapes
        if slot in _DURABLE_SLOTS and not self._is_superseded(slot, weights, score):
            is_best = slot == pb.SLOT_BEST
            StoredAgent(
                config=record.config,
                spec=record.spec,
                weights=arrays,
                version=weights.version,
                reward_scale=record.reward_scale,
                reward_offset=record.reward_offset,
                policy_alone=weights.policy_alone if is_best else self._policy_alone,
            ).save(self.folder.weights(_DURABLE_SLOTS[slot]))

    def publish(self, slot: int, weights: Published, score: float = 0.0) -> None:
        """The quick half, after `store`."""
        self._check(slot, weights)
        if self._is_superseded(slot, weights, score):
            return
        scale = self.record.reward_scale if slot in _DURABLE_SLOTS else 0.0
        self.slots[slot] = replace(weights, reward_scale=scale)
        if slot == pb.SLOT_BEST:
            self.record.best_return = score
            self.save()
        elif slot == pb.SLOT_LATEST and self._is_last(weights.version):
            self.record.updates = updates = update_of(weights.version)
            # Replay may die before its last heartbeat, but the pace vouches for the count.
            steps = self.pace.total_steps
            was_lowered = steps < self.record.most_counts[0]
            if not was_lowered and self.pace.updates_allowed(steps - 1, updates) < updates:
                self.record.env_steps = max(self.record.env_steps, steps)
            self._enter(pb.PHASE_FINAL_EVALUATION)

    def report_evaluation(self, report: pb.ReportEvaluationRequest) -> None:
        self._check_version(version := report.version)
        returns, fresh, reached = report.returns, report.fresh_returns, report.target_reached
        # Sorted, since a message's maps have no order and the run's files should have one.
        matches, choice = (dict(sorted(each.items())) for each in (report.matches, report.choice))
        if not returns or not math.isfinite((mean := sum(returns) / len(returns)) + sum(fresh)):
            raise InvalidMessageError("An evaluation needs one finite return or more.")
        _check_scalars("matches", matches, MATCH_METRICS)
        _check_scalars("choice", choice, CHOICE_METRICS)
        info = under("eval_info", checked_info(report.info))
        fresh_info = checked_info(report.fresh_info)
        if self.outcome:
            return
        self.record.eval_return, self.eval_info = mean, info
        self.record.matches, self.choice = matches, choice
        self._policy_alone = bool(choice.get("policy_alone"))
        if fresh and (best := self.slots.get(pb.SLOT_BEST)):
            self.slots[pb.SLOT_BEST] = replace(best, policy_alone=report.fresh_policy_alone)
            self._store_choice(pb.SLOT_BEST, report.fresh_policy_alone)
            if best.version == version:
                self._policy_alone = report.fresh_policy_alone
        self._store_choice(pb.SLOT_LATEST, self._policy_alone)
        # A call that is repeated, or a new start, brings the same weights' evaluation again.
        if (update := update_of(version)) != self._history.evaluated_update:
            row = {"eval_return": mean, "eval_episodes": len(returns), "eval_update": update}
            self.log({**row, **info, **matches, **choice})
        if reached or self._is_last(version):
            self.record.outcome = "target_reached" if reached else "completed"
            self.record.phase, self.record.fresh_returns = pb.PHASE_DONE, list(fresh)
            self.record.fresh_info, self.record.policy_alone = fresh_info, report.fresh_policy_alone
        self.save()

    def fail(self, cause: str) -> None:
        if not self.outcome:
            self.failure = cause or "No cause was given."
            self.save()

    def log(self, scalars: Mapping[str, float]) -> None:
        self._check_place()
        counts = {"env_steps": self.record.env_steps, "updates": self.record.updates}
        self._history.add({"seconds": self._seconds(), **scalars, **counts})

    def save(self) -> None:
        self._check_place()
        self._seconds()
        self.record.save(self.folder.record)
        if self.outcome:
            self.record.summary(self.outcome, self.failure).save(self.folder.summary)

    def close(self) -> None:
        try:
            self.save()
            if not self.outcome:
                self.record.summary("interrupted").save(self.folder.summary)
            if self.backup:
                self.backup.close()
                self.backup.fall_silent()
        finally:
            self._lock.release()

    def _recall(self, slot: int) -> None:
        """Read stored weights. Damaged ones are done without, since others will be published."""
        path = self.folder.weights(_DURABLE_SLOTS[slot])
        try:
            stored = StoredAgent.load(path)
        except DamagedAgentError:
            if path.exists():
                log.warning(
                    "%s is damaged. If the run goes on, newer weights will replace it.", path
                )
            if slot == pb.SLOT_BEST and not self.record.outcome:
                self.record.best_return = None
            return
        if stored.config.env != self.record.config.env:
            # The best may never be replaced, and must play as the resumed run has been told to.
            replace(stored, config=self.record.config).save(path)
        self._shapes = _shapes(stored.weights)
        if slot == pb.SLOT_BEST or self.record.phase >= pb.PHASE_FINAL_EVALUATION:
            packed = pack_weights(stored.weights)
            self.slots[slot] = Published(
                stored.version, packed, stored.policy_alone, stored.reward_scale
            )
        if slot == pb.SLOT_LATEST:
            self._policy_alone = stored.policy_alone

    def _store_choice(self, slot: int, policy_alone: bool) -> None:
        """Not while `store` runs, which writes the same files."""
        self._check_place()
        path = self.folder.weights(_DURABLE_SLOTS[slot])
        with suppress(DamagedAgentError):  # absent too, and the next weights will have the choice
            if (stored := StoredAgent.load(path)).policy_alone != policy_alone:
                replace(stored, policy_alone=policy_alone).save(path)

    def _check(self, slot: int, weights: Published) -> None:
        check_slot(slot)
        self._check_version(weights.version)
        epoch, current = epoch_of(weights.version), self.record.epoch
        if epoch < current and slot != pb.SLOT_BEST:
            raise StaleError(f"A learner of epoch {current} has replaced that of {epoch}.")

    def _check_place(self) -> None:
        """Another run may since have started under the same name."""
        path = self.folder.path
        if not (path.exists() and os.path.samestat(path.stat(), self._place)):
            raise moved(path)

    def _check_version(self, version: int) -> None:
        epoch, update = epoch_of(version), update_of(version)
        if not 0 < epoch <= self.record.epoch or update > self.record.most_counts[1]:
            raise InvalidMessageError(f"No learner has made update {update} in epoch {epoch}.")

    def _seconds(self) -> float:
        """The time spent on the run, over all its starts."""
        now = time.monotonic()
        if not (self.outcome and self.folder.summary.exists()):
            self.record.wall_seconds += now - self._clock
        self._clock = now
        return round(self.record.wall_seconds, 2)

    def _enter(self, phase: pb.Phase.ValueType) -> None:
        if phase > self.record.phase:
            self.record.phase = phase
            self.save()

    def _is_last(self, version: int) -> bool:
        return update_of(version) >= self.pace.total_updates

    def _is_superseded(self, slot: int, weights: Published, score: float) -> bool:
        """Whether better or newer weights came first, as they can when a connection breaks."""
        if slot == pb.SLOT_BEST and not self.record.spec.is_game:  # where matches choose
            best, target = self.record.best_return, self.record.config.budget.target_return
            # Weights that stop the run are its result, even if luckier ones scored more.
            on_target = target is not None and score >= target
            return best is not None and score < best and not on_target
        if (held := self.slots.get(slot)) is None:
            return False
        # A learner that lost its last checkpoint must not take back the run's last weights.
        was_last = slot == pb.SLOT_LATEST and self._is_last(held.version)
        return weights.version < held.version or (was_last and not self._is_last(weights.version))


def _shapes(weights: Weights) -> dict[str, object]:
    return {name: (array.dtype, array.shape) for name, array in weights.items()}


def _check_scalars(field: str, scalars: Mapping[str, float], known: Mapping[str, str]) -> None:
    if scalars.keys() - known.keys() or not math.isfinite(sum(scalars.values())):
        raise InvalidMessageError(f"{field} holds finite {', '.join(known)}.")


def check_slot(slot: int) -> None:
    if slot not in pb.Slot.values() or slot == pb.SLOT_UNSPECIFIED:
        raise InvalidMessageError(f"There is no slot {slot}.")
