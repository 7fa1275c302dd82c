"""Finds the wrappers that normalise by running statistics, whoever wrote them.

Each instance would have statistics of its own, and evaluation would start with none.
"""

import copy
import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from types import CellType, FunctionType, MethodType
from typing import Any

import numpy as np

from mullzero.envs.states.layers import wrapped
from mullzero.errors import UsageError

_EARLIER_STEPS, _COMPARED_STEPS, _LAST_STEPS = 64, 32, 4
_ROUNDS = 8
"""A wrapper that only draws random numbers passes for one round at most one time in 8."""
_TRIAL_SECONDS = 1.0
_MOST_ATTRIBUTES = 256  # that are looked at in one object
_PLAIN = (int, float, str, np.generic, np.ndarray)
_MOMENTS = [
    re.compile(rf"(^|_)({names})(_|$)")
    for names in ("mean|avg|mu", "var|variance|std|m2|sigma", "count|n|num")
]


def refuse_running_statistics(name: str, env: Any, play: Callable[[], object]) -> None:
    """`play` gives what the real environment returns for one seed and a few fixed actions."""
    for layer in reversed([*_layers(env, set())]):
        if _keeps_statistics(layer, play):
            raise UsageError(
                f"Environment {name} cannot be used: {type(layer).__name__} keeps running "
                "statistics, so what it returns depends on earlier episodes. Each instance would "
                "have its own, and evaluation would start with none. Take it off, or freeze its "
                "statistics: MullZero normalises observations and rewards by itself."
            )


def _layers(env: Any, seen: set[int]) -> Iterator[Any]:
    """From the outside in, under whatever name each holds the next."""
    seen.add(id(env))
    yield env
    for inner in wrapped(env):
        if id(inner) not in seen:
            yield from _layers(inner, seen)


def _attributes(holder: Any) -> dict[Any, Any]:
    attributes = holder if isinstance(holder, dict) else getattr(holder, "__dict__", {})
    return dict(islice(attributes.items(), _MOST_ATTRIBUTES))


def _parts(holder: Any, depth: int = 3) -> Iterator[Any]:
    """It and what it holds, but for the environments."""
    yield holder
    inners = {id(inner) for inner in wrapped(holder)}
    for value in _attributes(holder).values() if depth > 1 else ():
        part = value.__self__ if isinstance(value, MethodType) else value
        if id(part) not in inners:
            yield from _parts(part, depth - 1)


def _keeps_statistics(layer: Any, play: Callable[[], object]) -> bool:
    kind = type(layer)
    # Of the rest of these libraries, none does, and some would record a trial.
    if kind.__module__.partition(".")[0] in ("gymnasium", "gym", "mullzero") and not (
        kind.__name__.startswith(("Normalize", "Transform"))
    ):
        return False
    # A copy with a finaliser could close what the original needs.
    inner = wrapped(layer)
    if len(inner) == 1 and not any(hasattr(type(part), "__del__") for part in _parts(layer)):
        for is_old_api in (False, True):
            with suppress(Exception):  # It cannot be copied, or needs the real environment.
                if _remembers(layer, inner[0], is_old_api):
                    return True
                break
    return _counts_on(layer, play)


def _remembers(wrapper: Any, inner: Any, is_old_api: bool) -> bool:
    """Whether copies of it return one episode differently after different earlier ones."""
    spaces = copy.deepcopy([inner.observation_space, wrapper.action_space])
    for space in spaces:
        space.seed(0)
    action = spaces[1].sample()
    usual = [(spaces[0].sample(), reward) for reward in (0.5, 1.0)]
    other = [(spaces[0].sample(), 10.0 * reward) for reward in range(-4, 12)]

    def trial(earlier: list[tuple[Any, float]]) -> list[Any]:
        stub = _Stub(inner, is_old_api)
        memo = {id(inner): stub}
        for function in _attributes(wrapper).values():
            if isinstance(function, FunctionType) and function.__closure__:
                memo[id(function)] = _with_own_closure(function, memo)
        twin = copy.deepcopy(wrapper, memo)
        for stub.script, steps in ((earlier, _EARLIER_STEPS), (usual, _COMPARED_STEPS)):
            twin.reset()
            results = [_numbers(twin.step(action)[:2]) for _ in range(steps)]
        return results[-_LAST_STEPS:]

    def is_alike(first: Any, second: Any) -> bool:
        return np.allclose(first, second, rtol=1e-3, atol=1e-9, equal_nan=True)

    expected = trial(usual)
    return all(
        not is_alike(trial(other), expected) and is_alike(trial(usual), expected)
        for _ in range(_ROUNDS)
    )


def _with_own_closure(function: FunctionType, memo: dict[int, Any]) -> Any:
    """`deepcopy` shares functions, and with them whatever they enclose."""
    cells = tuple(
        CellType(copy.deepcopy(cell.cell_contents, memo)) for cell in function.__closure__ or ()
    )
    return FunctionType(function.__code__, function.__globals__, None, function.__defaults__, cells)


def _numbers(nested: Any) -> Any:
    if isinstance(nested, dict | tuple):
        parts = nested.values() if isinstance(nested, dict) else nested
        return np.concatenate([_numbers(part) for part in parts])
    return np.zeros(0) if isinstance(nested, str) else np.array(nested, np.float32).ravel()


class _Stub:
    """Stands for what a wrapper holds, and returns the observations and rewards of a script."""

    def __init__(self, real: Any, is_old_api: bool) -> None:
        self.observation_space, self.action_space = real.observation_space, real.action_space
        self.script: list[tuple[Any, float]] = []
        self.unwrapped, self._real, self._is_old_api = self, real, is_old_api
        self._steps, self._deadline = 0, time.monotonic() + _TRIAL_SECONDS

    def __getattr__(self, name: str) -> Any:
        """Plain data only, so that nothing reaches the simulator."""
        value = getattr(getattr(self._real, "unwrapped", self._real), name)
        if not isinstance(value, _PLAIN):
            raise AttributeError(name)
        return copy.copy(value)

    def reset(self, *_: Any, **__: Any) -> Any:
        self._steps = 0
        observation = self.step()[0]
        return observation if self._is_old_api else (observation, {})

    def step(self, *_: Any) -> tuple[Any, ...]:
        if time.monotonic() > self._deadline:
            raise TimeoutError
        self._steps += 1
        flags = (False,) if self._is_old_api else (False, False)
        return *copy.deepcopy(self.script[self._steps % len(self.script)]), *flags, {}


def _counts_on(layer: Any, play: Callable[[], object]) -> bool:
    """Whether it holds a mean, a spread and a count that outlives a reset, while results drift."""
    if not _counts(layer):
        return False
    rounds = [(play(), _counts(layer)) for _ in range(3)]
    results, counts = zip(*rounds, strict=True)
    grows = any(first < second < third for first, second, third in zip(*counts, strict=False))
    return grows and len(set(results)) == len(results)


def _counts(layer: Any) -> list[float]:
    """Those that stand beside a mean and a spread."""
    found = []
    for attributes in map(_attributes, _parts(layer)):
        means, spreads, counts = (
            [value for name, value in attributes.items() if pattern.search(str(name))]
            for pattern in _MOMENTS
        )
        if means and spreads:
            found += [float(n) for n in counts if isinstance(n, int | float | np.number)]
    return found
