"""Any environment with `get_state` and `set_state`: a spare instance is put back for each move."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mullzero.config.env import EnvConfig
from mullzero.data.records import Array
from mullzero.envs.environment import Transition
from mullzero.envs.instance import Instance
from mullzero.envs.simulators.simulator import (
    Positions,
    Sampling,
    Simulator,
    State,
    next_seed,
    usual_sampling,
)
from mullzero.envs.states.generators import global_generators_kept
from mullzero.envs.states.sampling import Move
from mullzero.envs.states.snapshot import Snapshot
from mullzero.envs.trials import view_of
from mullzero.errors import CrashError
from mullzero.spec import EnvSpec

_ATTEMPTS = 4
"""At one move, with a new instance each time."""


class _State(NamedTuple):
    snapshot: bytes
    frames: Array  # [S, *frame_shape], oldest first


class RestoringSimulator(Simulator):
    """The instance is built at the first step, and again after a crash."""

    def __init__(self, config: EnvConfig, spec: EnvSpec, *, training: bool, like: Any) -> None:
        self._config, self._spec, self._training = config, spec, training
        self._instance, self._is_a_copy = Instance(like), like is not None
        self._has_chance = spec.has_chance

    def decode(self, states: Sequence[bytes], inputs: Array) -> list[State]:
        spec = self._spec
        stacks = np.array(inputs, spec.frame_dtype).reshape(-1, spec.frame_stack, *spec.frame_shape)
        return [_State(bytes(state), stack) for state, stack in zip(states, stacks, strict=True)]

    def encode(self, state: State) -> bytes:
        return bytes(state.snapshot)

    def are_same(self, first: State, second: State) -> bool:
        """A user's own environment comes without the counts of steps and lives."""
        if not self._is_a_copy:
            return super().are_same(first, second)
        snapshots = (Snapshot.decode(state.snapshot) for state in (first, second))
        return len({each._replace(steps=0, lives=0).encode() for each in snapshots}) == 1

    def step(
        self, states: Sequence[State], actions: Array, sampling: Sequence[Sampling] = ()
    ) -> Positions:
        spec, asked = (
            self._spec,
            zip(states, actions, sampling or usual_sampling(len(states)), strict=True),
        )
        moves = [
            Move(state.snapshot, state.frames[-1], action, *how) for state, action, how in asked
        ]
        steps, parents, chances = list[Transition](), list[_State](), dict[int, list[float]]()
        for number, samples in enumerate(self._sample(moves)):
            if len(samples) > 1:
                samples, chances[number] = _distinct(samples)
            steps += samples
            parents += [states[number]] * len(samples)
        count = len(steps)
        stacks = np.empty((count, spec.frame_stack, *spec.frame_shape), spec.frame_dtype)
        legal, children = np.ones((count, spec.action_size), bool), []
        for row, (state, step) in enumerate(zip(parents, steps, strict=True)):
            seen = step.observation
            assert seen.state is not None
            stacks[row, :-1], stacks[row, -1] = state.frames[1:], seen.frame
            if seen.legal is not None:
                legal[row] = seen.legal
            children.append(_State(seen.state, stacks[row].copy()))
        return Positions(
            states=children,
            inputs=stacks.reshape(count, *spec.input_shape),
            legal=legal,
            reward=np.array([step.reward for step in steps], np.float32),
            turn=np.array([step.turn for step in steps], np.int8),
            truncated=np.array([step.truncated for step in steps], bool),
            chances=chances,
        )

    def close(self) -> None:
        self._instance.close()

    def _sample(self, moves: list[Move]) -> list[list[Transition]]:
        """Many environments draw numbers that change nothing. Two samples keep watch on those."""
        if not self._has_chance:
            pairs = self._simulate([move._replace(samples=2) for move in moves])
            if all(len(pair) == 1 or _identity(pair[0]) == _identity(pair[1]) for pair in pairs):
                return [pair[:1] for pair in pairs]
            self._has_chance = True
        return self._simulate(moves)

    def _simulate(self, moves: list[Move], attempt: int = 1) -> list[list[Transition]]:
        if not moves:
            return []
        instance = self._instance
        try:
            if instance.user is not self:
                with global_generators_kept():
                    instance.open(self._config, self, training=self._training)
                    instance.begin("reset")()
            samples: list[list[Transition]] = instance.begin("simulate", moves)()
        except CrashError:
            instance.discard()
            if attempt == _ATTEMPTS or not self._config.crash_rate:
                raise
            return [self._one_by_one(move, attempt + 1) for move in moves]
        return samples

    def _one_by_one(self, move: Move, attempt: int) -> list[Transition]:
        """A flaky environment may never get through a whole batch, nor all samples of a move."""
        if not self._has_chance or move.samples == 1:
            return self._simulate([move], attempt)[0]
        seeds = (next_seed(move.seed, sample) for sample in range(move.samples))
        singles = (move._replace(seed=seed, samples=1) for seed in seeds)
        return [self._simulate([single], attempt)[0][0] for single in singles]


def _distinct(samples: list[Transition]) -> tuple[list[Transition], list[float]]:
    """And the share of each."""
    alike: dict[object, list[Transition]] = {}
    for sample in samples:
        alike.setdefault(_identity(sample), []).append(sample)
    groups = alike.values()
    return [group[0] for group in groups], [len(group) / len(samples) for group in groups]


def _identity(step: Transition) -> object:
    seen = step.observation
    return seen.state, view_of(seen), step.reward, step.turn, step.truncated
