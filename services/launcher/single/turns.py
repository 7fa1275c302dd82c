"""The same classes that the services wrap, called in turn. One seed gives one result."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar, cast

from mullzero.data.versions import ABSENT
from mullzero.data.weights import Published
from mullzero.envs.instance import Instance
from mullzero.errors import FatalError, MullZeroError
from mullzero.runs.scalars import under
from mullzero.services.actor.actor import Actor
from mullzero.services.evaluator.evaluator import Champion, Evaluator, advance
from mullzero.services.evaluator.reports import is_news, report_of
from mullzero.services.learner.learner import Learner
from mullzero.services.learner.slots import LATEST, REANALYZE, SELF_PLAY
from mullzero.services.param_server.run import Run
from mullzero.services.reanalyzer.reanalyzer import Reanalyzer
from mullzero.services.replay.replay import Replay
from mullzero.telemetry import Meter
from mullzero.v1 import param_server_pb2 as pb

from ..interrupts import Interrupts
from ..watchdog import Watchdog

T = TypeVar("T")

_LAST_UPLOAD_SECONDS = 2.0  # for each of three in turn, so that a stop takes under 10 s


class Turns(ExitStack):
    """In each turn the actor plays what the pace allows, then the learner makes one update."""

    def __init__(self, run: Run, instance: Instance, watchdog: Watchdog) -> None:
        """`instance` is the actor's first, and the evaluator's too if the run has no other."""
        super().__init__()
        self.run, self._watchdog, record = run, watchdog, run.record
        config, spec, folder, run_id = record.config, record.spec, run.folder, record.run_id
        self._is_shared, number = config.env.instances == 1, run.admit("actor")
        with ExitStack() as opened:

            def start(role: str, kind: Callable[..., T], *arguments: object) -> T:
                worker: Any = self._as(role, partial(kind, config, spec, *arguments))
                opened.callback(self._as, role, worker.close)
                return cast(T, worker)

            self._replay = start("replay", Replay, folder.of("replay"), run_id, record.env_steps)
            self._learner = start("learner", Learner, folder.of("learner"), run_id)
            self._actor = start("actor", Actor, number, instance)
            self._reanalyzer = start("reanalyzer", Reanalyzer, run.admit("reanalyzer"))
            self._evaluator = start("evaluator", Evaluator, instance if self._is_shared else None)
            self.push(opened.pop_all())
        self._backups = [each.backup for each in (run, self._replay, self._learner) if each.backup]
        for backup in self._backups:
            backup.closing_seconds = _LAST_UPLOAD_SECONDS
        self._meter = Meter("all")
        self._actor_id, self._sequence = f"in turn {number}", 0
        self._epoch, self._judged = run.begin_epoch(), ABSENT
        self._replay.note_updates(self._epoch, self._learner.updates, None)

    def take_turn(self, interrupts: Interrupts) -> None:
        played, learned = self._playing("actor", self._play), self._as("learner", self._learn)
        self.run.observe(
            pb.WorkerState(env_steps=self._replay.env_steps, updates=self._learner.updates)
        )
        self._upload()
        # Evaluation waits for the end of the game in a shared instance, while that can come.
        plays_on = (played or learned) and self.run.phase < pb.PHASE_DRAINING
        must_wait = self._is_shared and plays_on and not self._actor.can_lend
        if self._has_news() and not must_wait:
            self._playing("evaluator", partial(self._judge, self._weights(LATEST), interrupts))
        elif not (played or learned):
            raise FatalError("Neither side can go on, because replay cannot fill a batch.")

    def metrics(self) -> dict[str, float]:
        self._meter.record(self._replay.metrics() | self._evaluator.metrics())
        return self._meter.snapshot() | under("train_info", self._actor.info.means())

    def finish(self) -> None:
        self._learner.finish()
        self._publish(pb.SLOT_LATEST, self._weights(LATEST))
        self.run.log(self.metrics())

    def _as(self, role: str, work: Callable[[], T]) -> T:
        return self._watchdog.watch(f"The {role} of {self.run.record.config.env.id}", work)

    def _playing(self, role: str, work: Callable[[], T]) -> T:
        """Its crash leaves the learner whole, and so need cost no update."""
        try:
            return self._as(role, work)
        except (Exception, SystemExit):
            with suppress(MullZeroError):
                self._learner.save()
            raise

    def _upload(self) -> None:
        """In the background, if it is due. The metrics are the worst lag and all the bytes."""
        ticks = [backup.tick() for backup in self._backups]
        for metrics in sorted(ticks, key=lambda metrics: metrics["store_lag_seconds"]):
            self._meter.record(metrics)

    def _has_news(self) -> bool:
        return is_news(self._weights(LATEST).version, self._judged)

    def _play(self) -> bool:
        def is_awaited() -> bool:
            self._watchdog.beat()
            return self._is_shared and self._has_news()

        lease = self._replay.lease(self._actor_id, self._actor.wanted, now=0)
        if lease.steps:
            self._actor.planner.use(self._weights(SELF_PLAY))
            chunk, metrics = self._actor.play(lease, is_awaited=is_awaited)
            self._sequence += 1
            self._replay.append(
                self._actor_id, lease.token, self._sequence, chunk, self._actor.abandoned
            )
            self._meter.record(metrics)
        return bool(lease.steps)

    def _learn(self) -> bool:
        if (ticket := self._learner.updates) >= self._replay.updates_allowed:
            return False
        self._reanalyzer.planner.use(self._weights(REANALYZE))
        result, observations = self._reanalyzer.draw(self._replay.assign, ticket)
        if result.refresh is not None:
            self._replay.refresh(result.refresh)
        priorities, metrics = self._learner.update(result.batch, observations)
        self._replay.note_updates(self._epoch, self._learner.updates, priorities)
        self._meter.record(result.metrics | metrics)
        return True

    def _judge(self, weights: Published, interrupts: Interrupts) -> None:
        def must_stop() -> bool:
            self._watchdog.beat()
            self._upload()
            return interrupts.happened

        self._judged = weights.version
        self._publish(pb.SLOT_LATEST, weights)
        best, record = self.run.slots.get(pb.SLOT_BEST), self.run.record
        weights = replace(weights, reward_scale=record.reward_scale)
        champion = Champion(best, record.matches, record.best_return) if best else None
        if not (evaluation := advance(self._evaluator.evaluate(weights, champion), must_stop)):
            return
        if winner := evaluation.best:
            self._publish(pb.SLOT_BEST, winner.weights, winner.score.mean)
        self.run.report_evaluation(report_of(evaluation))

    def _publish(self, slot: int, weights: Published, score: float = 0.0) -> None:
        units: dict[str, Any] = self._replay.reward_units
        self.run.observe(pb.WorkerState(**units))
        self.run.store(slot, weights, score)
        self.run.publish(slot, weights, score)

    def _weights(self, slot: str) -> Published:
        return self._learner.slots[slot].published(self._epoch)
