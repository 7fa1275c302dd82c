"""Plays several environments, searching all of them in one batch."""

import itertools
import math
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack

import numpy as np

from mullzero.base.seeds import draw_seed, generator
from mullzero.config import Config
from mullzero.data.actions import random_actions
from mullzero.data.frames import pack_frame
from mullzero.data.layout import Layout
from mullzero.data.records import Array, Chunk, Lease, Steps
from mullzero.data.versions import ABSENT
from mullzero.data.views import Views
from mullzero.envs import Observation, Transition
from mullzero.envs.environment import DEFAULT_EVAL_STEPS
from mullzero.envs.info import InfoMeans
from mullzero.envs.instance import Instance
from mullzero.envs.pool import EnvPool
from mullzero.errors import UsageError
from mullzero.planner.service_planner import ServicePlanner
from mullzero.spec import EnvSpec

from .exploration import Bursts, Openings
from .interference import disturb_each_other

_STEPS_PER_LEASE = 4
"""For each environment."""

_RETURNS_AVERAGED = 20


class Actor(ExitStack):
    """Holds nothing that matters: whatever it has sent is a set of valid truncated episodes."""

    def __init__(
        self, config: Config, spec: EnvSpec, number: int, first: Instance | None = None
    ) -> None:
        """`first` is an instance that the run has built already. Others may play it in between."""
        super().__init__()
        self._config, self._spec, self._layout = config, spec, Layout(config, spec)
        self._rng = generator(config.seed, "actor", number)
        self.planner = ServicePlanner(config, spec, config.actor)
        self.callback(self.planner.close)
        self._count = count = config.actor_instances
        self.wanted = _STEPS_PER_LEASE * config.actor.environments
        pool = EnvPool(config.env, training=True, first=first, states=config.search.uses_rules)
        self._pool = self.enter_context(pool)
        # The environments that wait for a reset, and the seed of each that needs one.
        self._unstarted: dict[int, int | None] = {i: draw_seed(self._rng) for i in range(count)}
        self._views, self._states = Views(count, spec), np.full(count, None)
        blank = self._layout.zeros(Steps, count).action
        self._explorer = Openings(count, self._rng) if spec.is_game else Bursts(blank, self._rng)
        self._turn = 0  # the environment that plays next, so that small leases go round
        self._token: int | None = None
        self._episodes: dict[int, int] = {}  # by environment, those that replay knows as open
        self._episode_numbers = itertools.count()
        self.abandoned: list[int] = []
        """The episodes that were cut off during the latest `play`, with no step to say so."""
        self._earned, self._lengths = [0.0] * count, [0] * count  # of each one's game
        self._returns: deque[float] = deque(maxlen=_RETURNS_AVERAGED)
        self.info = InfoMeans(_RETURNS_AVERAGED)
        self._games = 0
        try:
            if count > 1 and not number:
                self._look_for_shared_state()
            self._start_episodes()
        except BaseException:
            self.close()
            raise

    @property
    def can_lend(self) -> bool:
        """Whether its first environment is between games, or in one that may never end."""
        return not 0 < self._lengths[0] < DEFAULT_EVAL_STEPS

    def play(
        self, lease: Lease, seconds: float = math.inf, is_awaited: Callable[[], bool] = bool
    ) -> tuple[Chunk, dict[str, float]]:
        """Play the lease's steps, or as many as fit in `seconds`. Also returns metrics.

        While its first environment `is_awaited`, it stops as soon as it can lend that.
        """
        if lease.token != self._token:
            self._token, self._episodes = lease.token, {}
        self.abandoned = []
        self.planner.scale_rewards(lease.reward_scale)
        if not self._pool.holds(0):
            self._abandon(0)
        steps, openings = self._layout.zeros(Steps, lease.steps), dict[int, list[bytes]]()
        played, deadline, games = 0, time.monotonic() + seconds, self._games
        while played < lease.steps:
            count = min(self._count, lease.steps - played)
            played += self._play_round(steps[played : played + count], lease, openings)
            if played and (time.monotonic() >= deadline or (is_awaited() and self.can_lend)):
                break
        chunk = Chunk(
            steps=steps[:played],
            opened=np.fromiter(openings, np.int64),
            opening_frames=np.array([*openings.values()], object).reshape(
                -1, self._spec.frame_stack
            ),
        )
        return chunk, self._metrics(chunk, self._games - games)

    def _play_round(self, rows: Steps, lease: Lease, openings: dict[int, list[bytes]]) -> int:
        """One environment a row. Returns how many did not crash, whose rows then come first."""
        self._start_episodes()
        indices = (self._turn + np.arange(len(rows.episode))) % self._count
        self._turn += len(indices)
        self._decide(indices, rows, lease)
        order, kept = indices.tolist(), list[int]()
        for row, transition in enumerate(self._pool.step(order, rows.action)):
            if transition:
                self._record(order[row], transition, rows, row, openings)
                kept.append(row)
            else:
                self._abandon(order[row])
        if len(kept) < len(order):
            rows[: len(kept)] = rows[np.array(kept, int)]
        return len(kept)

    def _decide(self, indices: Array, rows: Steps, lease: Lease) -> None:
        """Fill in the action of each row, and what led to it."""
        legal = self._views.legal(indices)
        rows.legal[:] = True if legal is None else legal
        rows.version[:] = self.planner.version
        if rows.state is not None:
            rows.state[:] = self._states[indices]
        config = self._config.actor
        if is_random := lease.warmup and config.random_warmup:
            rows.action[:] = random_actions(self._spec, rows.legal, self._rng)
            rows.values.version[:] = rows.searches.version[:] = ABSENT
        else:
            schedule = sorted(config.temperatures)
            begun = [schedule[0][1], *(t for start, t in schedule if start <= lease.progress)]
            inputs = self._views.inputs(indices)
            states = self.planner.states(rows.state, inputs)
            plan = self.planner.plan(inputs, legal, self._rng, states=states, temperature=begun[-1])
            rows.action[:] = plan.action
            rows.searches[:], rows.values[:] = self.planner.records(plan)
        if config.exploration:
            share = (
                self._explorer.blind_shares(indices)
                if is_random
                else self._explorer.share(config.exploration, lease.progress)
            )
            fresh = random_actions(self._spec, rows.legal, self._rng)
            exploring, held = self._explorer.step(indices, share, fresh, legal)
            rows.action[exploring] = held[exploring]

    def _record(
        self,
        index: int,
        transition: Transition,
        rows: Steps,
        row: int,
        openings: dict[int, list[bytes]],
    ) -> None:
        if index not in self._episodes:
            self._episodes[index] = number = next(self._episode_numbers)
            openings[number] = [
                pack_frame(frame, self._spec) for frame in self._views.frames(index)
            ]
        observation = transition.observation
        rows.episode[row], rows.reward[row] = self._episodes[index], transition.reward
        rows.terminated[row], rows.truncated[row] = transition.terminated, transition.truncated
        rows.next_frame[row] = pack_frame(observation.frame, self._spec)
        if rows.turn is not None:
            rows.turn[row] = transition.turn
        self._views.push(index, observation.frame, observation.legal)
        self._states[index] = observation.state
        self._earned[index] += transition.raw_reward
        self._lengths[index] += 1
        if transition.game_over:
            self._returns.append(self._earned[index])
            self._earned[index], self._lengths[index] = 0.0, 0
            self.info.add(transition.info)
            self._games += 1
        if transition.terminated or transition.truncated:
            del self._episodes[index]
            self._unstarted[index] = None

    def _abandon(self, index: int) -> None:
        """Its game is lost, and its generator with it. What was played stands, as truncated."""
        if index in self._episodes:
            self.abandoned.append(self._episodes.pop(index))
        self._earned[index], self._lengths[index] = 0.0, 0
        self._unstarted[index] = draw_seed(self._rng)

    def _start_episodes(self) -> None:
        while self._unstarted:
            seeds, self._unstarted = self._unstarted, {}
            for index, observation in self._pool.reset(seeds).items():
                if observation:
                    self._explorer.end(index)
                    self._views.start(index, observation.frame, observation.legal)
                    self._states[index] = observation.state
                else:
                    self._abandon(index)

    def _look_for_shared_state(self) -> None:
        rows = self._layout.zeros(Steps, 1)

        def policy(observation: Observation, rng: np.random.Generator) -> object:
            rows.legal[:] = True if observation.legal is None else observation.legal
            rows.action[:] = random_actions(self._spec, rows.legal, rng)
            return rows.action.copy()[0]

        if disturb_each_other(self._pool, self._spec, policy):
            env = self._config.env
            raise UsageError(
                f"Instances of {env.id} disturb each other: the same seed and actions give another "
                "episode when a second one plays beside it. The agent would learn from false "
                "steps. Start a new run with env.instances=1"
                + ("." if env.subprocesses else ", or env.subprocesses=true if they share globals.")
            )

    def _metrics(self, chunk: Chunk, games: int) -> dict[str, float]:
        searched = int((chunk.steps.searches.version != ABSENT).sum())
        metrics = self.planner.metrics() | {
            "played_steps_total": len(chunk.steps.episode),
            "simulations_total": searched * self._config.search.simulations,
            "episodes_total": games,
            "env_crashes_total": self._pool.new_crashes(),
            "replaced_readings_total": self._pool.new_replacements(),
        }
        if self._returns and not self._spec.is_game:  # where it plays itself
            metrics["train_return"] = sum(self._returns) / len(self._returns)
        return metrics
