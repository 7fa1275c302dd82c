"""Plain data as bytes, which come back with their types. Reading them runs no code."""

import math
import struct
from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np

from mullzero.envs.contract import ContractError

_COUNT, _FLOAT = struct.Struct("<I"), struct.Struct("<d")
_LONG = 255
"""A count under this takes one byte."""
_CONSTANTS = {b"N": None, b"T": True, b"F": False}
_COLLECTIONS: dict[bytes, Any] = {b"t": tuple, b"l": list, b"e": set, b"z": frozenset}


def pack(value: Any) -> bytes:
    """A copy, so the value may be the environment's own memory."""
    if value is None or isinstance(value, bool):
        return b"N" if value is None else b"T" if value else b"F"
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufcSU":
        tag = b"a" if isinstance(value, np.ndarray) else b"g"
        head = _sized(tag, value.dtype.str.encode()) + _count(value.ndim)
        return b"".join([head, *map(_count, value.shape), value.tobytes()])
    if isinstance(value, int):
        return _sized(b"i", value.to_bytes(value.bit_length() // 8 + 1, "little", signed=True))
    if isinstance(value, float):
        return b"f" + _FLOAT.pack(value)
    if isinstance(value, str):
        return _sized(b"s", value.encode(errors="surrogatepass"))
    if isinstance(value, bytes | bytearray):
        return _sized(b"b" if isinstance(value, bytes) else b"y", bytes(value))
    if isinstance(value, Mapping):
        return b"".join([b"d", _count(len(value)), *(pack(k) + pack(v) for k, v in value.items())])
    if isinstance(value, deque):
        return b"q" + pack(list(value)) + pack(value.maxlen)
    for tag, kind in _COLLECTIONS.items():
        if isinstance(value, kind):
            return b"".join([tag, _count(len(value)), *map(pack, value)])
    raise ContractError(
        f"the state holds a {type(value).__name__}. get_state() must give an array of numbers, "
        "bytes, or a dict or tuple of those and of numbers"
    )


def unpack(data: bytes) -> Any:
    """Fresh objects, which may be kept and changed. Raises ValueError if the bytes are damaged."""
    reader = _Reader(data)
    try:
        value = reader.value()
    except (TypeError, IndexError, OverflowError, RecursionError, struct.error) as error:
        raise ValueError(error) from None
    if reader.at != len(data):
        raise ValueError("bytes are left over")
    return value


def _count(count: int) -> bytes:
    return count.to_bytes() if count < _LONG else _LONG.to_bytes() + _COUNT.pack(count)


def _sized(tag: bytes, data: bytes) -> bytes:
    return tag + _count(len(data)) + data


class _Reader:
    def __init__(self, data: bytes) -> None:
        self._data, self.at = data, 0

    def value(self) -> Any:
        match tag := self._take(1):
            case b"i":
                return int.from_bytes(self._take(self._count()), "little", signed=True)
            case b"a" | b"g":
                dtype = np.dtype(self._take(self._count()).decode())
                shape = [self._count() for _ in range(self._count())]
                data = self._take(math.prod(shape) * dtype.itemsize)
                array = np.frombuffer(data, dtype).reshape(shape).copy()
                return array if tag == b"a" else array[()]
            case b"s":
                return self._take(self._count()).decode(errors="surrogatepass")
            case b"d":
                return {self.value(): self.value() for _ in range(self._count())}
            case b"f":
                return _FLOAT.unpack(self._take(_FLOAT.size))[0]
            case b"b" | b"y":
                return (bytes if tag == b"b" else bytearray)(self._take(self._count()))
            case b"q":
                return deque(self.value(), self.value())
        if tag in _COLLECTIONS:
            return _COLLECTIONS[tag]([self.value() for _ in range(self._count())])
        if tag not in _CONSTANTS:
            raise ValueError(f"{tag!r} names no type")
        return _CONSTANTS[tag]

    def _count(self) -> int:
        count, self.at = self._data[self.at], self.at + 1
        return count if count < _LONG else int(_COUNT.unpack(self._take(_COUNT.size))[0])

    def _take(self, size: int) -> bytes:
        start, self.at = self.at, self.at + size
        if self.at > len(self._data):
            raise ValueError("it is cut short")
        return self._data[start : self.at]
