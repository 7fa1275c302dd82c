"""Any environment with `get_state` and `set_state`: a spare instance is put back for each move."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mullzero.config.env import EnvConfig
from mullzero.data.records import Array
from mullzero.envs.environment import Transition
from mullzero.envs.instance import Instance
from mullzero.envs.simulators.simulator import Positions, Simulator, State
from mullzero.envs.states.snapshot import Snapshot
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

    def step(self, states: Sequence[State], actions: Array) -> Positions:
        spec, count = self._spec, len(states)
        steps = self._simulate(states, actions) if count else []
        stacks = np.empty((count, spec.frame_stack, *spec.frame_shape), spec.frame_dtype)
        legal, children = np.ones((count, spec.action_size), bool), []
        for row, (state, step) in enumerate(zip(states, steps, strict=True)):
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
        )

    def close(self) -> None:
        self._instance.close()

    def _simulate(
        self, states: Sequence[State], actions: Array, attempt: int = 1
    ) -> list[Transition]:
        instance = self._instance
        moves = [
            (state.snapshot, state.frames[-1], action)
            for state, action in zip(states, actions, strict=True)
        ]
        try:
            if instance.user is not self:
                instance.open(self._config, self, training=self._training)
                instance.begin("reset")()
            steps: list[Transition] = instance.begin("simulate", moves)()
        except CrashError:
            instance.discard()
            if attempt == _ATTEMPTS or not self._config.crash_rate:
                raise
            # One by one, since a flaky environment may never get through a whole batch.
            rows = (slice(row, row + 1) for row in range(len(states)))
            return [self._simulate(states[row], actions[row], attempt + 1)[0] for row in rows]
        return steps
