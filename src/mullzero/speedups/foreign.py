"""Finds state that a user's modules keep in Python, which a recording would freeze."""

import random
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import FunctionType, ModuleType

import numpy as np
import torch
from torch import Tensor, nn

_DEPTH = 4


def foreign_modules(network: nn.Module) -> list[nn.Module]:
    """Those whose class is the user's."""
    known = ("torch.nn.", "mullzero.")
    return [each for each in network.modules() if not type(each).__module__.startswith(known)]


def python_state(modules: list[nn.Module]) -> dict[str, list[object]]:
    """What their code can reach, by name: attributes, globals, and the host's random numbers."""
    state: dict[str, object] = {
        "the state of `random`": random.getstate(),
        "the state of `numpy.random`": np.random.get_state(),
        "the state of torch's generator on the CPU": torch.get_rng_state().numpy(),
    }
    for number, module in enumerate(modules):
        kind, own = type(module), vars(module)
        home = getattr(sys.modules.get(kind.__module__), "__dict__", {})
        state |= {f"{kind.__module__}.{name}": value for name, value in home.items()}
        state |= {f"{kind.__name__}.{name}": value for name, value in vars(kind).items()}
        # A recording follows writes into a buffer, but not its replacement.
        places = {name: x.data_ptr() for name, x in module.named_buffers(recurse=False)}
        attributes = {name: x for name, x in own.items() if name != "_buffers"} | places
        state |= {f"`{name}` of {kind.__name__} {number}": x for name, x in attributes.items()}
    return {name: list(_marks(x, _DEPTH)) for name, x in state.items() if ".__" not in name}


def _marks(x: object, depth: int) -> Iterator[object]:
    """Plain values that change when `x` does."""
    if isinstance(x, Tensor):
        yield id(x), x._version
    elif isinstance(x, np.ndarray):
        yield hash(x.tobytes())
    elif isinstance(x, str | bytes):
        yield x
    elif isinstance(x, np.random.Generator):
        yield repr(x.bit_generator.state)
    elif isinstance(x, random.Random):
        yield x.getstate()
    elif isinstance(x, nn.Module | ModuleType | type) or depth < 0:
        yield id(x)
    elif parts := _parts(x):
        for part in parts:
            yield from _marks(part, depth - 1)
    else:
        yield repr(x)


def _parts(x: object) -> list[object]:
    if isinstance(x, Mapping):
        return list(x.items())
    if isinstance(x, list | tuple | set | deque):
        return list(x)
    if isinstance(x, np.random.RandomState):
        return list(x.get_state())
    parts = list(getattr(x, "__dict__", {}).values())
    for cell in x.__closure__ or () if isinstance(x, FunctionType) else ():
        with suppress(ValueError):  # an empty one
            parts.append(cell.cell_contents)
    return parts
