"""Records to protobuf messages and back. Decoding is where a message is checked."""

import math
from functools import reduce
from typing import Any

import numpy as np
from google.protobuf.message import Message

from mullzero.data.layout import Column, Layout, R, assemble
from mullzero.data.records import Array, Record
from mullzero.errors import InvalidMessageError

_DTYPE_NAMES = {np.dtype(name): name for name in ("bool", "int32", "int64", "float32")}


def encode(record: Record, message: Message) -> None:
    """Fill `message`, whose fields have the names of the record's."""
    for name, value in vars(record).items():
        target = getattr(message, name)
        if isinstance(value, Record):
            encode(value, target)
            continue
        target.shape.extend(value.shape)
        if value.dtype.hasobject:
            target.data.extend(value.ravel().tolist())
        elif value.dtype.kind == "V":
            target.data.append(value.tobytes())
        else:
            target.dtype = _DTYPE_NAMES[value.dtype]
            target.data = value.tobytes()


def decode(message: Message, record: type[R], layout: Layout) -> R:
    """Read a record of read-only arrays. What is inside a frame is checked when it is unpacked."""
    lengths: dict[str, int] = {}
    arrays = {}
    for column in layout.columns(record):
        try:
            arrays[column.path] = _read(reduce(getattr, column.path, message), column, lengths)
        except ValueError as error:
            raise InvalidMessageError(f"{record.__name__}.{column.name}: {error}.") from None
    return assemble(record, arrays.get)


def _read(tensor: Any, column: Column, lengths: dict[str, int]) -> Array:
    shape = tuple(tensor.shape[:])
    if shape != column.shape:
        if len(shape) != len(column.shape):
            raise ValueError(f"it has {len(shape)} axes, not {len(column.shape)}")
        expected = [
            lengths.setdefault(axis, size) if isinstance(axis, str) else axis
            for axis, size in zip(column.shape, shape, strict=True)
        ]
        if shape != tuple(expected):
            raise ValueError(f"its shape is {shape}, not {tuple(expected)}")
    data, count = tensor.data, math.prod(shape)
    kind = column.dtype.kind
    if kind == "O":
        if len(data) != count:
            raise ValueError(f"it holds {len(data)} frames, not {count}")
        return np.fromiter(data[:], object, count).reshape(shape)
    if kind == "V":
        data = b"".join(data[:])
    elif tensor.dtype != _DTYPE_NAMES[column.dtype]:
        raise ValueError(f"its type is {tensor.dtype[:20]!r}, not '{column.dtype}'")
    if len(data) != count * column.dtype.itemsize:
        raise ValueError(f"it holds {len(data)} bytes, not {count * column.dtype.itemsize}")
    if kind == "b" and data.translate(None, b"\0\1"):
        raise ValueError("it holds a flag that is neither 0 nor 1")
    array = np.ndarray(shape, column.dtype, data)
    if count and (kind == "f" or column.within):
        # Several times as fast as `min` and `max` on small arrays. Both stop at a NaN.
        low, high = array.item(array.argmin()), array.item(array.argmax())
        if not (math.isfinite(low) and math.isfinite(high)):
            raise ValueError("it holds a number that is not finite")
        if column.within and not (column.within[0] <= low and high <= column.within[1]):
            raise ValueError(f"its values span {low:g} to {high:g}, beyond {column.within}")
    return array
