"""The same classes that the services wrap, called in turn. One seed gives one result."""

import os
import time
from contextlib import ExitStack, closing
from typing import Any

import torch

from mullzero.agent.evaluation import Score
from mullzero.config import Config
from mullzero.data.versions import version_of
from mullzero.data.weights import Published
from mullzero.envs.instance import Instance
from mullzero.errors import MullZeroError, UsageError
from mullzero.rpc.status import STRIDE_STEPS
from mullzero.runs.folder import RunFolder
from mullzero.runs.scalars import under
from mullzero.spec import EnvSpec
from mullzero.telemetry import Meter
from mullzero.v1 import param_server_pb2 as pb

from ..actor.actor import Actor
from ..evaluator.evaluator import Champion, Evaluator, advance
from ..learner.learner import Learner
from ..learner.slots import LATEST, REANALYZE, SELF_PLAY
from ..param_server.run import Run
from ..reanalyzer.reanalyzer import Reanalyzer
from ..replay.replay import Replay
from .callbacks import Callbacks
from .interrupts import Interrupts
from .progress import Progress

_REPORT_SECONDS = 1.0
_LAST_UPLOAD_SECONDS = 2.0  # for each of three in turn, so that a stop takes under 10 s


def check_turns(config: Config) -> None:
    """Refuse the settings that are about doing things at the same time."""
    concurrent = {
        "pace.scheme=free": config.pace.scheme == "free",
        "learner.async_gradients": config.learner.async_gradients,
        f"learner.replicas={config.learner.replicas}": config.learner.replicas > 1,
    }
    if names := " or ".join(name for name, is_set in concurrent.items() if is_set):
        raise UsageError(
            f"--single-process does one thing at a time, so it cannot do {names}. Drop either."
        )


def run_in_turn(
    config: Config,
    spec: EnvSpec,
    folder: RunFolder,
    instance: Instance,
    progress: Progress,
    interrupts: Interrupts,
    callbacks: Callbacks,
) -> None:
    with Turns(config, spec, folder, instance) as turns:
        reported_at, record = time.monotonic(), turns.run.record
        while not (turns.run.outcome or interrupts.happened):
            strides = record.env_steps // STRIDE_STEPS
            turns.take_turn(interrupts)
            callbacks.tell_evaluations()
            if is_due := time.monotonic() - reported_at >= _REPORT_SECONDS:
                reported_at = time.monotonic()
                progress.show(turns.report())
            if callbacks and (is_due or record.env_steps // STRIDE_STEPS > strides):
                callbacks.tell_progress(record.env_steps, record.updates, turns.metrics())
        turns.finish()


class Turns(ExitStack):
    """In each turn the actor plays what the pace allows, then the learner makes one update."""

    def __init__(
        self, config: Config, spec: EnvSpec, folder: RunFolder, instance: Instance
    ) -> None:
        """`instance` is the actor's first, and the evaluator's too if the run has no other."""
        super().__init__()
        self._is_shared = config.env.instances == 1
        with ExitStack() as opened:
            if "OMP_NUM_THREADS" not in os.environ:  # or the sums would round by the core count
                opened.callback(torch.set_num_threads, torch.get_num_threads())
                torch.set_num_threads(1)
            self.run = run = opened.enter_context(closing(Run(config, spec, folder)))
            run_id = run.record.run_id
            self._replay = Replay(config, spec, folder.of("replay"), run_id, run.record.env_steps)
            opened.enter_context(closing(self._replay))
            self._learner = Learner(config, spec, folder.of("learner"), run_id)
            opened.enter_context(closing(self._learner))
            self._actor = opened.enter_context(
                Actor(config, spec, number := run.admit("actor"), instance)
            )
            self._reanalyzer = Reanalyzer(config, spec, run.admit("reanalyzer"))
            evaluator = Evaluator(config, spec, instance if self._is_shared else None)
            self._evaluator = opened.enter_context(closing(evaluator))
            self.push(opened.pop_all())
        self._backups = [each.backup for each in (run, self._replay, self._learner) if each.backup]
        for backup in self._backups:
            backup.closing_seconds = _LAST_UPLOAD_SECONDS
        self._spec, self._meter = spec, Meter("all")
        self._actor_id, self._sequence = f"in turn {number}", 0
        self._epoch = run.begin_epoch()
        self._replay.note_updates(self._epoch, self._learner.updates, None)
        self._judged = version_of(self._epoch, 0)

    def take_turn(self, interrupts: Interrupts) -> None:
        played, learned = self._play(), self._learn()
        self.run.observe(
            pb.Standing(env_steps=self._replay.env_steps, updates=self._learner.updates)
        )
        self._upload()
        # Evaluation waits for the end of the game in a shared instance, while that can come.
        plays_on = (played or learned) and self.run.phase < pb.PHASE_DRAINING
        must_wait = self._is_shared and plays_on and not self._actor.can_lend
        if self._has_news() and not must_wait:
            self._judge(self._weights(LATEST), interrupts)
        elif not (played or learned):
            raise MullZeroError("Neither side can go on, because replay cannot fill a batch.")

    def metrics(self) -> dict[str, float]:
        self._meter.record(self._replay.figures() | self._evaluator.figures())
        return self._meter.snapshot() | under("train_info", self._actor.info.means())

    def report(self) -> pb.WatchStatusResponse:
        self.run.log(metrics := self.metrics())
        return self.run.status(metrics.get("train_return"))

    def finish(self) -> None:
        self._learner.finish()
        self._publish(pb.SLOT_LATEST, self._weights(LATEST))
        self.report()

    def _upload(self) -> None:
        """In the background, if it is due. The metrics are the worst lag and all the bytes."""
        ticks = [backup.tick() for backup in self._backups]
        for figures in sorted(ticks, key=lambda figures: figures["store_lag_seconds"]):
            self._meter.record(figures)

    def _has_news(self) -> bool:
        return self._weights(LATEST).version != self._judged

    def _play(self) -> bool:
        lease = self._replay.lease(self._actor_id, self._actor.wanted, now=0)
        if lease.steps:
            self._actor.player.use(self._weights(SELF_PLAY))
            chunk, figures = self._actor.play(
                lease, is_awaited=lambda: self._is_shared and self._has_news()
            )
            self._sequence += 1
            self._replay.append(
                self._actor_id, lease.token, self._sequence, chunk, self._actor.abandoned
            )
            self._meter.record(figures)
        return bool(lease.steps)

    def _learn(self) -> bool:
        if (ticket := self._learner.updates) >= self._replay.updates_allowed:
            return False
        self._reanalyzer.player.use(self._weights(REANALYZE))
        result, observations = self._reanalyzer.draw(self._replay.assign, ticket)
        if result.refresh is not None:
            self._replay.refresh(result.refresh)
        priorities, figures = self._learner.update(result.batch, observations)
        self._replay.note_updates(self._epoch, self._learner.updates, priorities)
        self._meter.record(result.figures | figures)
        return True

    def _judge(self, weights: Published, interrupts: Interrupts) -> None:
        def must_stop() -> bool:
            self._upload()
            return interrupts.happened

        self._judged = weights.version
        self._publish(pb.SLOT_LATEST, weights)
        best = self.run.slots.get(pb.SLOT_BEST)
        champion = Champion(best, self.run.record.matches) if best else None
        judging = self._evaluator.judge(weights, champion)
        if not (judgement := advance(judging, must_stop)):
            return
        if judgement.beats(self.run.record.best_return):
            self._publish(pb.SLOT_BEST, judgement.weights, judgement.score.mean)
        fresh: Score | None = Score([])
        if judgement.ends_run:
            scoring = self._evaluator.score(self.run.slots[pb.SLOT_BEST])
            fresh = advance(scoring, must_stop)
        if fresh:
            self.run.report_evaluation(
                weights.version,
                judgement.score.returns,
                judgement.target_reached,
                fresh.returns,
                info=judgement.score.info,
                fresh_info=fresh.info,
                matches=judgement.matches,
                choice=judgement.choice,
                fresh_policy_alone=fresh.policy_alone,
            )

    def _publish(self, slot: int, weights: Published, score: float = 0.0) -> None:
        units: dict[str, Any] = self._replay.reward_units
        self.run.observe(pb.Standing(**units))
        self.run.store(slot, weights, score)
        self.run.publish(slot, weights, score)

    def _weights(self, slot: str) -> Published:
        return self._learner.slots[slot].published(self._epoch)
