"""Plays several environments, searching all of them in one batch."""

import itertools
import math
import time
from collections import deque
from contextlib import ExitStack

import numpy as np

from mullzero.base.seeds import draw_seed, generator
from mullzero.config import Config
from mullzero.data.frames import pack_frame
from mullzero.data.layout import Layout
from mullzero.data.records import Array, Chunk, Lease, Steps
from mullzero.data.versions import ABSENT
from mullzero.data.views import Views
from mullzero.envs import Environment
from mullzero.envs.info import InfoMeans
from mullzero.planner.player import Player
from mullzero.spec import EnvSpec

from .exploration import Bursts, exploring_share

_STEPS_PER_LEASE = 4
"""For each environment."""

_RETURNS_AVERAGED = 20


class Actor(ExitStack):
    """Holds nothing that matters: whatever it has sent is a set of valid truncated episodes."""

    def __init__(self, config: Config, spec: EnvSpec, number: int) -> None:
        super().__init__()
        self._config, self._spec, self._layout = config, spec, Layout(config, spec)
        self._rng = generator(config.seed, "actor", number)
        self.player = Player(config, spec, config.actor)
        count = config.actor.environments
        self.wanted = _STEPS_PER_LEASE * count
        self._environments = [
            self.enter_context(Environment(config.env, seed=draw_seed(self._rng), training=True))
            for _ in range(count)
        ]
        self._views = Views(count, spec)
        self._bursts = Bursts(self._layout.zeros(Steps, count).action, self._rng)
        self._turn = 0  # the environment that plays next, so that small leases go round
        self._token: int | None = None
        self._episodes: dict[int, int] = {}  # by environment, those that replay knows as open
        self._episode_numbers = itertools.count()
        self._earned = [0.0] * count
        self._returns: deque[float] = deque(maxlen=_RETURNS_AVERAGED)
        self.info = InfoMeans(_RETURNS_AVERAGED)
        self._games = 0
        for index in range(count):
            self._reset(index)

    def play(self, lease: Lease, seconds: float = math.inf) -> tuple[Chunk, dict[str, float]]:
        """Play the lease's steps, or as many as fit in `seconds`. Also returns metrics."""
        if lease.token != self._token:
            self._token, self._episodes = lease.token, {}
        steps, openings = self._layout.zeros(Steps, lease.steps), dict[int, list[bytes]]()
        played, deadline, games = 0, time.monotonic() + seconds, self._games
        while played < lease.steps and (not played or time.monotonic() < deadline):
            count = min(len(self._environments), lease.steps - played)
            indices = (self._turn + np.arange(count)) % len(self._environments)
            self._turn += count
            rows = steps[played : played + count]
            self._decide(indices, rows, lease)
            for row, index in enumerate(indices.tolist()):
                self._step(index, rows, row, openings)
            played += count
        chunk = Chunk(
            steps=steps[:played],
            opened=np.fromiter(openings, np.int64),
            opening_frames=np.array([*openings.values()], object).reshape(
                -1, self._spec.frame_stack
            ),
        )
        return chunk, self._figures(chunk, self._games - games)

    def _decide(self, indices: Array, rows: Steps, lease: Lease) -> None:
        """Fill in the action of each row, and what led to it."""
        legal = self._views.legal(indices)
        rows.legal[:] = True if legal is None else legal
        rows.version[:] = self.player.version
        config = self._config.actor
        if is_random := lease.warmup and config.random_warmup:
            rows.action[:] = self._random_actions(rows)
            rows.values.version[:] = rows.searches.version[:] = ABSENT
        else:
            schedule = sorted(config.temperatures)
            begun = [schedule[0][1], *(t for start, t in schedule if start <= lease.progress)]
            inputs = self._views.inputs(indices)
            plan = self.player.plan(inputs, legal, self._rng, temperature=begun[-1])
            rows.action[:] = plan.action
            rows.searches[:], rows.values[:] = self.player.records(plan)
        if config.exploration:
            share = 1.0 if is_random else exploring_share(config.exploration, lease.progress)
            fresh = self._random_actions(rows)
            exploring, held = self._bursts.step(indices, share, fresh, rows.legal)
            rows.action[exploring] = held[exploring]

    def _random_actions(self, rows: Steps) -> Array:
        if self._spec.continuous:
            return self._rng.uniform(-1, 1, rows.action.shape)
        return np.asarray(
            np.where(rows.legal, self._rng.random(rows.legal.shape), -1).argmax(axis=1)
        )

    def _step(self, index: int, rows: Steps, row: int, openings: dict[int, list[bytes]]) -> None:
        if index not in self._episodes:
            self._episodes[index] = number = next(self._episode_numbers)
            openings[number] = [
                pack_frame(frame, self._spec) for frame in self._views.frames(index)
            ]
        transition = self._environments[index].step(rows.action[row])
        observation = transition.observation
        rows.episode[row], rows.reward[row] = self._episodes[index], transition.reward
        rows.terminated[row], rows.truncated[row] = transition.terminated, transition.truncated
        rows.next_frame[row] = pack_frame(observation.frame, self._spec)
        self._views.push(index, observation.frame, observation.legal)
        self._earned[index] += transition.raw_reward
        if transition.game_over:
            self._returns.append(self._earned[index])
            self._earned[index] = 0.0
            self.info.add(transition.info)
            self._games += 1
        if transition.terminated or transition.truncated:
            del self._episodes[index]
            self._reset(index)

    def _reset(self, index: int) -> None:
        self._bursts.end(index)
        observation = self._environments[index].reset()
        self._views.start(index, observation.frame, observation.legal)

    def _figures(self, chunk: Chunk, games: int) -> dict[str, float]:
        searched = int((chunk.steps.searches.version != ABSENT).sum())
        figures = self.player.figures() | {
            "played_steps_total": len(chunk.steps.episode),
            "simulations_total": searched * self._config.search.simulations,
            "episodes_total": games,
        }
        if self._returns:
            figures["train_return"] = sum(self._returns) / len(self._returns)
        return figures
