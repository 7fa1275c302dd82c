"""Short trials of what no space declares, such as whether the same moves can end differently."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, islice, takewhile
from typing import TYPE_CHECKING

import numpy as np

from mullzero.config.env import EnvConfig, atari_game
from mullzero.data.actions import random_actions
from mullzero.data.records import Array
from mullzero.envs.games import openspiel
from mullzero.envs.states.generators import global_generators_kept
from mullzero.errors import EnvError
from mullzero.spec import EnvSpec

if TYPE_CHECKING:
    from mullzero.envs.environment import Environment, Observation, Transition

_STEPS, _LONGEST_EPISODE, _MOST_SEEDS = 400, 50, 24
_EARLY_STEPS = 100
_SLOW_STEP, _SLOW_RESET = 0.003, 0.03
"""Seconds, at which the trial is given up."""
_FEWEST_TIMED, _LATEST_TIMED = 2, 8
_DWARFING, _SHORT_EPISODE = 8, 8
_OTHER_SEED = 1 << 20


def find_traits(env: "Environment", config: EnvConfig) -> dict[str, bool]:
    """Fields of its spec. An instance that is counted may be a real machine, and is not played."""

    def shows(trait: Callable[[_Trial], bool]) -> bool:
        """False also if it is too slow to tell, or fails, which the run will then report."""
        with global_generators_kept(), suppress(EnvError, TimeoutError):
            return not config.instances and trait(_Trial(env))
        return False

    spec = env.spec
    if config.id.startswith(openspiel.PREFIX):
        has_chance = spec.has_chance
    elif atari_game(config.id):
        has_chance = bool(config.kwargs.get("repeat_action_probability"))
    else:
        has_chance = shows(_chance)
    asks_for_ends = spec.has_several_continuous_actions and not has_chance
    return {
        "has_chance": has_chance,
        "has_flags": spec.is_game and not spec.is_record and shows(_flags),
        "has_wide_counts": len(spec.frame_shape) == 1 and shows(_wide_counts),
        "has_early_ends": asks_for_ends and shows(_early_ends),
    }


def _chance(trial: "_Trial") -> bool:
    return any(trial.differences())


def _flags(trial: "_Trial") -> bool:
    """Whether each number of the first frames is 0 or 1; in a picture of bytes, 255."""
    frames = np.array([*trial.frames(_STEPS)])
    return bool(np.isin(frames, (0, 255 if frames.dtype == np.uint8 else 1)).all())


def _wide_counts(trial: "_Trial") -> bool:
    """Whether a vector holds whole numbers, of which the largest dwarf the usual ones."""
    sizes = np.abs([*takewhile(lambda frame: not (frame % 1).any(), trial.frames(_STEPS))])
    if len(sizes) < _STEPS or sizes.max() <= 1:
        return False
    return bool(sizes.max() > _DWARFING * np.median(sizes[sizes > 1]))


def _early_ends(trial: "_Trial") -> bool:
    """Several starts are tried, since a body that has rolled over may lie there for good."""
    return any(step.terminated for step in trial.steps(_STEPS, _EARLY_STEPS))


def difference(found: "Transition", wanted: "Transition") -> str | None:
    seen, real = found.observation, wanted.observation
    differences = {
        "observation": not _is_close(seen.frame, real.frame),
        "reward": not np.isclose(found.reward, wanted.reward),
        "ending": (found.terminated, found.truncated) != (wanted.terminated, wanted.truncated),
        "player to move": found.turn != wanted.turn,
        "action mask": not np.array_equal(np.asarray(seen.legal), np.asarray(real.legal)),
    }
    return next((name for name, differs in differences.items() if differs), None)


def short_episode(env: "Environment") -> object:
    """What the same seed and the same few actions give."""
    seen, rng = env.reset(seed=0), np.random.default_rng(0)
    results: list[object] = [seen.frame.tobytes()]
    for _ in range(_SHORT_EPISODE):
        step = env.step(random_action(env.spec, seen, rng))
        results += [(seen := step.observation).frame.tobytes(), step.raw_reward]
        if step.game_over:
            break
    return tuple(results)


def random_action(spec: EnvSpec, seen: "Observation", rng: np.random.Generator) -> Array:
    legal = np.ones(spec.action_size, bool) if seen.legal is None else seen.legal
    action: Array = random_actions(spec, legal[None], rng)[0]
    return action


def view_of(seen: "Observation") -> bytes:
    return seen.frame.tobytes() + np.asarray(seen.legal, bool).tobytes()


class _Pace:
    """Judges by the fastest of the latest calls, which a busy machine leaves as it is."""

    def __init__(self, slow: float) -> None:
        self._slow, self._times = slow, deque[float](maxlen=_LATEST_TIMED)

    @contextmanager
    def kept(self) -> Iterator[None]:
        # The fewer the calls, the slower they must be, since each may have waited for a core.
        count = len(self._times)
        if count >= _FEWEST_TIMED and count * min(self._times) > _LATEST_TIMED * self._slow:
            raise TimeoutError
        start = time.perf_counter()
        yield
        self._times.append(time.perf_counter() - start)


class _Trial:
    def __init__(self, env: "Environment") -> None:
        self._env, self._steps = env, 0
        self._stepping, self._resetting = _Pace(_SLOW_STEP), _Pace(_SLOW_RESET)

    def differences(self) -> Iterator[str | None]:
        """Each episode is played again with other draws after its start.

        A seed whose start was seen before gets that episode's moves, which shows up a generator
        that cannot be reached, and what the start hides.
        """
        episodes: dict[bytes, list[tuple[Array, Transition]]] = {}
        for seed in range(_MOST_SEEDS):
            if self._steps >= _STEPS:
                return
            start = view_of(seen := self._reset(seed))
            if start not in episodes:
                episodes[start] = [*self._play(seen, np.random.default_rng(seed))]
                if view_of(self._reset(seed)) != start:
                    continue
            self._env.reseed(_OTHER_SEED + seed)
            for action, first in episodes[start]:
                yield difference(self._step(action), first)

    def frames(self, count: int) -> Iterator[Array]:
        """Of whole episodes."""
        return (step.observation.frame for step in self.steps(count, count))

    def steps(self, count: int, longest: int) -> Iterator["Transition"]:
        """Of episodes that are left after `longest` steps."""
        episodes = (
            self._play(self._reset(i), np.random.default_rng(i), longest) for i in range(count)
        )
        return islice((step for _, step in chain.from_iterable(episodes)), count)

    def _play(
        self, seen: "Observation", rng: np.random.Generator, most: int = _LONGEST_EPISODE
    ) -> Iterator[tuple[Array, "Transition"]]:
        for _ in range(most):
            action = random_action(self._env.spec, seen, rng)
            yield action, (step := self._step(action))
            if step.game_over:
                return
            seen = step.observation

    def _reset(self, seed: int) -> "Observation":
        self._env.reseed(seed)  # for one that ignores the seed of its reset
        with self._resetting.kept():
            return self._env.reset(seed=seed)

    def _step(self, action: Array) -> "Transition":
        self._steps += 1
        with self._stepping.kept():
            return self._env.step(action)


def _is_close(first: Array, second: Array) -> bool:
    """A physics engine's solver may round otherwise after it was restored."""
    if names := first.dtype.names:
        return all(_is_close(first[name], second[name]) for name in names)
    return first.tobytes() == second.tobytes() or (
        first.dtype.kind == "f" and np.allclose(first, second, atol=1e-6)
    )
