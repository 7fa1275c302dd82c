"""The random generators from which an environment may draw, and seeds for them."""

import random
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from inspect import ismodule
from typing import Any

import numpy as np

Path = tuple[Any, ...]
"""A layer's number and then attributes, keys and indices, or the name of a global generator."""

_GLOBAL: dict[Path, Any] = {("numpy",): np.random, ("python",): random}
_DEPTH, _MOST_ITEMS = 4, 64
_KINDS = (np.random.Generator, np.random.RandomState, random.Random)
_PCG_INVERSE = pow(0x2360ED051FC65DA44385DF649FCCF645, -1, 2**128)  # of PCG64's multiplier


class Generators:
    """The global ones, and those that an environment's layers hold, or their engines.

    Each is known by where it is, since a reset or a `set_state` may put another in its place.
    """

    def __init__(self, layers: Sequence[Any]) -> None:
        self._layers = layers

    def positions(self, paths: Iterable[Path] | None = None) -> dict[Path, object]:
        """Of these, or of all. Each changes whenever its generator is used."""
        return {path: _position(each) for path, each in self._at(paths)}

    def reseed(
        self, seed: int, paths: Iterable[Path] | None = None, sample: int = 0, samples: int = 1
    ) -> None:
        """Each gets a stream of its own, for one of the `samples` that a seed gives."""
        for path, generator in self._at(paths):
            bits = generator.bit_generator if isinstance(generator, np.random.Generator) else None
            if type(bits) is np.random.PCG64:
                bits.state = _stratified(seed, path, samples)[sample]
            elif bits:
                bits.state = type(bits)((seed, _number(path), sample)).state
            else:
                generator.seed(hash((seed, _number(path), sample)) % 2**32)

    def _at(self, paths: Iterable[Path] | None) -> Iterator[tuple[Path, Any]]:
        if paths is None:
            yield from self._search()
            return
        for path in paths:
            found = _GLOBAL.get(path) or self._layers[path[0]]
            for name in path[1:]:
                found = _held(found).get(name)
            if path in _GLOBAL or isinstance(found, _KINDS):
                yield path, found

    def _search(self) -> Iterator[tuple[Path, Any]]:
        yield from _GLOBAL.items()
        level: list[tuple[Path, Any]] = [((i,), layer) for i, layer in enumerate(self._layers)]
        seen = set(map(id, self._layers))
        for _ in range(_DEPTH):
            holders, level = level, []
            for path, holder in holders:
                for name, value in _held(holder).items():
                    is_generator = isinstance(value, _KINDS)
                    if id(value) not in seen and (is_generator or _may_hold(value)):
                        seen.add(id(value))
                        if is_generator:
                            yield (*path, name), value
                        else:
                            level.append(((*path, name), value))


@contextmanager
def global_generators_kept() -> Iterator[None]:
    numpys, pythons = np.random.get_state(), random.getstate()
    try:
        yield
    finally:
        np.random.set_state(numpys)
        random.setstate(pythons)


def _held(holder: Any) -> dict[Any, Any]:
    if isinstance(holder, list | tuple):
        return dict(enumerate(holder))
    return holder if isinstance(holder, dict) else getattr(holder, "__dict__", {})


def _may_hold(value: Any, depth: int = _DEPTH) -> bool:
    """This is asked at each batch of moves, so a list or a table is judged by its first item."""
    if not isinstance(value, list | tuple | dict):
        return hasattr(value, "__dict__") and not (callable(value) or ismodule(value))
    if not (depth and 0 < len(value) <= _MOST_ITEMS):
        return False
    items = [*(held := _held(value)).values()]
    is_mixed = isinstance(value, tuple) or isinstance(next(iter(held)), str)
    return any(
        isinstance(item, _KINDS) or _may_hold(item, depth - 1)
        for item in (items if is_mixed else items[:1])
    )


def _position(generator: Any) -> object:
    if isinstance(generator, np.random.Generator):
        bits = generator.bit_generator
        return bits.state if type(bits) is np.random.PCG64 else repr(bits.state)
    if hasattr(generator, "get_state"):
        state = generator.get_state()
        return state[1].tobytes(), state[2:]
    return generator.getstate()


def _number(path: Path) -> int:
    return zlib.crc32(repr(path).encode())


@lru_cache(maxsize=1024)
def _stratified(seed: int, path: Path, samples: int) -> list[Any]:
    """States of Gymnasium's kind of generator, whose first draws spread evenly over their range.

    Each alone is as random as any, yet of 12 coins 6 fall heads. A float takes the high half of
    the first output, and small integers its low half and then its high one.
    """
    rng, states = np.random.default_rng((seed, _number(path))), []
    strata = np.argsort(rng.random((2, samples))) + rng.random((2, samples))
    halves = (strata * (2**32 / samples)).clip(max=2**32 - 1).astype(np.uint64).tolist()
    rest = rng.integers(2**64, size=(2, samples), dtype=np.uint64).tolist()
    for high, low, top, stream in zip(*halves, *rest, strict=True):
        # It steps, and then gives the xor of its state's halves, rotated by the top 6 bits.
        output, turns, increment = high << 32 | low, top >> 58, 2 * stream + 1
        unrotated = (output << turns | output >> 64 - turns) % 2**64
        before = ((top << 64 | top ^ unrotated) - increment) * _PCG_INVERSE % 2**128
        words = {"state": before, "inc": increment}
        states.append({"bit_generator": "PCG64", "state": words, "has_uint32": 0, "uinteger": 0})
    return states
