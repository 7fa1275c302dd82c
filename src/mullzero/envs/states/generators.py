"""The random generators from which an environment may draw."""

import random
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from inspect import ismodule
from typing import Any

import numpy as np

from mullzero.envs.states.codec import pack

GLOBAL = (np.random, random)
_DEPTH = 3
_KINDS = (np.random.Generator, np.random.RandomState, random.Random)


def generators_in(holders: Iterable[Any]) -> list[Any]:
    """Among their attributes, and those of the objects that they hold, as of an engine."""
    found, level = dict[int, Any](), [*holders]
    for _ in range(_DEPTH):
        values = [value for each in level for value in getattr(each, "__dict__", {}).values()]
        found |= {id(value): value for value in values if isinstance(value, _KINDS)}
        level = [value for value in values if not (callable(value) or ismodule(value))]
    return [*found.values()]


def reseed(generators: Iterable[Any], seed: int) -> None:
    """Each gets a stream of its own."""
    for index, generator in enumerate(generators):
        if isinstance(generator, np.random.Generator):
            generator.bit_generator.state = type(generator.bit_generator)((seed, index)).state
        else:
            generator.seed(hash((seed, index)) % 2**32)


def position(generator: Any) -> object:
    """It changes whenever the generator is used."""
    if isinstance(generator, np.random.Generator):
        return repr(generator.bit_generator.state)
    if hasattr(generator, "get_state"):
        return pack(generator.get_state())
    return generator.getstate()


@contextmanager
def global_generators_kept() -> Iterator[None]:
    numpys, pythons = np.random.get_state(), random.getstate()
    try:
        yield
    finally:
        np.random.set_state(numpys)
        random.setstate(pythons)
