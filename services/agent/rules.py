"""The true rules, for states that clients send and that may hold anything."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from threading import Timer
from typing import Any

import numpy as np

from mullzero.data.records import Array
from mullzero.envs import Environment
from mullzero.envs.games import openspiel
from mullzero.envs.simulators import Positions, Simulator, State, open_simulator
from mullzero.envs.simulators.simulator import Sampling
from mullzero.envs.spaces.masks import mask_rows
from mullzero.envs.states.layers import CORE
from mullzero.envs.states.snapshot import Snapshot
from mullzero.envs.trials import random_action
from mullzero.errors import EnvError
from mullzero.runs.stored_agent import StoredAgent
from mullzero.v1 import agent_pb2 as pb

_LEAST_STATE_LIMIT, _STATE_GROWTH = 1 << 16, 16
_LEAST_PATIENCE, _SLOWDOWN = 0.5, 20


class SpielStates:
    """OpenSpiel trusts its caller, so it sees only moves that it has called legal."""

    def __init__(self, stored: StoredAgent) -> None:
        self._game = openspiel.load_game(stored.config.env)
        self._colour_swap, self.name = (
            stored.config.env.colour_swap,
            openspiel.full_name(self._game),
        )

    def start(self) -> Any:
        """A position at which a player is first to move."""
        state = self._game.new_initial_state()
        while state.is_chance_node():
            state.apply_action(state.legal_actions()[0])
        return state

    def read(self, state: pb.State) -> Any:
        if state.snapshot:
            return openspiel.replayed(self._game, Snapshot.decode(state.snapshot).layers.get(CORE))
        return openspiel.replayed(self._game, np.array(state.moves, np.uint32))

    def sight(self, states: list[Any], given: Any, mask: Any, *, batched: bool) -> tuple[Any, Any]:
        """What they show, which must agree with what was `given`, and a mask within their own."""
        shown, legal = openspiel.unwrapped(
            states if batched else states[0], None, self._colour_swap
        )
        if np.shape(given) == shown.shape and not np.allclose(given, shown, atol=1e-6):
            raise ValueError(
                "The observation is not what the state's moves lead to. A served agent cannot "
                "search a position that was set up, as from a FEN."
            )
        if mask is not None:
            allowed = np.array(mask_rows(mask) if batched else mask)
            if allowed.shape != legal.shape or allowed[~legal].any():
                raise ValueError(f"The mask must be {legal.shape}, and allow only legal moves.")
        return shown if given is None else given, legal if mask is None else mask


class Snapshots:
    """Of an environment with `get_state` and `set_state`."""

    def __init__(self, stored: StoredAgent) -> None:
        with Environment(stored.config.env, seed=0, training=False) as env:
            stored.check_spec(env.spec)
            seen, first = env.reset(), env.state()
            actions = np.array([random_action(env.spec, seen, np.random.default_rng(0))])
            env.step(actions[0])
            samples = first, env.state()
        self.legal, self._attributes = seen.legal, dict[str, set[Any]]()
        self.example = seen.frame[None].repeat(env.spec.frame_stack, 0), first, actions
        """The frames and the state at a start, and a batch of one legal action there."""
        self._most_bytes = max(_LEAST_STATE_LIMIT, _STATE_GROWTH * stored.spec.state_bytes)
        for sample in samples:
            for name, saved in Snapshot.decode(sample).layers.items():
                if name != CORE and isinstance(saved, dict):
                    self._attributes.setdefault(name, set()).update(saved)

    def read(self, state: pb.State) -> bytes:
        """An attribute that a wrapper never saves would outlast this state, and alter others'."""
        if not 0 < len(state.snapshot) <= self._most_bytes:
            raise ValueError(f"A state needs a `snapshot` of up to {self._most_bytes:,} bytes.")
        for name, saved in Snapshot.decode(state.snapshot).layers.items():
            known = self._attributes.get(name)
            if known is not None and not (isinstance(saved, dict) and saved.keys() <= known):
                raise ValueError(f"The state of {name} may hold only {sorted(map(str, known))}.")
        return state.snapshot


class IsolatedSimulator(Simulator):
    """Steps in a process of its own, which is replaced after any error and killed if it hangs."""

    def __init__(
        self, stored: StoredAgent, snapshots: Snapshots, seconds: float, *, is_impatient: bool
    ) -> None:
        """One that `is_impatient` gives up before the `seconds`, on steps far slower than usual."""
        config = stored.config.env.model_copy(update={"subprocesses": True, "crash_rate": 0})
        self._example = snapshots.example
        self._inner = open_simulator(config, stored.spec, training=False)
        self._seconds, self._is_impatient, self._has_started = seconds, is_impatient, False
        self._usual_seconds = 0.0  # of one move

    def decode(self, states: Sequence[bytes], inputs: Array) -> list[State]:
        return self._inner.decode(states, inputs)

    def encode(self, state: State) -> bytes:
        """A client's environment comes without the counts of steps and lives."""
        return Snapshot.decode(self._inner.encode(state))._replace(steps=0, lives=0).encode()

    def take(self, envs: Sequence[Any]) -> Callable[[Array], list[State]]:
        return partial(self.decode, envs)

    def step(
        self, states: Sequence[State], actions: Array, sampling: Sequence[Sampling] = ()
    ) -> Positions:
        self.start()
        seconds = self._seconds
        if self._is_impatient:
            seconds = min(seconds, _LEAST_PATIENCE + _SLOWDOWN * self._usual_seconds * len(states))
        deadline = time.monotonic() + seconds
        (watchdog := Timer(seconds, self._inner.close)).start()
        try:
            return self._inner.step(states, actions, sampling)
        except Exception:
            is_late = time.monotonic() >= deadline
            watchdog.cancel()
            self.close()
            if is_late:
                raise EnvError(f"The environment hung for {seconds:g} s.") from None
            raise
        finally:
            watchdog.cancel()

    def start(self) -> None:
        """By a step that is known to work, since starting may take any time."""
        if not self._has_started:
            frames, snapshot, actions = self._example
            for _ in range(2):
                begun = time.monotonic()
                self._inner.step(self._inner.decode([snapshot], frames), actions)
                self._usual_seconds = time.monotonic() - begun
            self._has_started = True

    def close(self) -> None:
        self._has_started = False
        self._inner.close()
