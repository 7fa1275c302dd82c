"""Replay, with no sockets and no clock of its own."""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

import numpy as np

from mullzero.base.files import claim_folder
from mullzero.base.seeds import generator
from mullzero.config import Config
from mullzero.config.pacing import Progress, make_pace
from mullzero.data.actions import padding_actions
from mullzero.data.frame_ids import Select, select_all
from mullzero.data.frames import unpack_frames
from mullzero.data.layout import Layout
from mullzero.data.records import (
    Array,
    Assignment,
    Chunk,
    Lease,
    Priorities,
    Refresh,
    Searches,
    Values,
)
from mullzero.data.versions import version_of
from mullzero.errors import InvalidMessageError, StaleError
from mullzero.runs.starting import start_agent
from mullzero.spec import EnvSpec

from .contexts import Contexts, Draw
from .imported import imported_chunks
from .leases import Leases
from .rewards import Rewards
from .ring import Episode, Insertion, StepRing
from .sampler import Sampler
from .sizing import ring_capacity
from .storage.increments import replay_backup
from .storage.journal import JOURNAL_NAME, UNDERWAY, Journal
from .storage.recovery import recover
from .value_bias import ValueBias
from .variety import Variety


class Replay:
    """Steps are durable once appended; priorities and the learner's count once saved."""

    def __init__(
        self, config: Config, spec: EnvSpec, folder: Path, run_id: str, acknowledged: int = 0
    ) -> None:
        """`acknowledged` is the count of played steps that the run last recorded."""
        self._config, self._spec = config, spec
        layout, path = Layout(config, spec), folder / JOURNAL_NAME
        with ExitStack() as opened:
            opened.callback(claim_folder(folder, run_id).release)
            self.backup = replay_backup(config, spec, folder, run_id) if config.store.url else None
            recover(path, config, layout, acknowledged, self.backup)
            self._journal = Journal(path, layout)
            opened.callback(self._journal.close)
            self._load(layout)
            self._opened = opened.pop_all()

    def _load(self, layout: Layout) -> None:
        config, journal = self._config, self._journal
        self._pace = pace = make_pace(config.budget, config.pace)
        self._leases = Leases(config.replay.lease_seconds)
        self.env_steps: int = journal.fact("env_steps", 0)
        self._epoch, self._updates = journal.fact("learner", (0, 0))
        progress = Progress(**journal.fact("progress", {"total_updates": pace.total_updates}))
        self._progress = progress.extended(pace.total_updates, self._updates)
        # A budget that was lowered takes back neither updates nor steps.
        earlier = (journal.fact("most_updates", 0), progress.total_updates, self._updates)
        self._most_updates: int = max(pace.total_updates, *earlier)
        capacity = max(ring_capacity(config, layout), min(config.replay.capacity, self.env_steps))
        first_id = journal.fact("first_id", 0)
        self._ring = StepRing(capacity, layout.look_ahead.steps, layout, first_id)
        self._rewards = Rewards(config, pace, self._ring, journal)
        self._sampler = Sampler(config, self._ring, self._rewards.shaped)
        self._contexts = Contexts(config.reanalyzer, layout, self._ring, self._rewards.shaped)
        self._restore()
        if journal.fact("imported_steps") is None:
            self._start(layout)
        self._imported_steps: int = journal.fact("imported_steps")
        self._has_rewards = bool(self._ring.steps.reward.any())
        self._variety, self._value_bias = Variety(), ValueBias(config.targets.discount)
        self._variety.note(self._ring.steps[: min(self._ring.next_id, capacity)])
        with journal.transaction():
            journal.set_facts(most_updates=self._most_updates)
            if self._imported_steps or self.env_steps >= pace.warmup:
                # If damage took the fit, the first rewards give the same one again.
                self._rewards.settle(self._imported_steps or pace.warmup)
                self._rewards.settle()
        self._rng = generator(config.seed, "replay", self._ring.next_id + self._updates)
        self._latest_ids = np.zeros(0, np.int64)
        self._compile(layout)

    def _compile(self, layout: Layout) -> None:
        """Call each kernel on nothing, so that no request waits for the compiler."""
        none, searches, values = (
            self._latest_ids,
            layout.zeros(Searches, 0),
            layout.zeros(Values, 0),
        )
        self._sampler.tree.draw(0, self._rng)
        self._contexts.assign(Draw(ids=none, weight=none, padding=np.array(0), reward_scale=1.0), 0)
        self.refresh(Refresh(searched=none, searches=searches, valued=none, values=values))

    def lease(self, actor_id: str, wanted: int, now: float) -> Lease:
        """Renew an actor's lease, and add up to `wanted` steps to it if it has none."""
        holding = self._leases.renew(actor_id, now)
        if not holding.steps:
            holding.steps = self.leasable(wanted)
        return Lease(
            token=holding.token,
            steps=holding.steps,
            weights_update=self._pace.weights_update(self.env_steps),
            progress=self._progress.at(self._updates),
            warmup=self.env_steps + self._leases.outstanding <= self._pace.warmup
            or bool(self._config.actor.exploration and not self._variety.is_seen),
            reward_scale=self._rewards.search_scale,
        )

    def leasable(self, wanted: int) -> int:
        if self._pace.round_updates and not self._epoch:
            return 0  # Rounds begin when the learner speaks, which it does once all are ready.
        wanted = min(wanted, self._ring.capacity)
        leased = self.env_steps + self._leases.outstanding
        granted = self._pace.lease(self.env_steps, leased, self._updates, wanted)
        if granted or self._sampler.can_draw or leased > self.env_steps:
            return granted
        # The warm-up goes on until a batch can be drawn.
        return max(0, min(wanted, self._pace.total_steps - leased))

    def expire_leases(self, now: float) -> None:
        for holding in self._leases.expire(now):
            self._close(holding.episodes.values())

    def append(
        self, actor_id: str, token: int, sequence: int, chunk: Chunk, abandoned: Iterable[int] = ()
    ) -> None:
        """Store a chunk durably, unless it is stored already. Then close the `abandoned`."""
        if not 0 < sequence < 2**63:
            raise InvalidMessageError("A chunk's sequence number must be 1 to 2^63 - 1.")
        if sequence <= self._journal.fact(sender := f"sender {actor_id}", 0):
            return
        holding, count = self._leases.held(actor_id, token), len(chunk.steps.episode)
        if count > holding.steps:
            raise InvalidMessageError(f"The chunk has {count} steps and its lease {holding.steps}.")
        self._ring.check(chunk, holding.episodes)
        self._rewards.check(chunk.steps)
        for frames in (chunk.opening_frames, chunk.steps.next_frame):
            unpack_frames(frames, self._spec)
        holding.steps -= count
        self.env_steps += count
        self._has_rewards |= bool(chunk.steps.reward.any())
        self._variety.note(chunk.steps)
        # Under a new token, an actor's first step in each environment opens what was underway.
        holding.resumes |= sequence > 1 and not holding.stored
        underway = holding.resumes * max(0, self._config.actor_instances - holding.stored)
        holding.stored += count
        with self._journal.transaction():
            added = self._store(chunk, holding.episodes, underway)
            if self._has_rewards and self.env_steps >= self._pace.warmup:
                self._rewards.settle()
            self._rewards.follow(added.ids, chunk.steps)
            self._admit(added.ripe)
            self._journal.set_facts(env_steps=self.env_steps, **{sender: sequence})
        self._look_back(added, chunk)
        self._close(holding.episodes.pop(n) for n in holding.episodes.keys() & abandoned)
        if self.env_steps >= self._pace.total_steps:
            for each in self._leases.holdings.values():
                self._close(each.episodes.values())

    @property
    def can_sample(self) -> bool:
        return self._sampler.can_draw

    def awaits_steps(self, ticket: int) -> bool:
        """Whether the ticket's round must be played again, since a disk was lost."""
        sweep = self._pace.sweep(ticket)
        return bool(sweep and self.env_steps < sweep.steps.stop)

    def assign(self, ticket: int, version: int, select: Select = select_all) -> Assignment:
        """What the weights of `version` need to make the batch for update number `ticket`."""
        return self._contexts.assign(self._draw(ticket), version, select)

    def refresh(self, fresh: Refresh) -> None:
        self._ring.refresh(fresh, oldest_version=version_of(self._epoch, 0))

    def note_updates(self, epoch: int, updates: int, priorities: Priorities | None) -> None:
        """Hear from the learner. A new epoch may count fewer updates than the last."""
        if epoch < self._epoch:
            raise StaleError(f"A learner of epoch {self._epoch} has replaced that of {epoch}.")
        if updates > self._most_updates:
            raise InvalidMessageError(f"The run has only {self._most_updates} updates.")
        if epoch == self._epoch:  # a broken connection may deliver after its successor
            updates = max(updates, self._updates)
        self._epoch, self._updates = epoch, updates
        if priorities is not None:
            self._sampler.update(priorities.step_id, priorities.priority)

    @property
    def updates_allowed(self) -> int:
        return self._pace.updates_allowed(self.env_steps, self._updates) if self.can_sample else 0

    @property
    def reward_units(self) -> dict[str, float]:
        """Once there has been a reward to scale. A run is warned if there never is."""
        fit = self._has_rewards and self._rewards.fit
        return {"reward_scale": fit.scale, "reward_offset": fit.offset} if fit else {}

    def metrics(self) -> dict[str, float]:
        metrics = {
            "env_steps": self.env_steps,
            "replay_steps": len(self._ring),
            "replay_frame_bytes": self._ring.frame_bytes,
            "replay_max_priority": self._sampler.tree.largest,
        }
        if len(ids := self._latest_ids):
            metrics["sample_age_steps"] = self._ring.next_id - float(ids.mean())
            metrics["sample_priority"] = float(self._sampler.priorities(ids).mean())
        if (fit := self._rewards.fit) and fit.has_floor:
            metrics["reward_floor"] = fit.floor
        return metrics | self.reward_units | self._value_bias.metrics()

    def save(self) -> None:
        """Store what changes too often to be stored with each change."""
        ids = np.arange(self._ring.first_id, self._ring.next_id)
        with self._journal.transaction():
            self._journal.set_facts(
                learner=(self._epoch, self._updates),
                progress=asdict(self._progress),
                priorities=self._sampler.priorities(ids).astype("<f4").tobytes(),
                priorities_from=self._ring.first_id,
            )

    def close(self) -> None:
        with self._opened:
            self.save()
            if self.backup:
                self.backup.close()

    def _start(self, layout: Layout) -> None:
        """Take in what the run starts from. One transaction, so it is stored once and whole."""
        config, journal = self._config, self._journal
        with journal.transaction():
            agent = start_agent(config)
            if agent and agent.config.env.id == config.env.id:
                self._rewards.inherit(agent.reward_scale, agent.reward_offset)
            count = 0
            for chunk in imported_chunks(config, layout):
                self._admit(self._store(chunk, {}).ripe)
                count += len(chunk.steps.reward)
            journal.set_facts(imported_steps=count)

    def _store(self, chunk: Chunk, episodes: dict[int, Episode], underway: int = 0) -> Insertion:
        """The first `underway` steps are not the first of their episodes."""
        added = self._ring.add(chunk, episodes)
        first = added.previous[:underway]
        first[first < 0] = UNDERWAY
        self._journal.add(added.ids, added.previous, chunk.steps)
        if self._ring.first_id or len(added.heads):
            self._drop_evicted(added.heads)
        self._rewards.add(added.ids, added.previous)
        self._sampler.make_room(added.ids)
        return added

    def _look_back(self, added: Insertion, chunk: Chunk) -> None:
        reward = self._rewards.shaped[added.ids % self._ring.capacity] * (self._rewards.scale or 0)
        self._value_bias.note(added.ids, added.previous, chunk.steps, reward)
        self._value_bias.forget_before(self._ring.first_id)

    def _admit(self, ids: Array) -> None:
        self._sampler.admit(ids, self._rewards.scale or 0.0)

    def _close(self, episodes: Iterable[Episode]) -> None:
        """Treat open episodes as truncated where they stand."""
        for episode in episodes:
            self._admit(np.array(episode.unripe, np.int64))
            episode.unripe.clear()

    def _draw(self, ticket: int) -> Draw:
        if sweep := self._pace.sweep(ticket):
            if sweep.steps.stop > self.env_steps:
                raise InvalidMessageError(f"The round of ticket {ticket} has not been played.")
            first = self._imported_steps + sweep.steps.start  # imported steps have the first ids
            swept = range(first, first + len(sweep.steps))
            ids, weight = self._sampler.sweep(swept, sweep.batch, sweep.batches)
        else:
            ids, weight = self._sampler.draw(self._progress.at(ticket), self._rng)
        self._latest_ids = ids
        padding = padding_actions(
            self._spec, len(ids), self._config.targets.unroll_steps, self._rng
        )
        return Draw(
            ids=ids, weight=weight, padding=padding, reward_scale=self._rewards.search_scale
        )

    def _drop_evicted(self, heads: Array) -> None:
        ring = self._ring
        self._journal.keep_from(
            ring.first_id, heads, ring.frames[ring.stacks(heads % ring.capacity)]
        )

    def _restore(self) -> None:
        """Every episode is closed, since the leases have ended. Unsaved priorities are the top."""
        ring, episodes = self._ring, dict[int, Episode]()
        underway, oldest = self._journal.underway(), list[Array]()
        for chunk in self._journal.chunks(ring.capacity):
            added = ring.add(chunk, episodes)
            added.previous[np.isin(added.ids, underway)] = UNDERWAY
            self._rewards.add(added.ids, added.previous)
            oldest.append(added.heads)
        if ring.first_id > self._journal.fact("first_id", 0):  # the capacity has been lowered
            heads = np.concatenate(oldest)
            with self._journal.transaction():
                self._drop_evicted(heads[ring.holds(heads)])
        saved = np.frombuffer(self._journal.fact("priorities", b""), "<f4")
        ids = np.arange(ring.first_id, ring.next_id)
        self._admit(ids)
        self._sampler.update(ids, np.full(len(ids), saved.max(initial=0.0) or 1.0))
        (known,) = np.nonzero(saved)
        self._sampler.update(self._journal.fact("priorities_from", 0) + known, saved[known])
