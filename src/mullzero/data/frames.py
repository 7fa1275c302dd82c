"""Observations as bytes. The actor packs a frame once; it stays so until a network needs it."""

import math
from typing import Any

import lz4.block
import numpy as np

from mullzero.data.records import Array
from mullzero.errors import InvalidMessageError
from mullzero.spec import EnvSpec

_MOST_UNCACHED_BYTES = 1024


def pack_frame(frame: Array, spec: EnvSpec) -> bytes:
    raw = np.asarray(frame, spec.frame_dtype).tobytes()
    return bytes(lz4.block.compress(raw, store_size=False)) if spec.has_pictures else raw


def frame_bytes(spec: EnvSpec) -> int:
    """The size of a frame before compression."""
    return int(math.prod(spec.frame_shape) * np.dtype(spec.frame_dtype).itemsize)


def packed_dtype(spec: EnvSpec) -> np.dtype[Any]:
    """Pictures differ in size and are shared by reference. Vectors are quicker to copy in bulk."""
    return np.dtype(object if spec.has_pictures else f"V{frame_bytes(spec)}")


def is_cached(spec: EnvSpec) -> bool:
    """Whether workers keep its frames. Vectors and small grids cost less to send than to find."""
    return spec.has_pictures and frame_bytes(spec) > _MOST_UNCACHED_BYTES


def shown_dtype(spec: EnvSpec) -> np.dtype[Any]:
    """What stands for a frame in an assignment or a batch: its id if cached, or else itself."""
    return np.dtype([("id", "<i8")]) if is_cached(spec) else packed_dtype(spec)


def unpack_frames(frames: Array, spec: EnvSpec) -> Array:
    """Turn an array of packed frames [...] into observations [..., *frame_shape]."""
    joined = _joined(frames, spec) if frames.dtype.hasobject else bytearray(frames.tobytes())
    unpacked = np.frombuffer(joined, spec.frame_dtype)
    if not is_finite(unpacked):
        raise InvalidMessageError("A frame holds a number that is not finite.")
    return unpacked.reshape(*frames.shape, *spec.frame_shape)


def is_finite(frames: Array) -> bool:
    if frames.dtype.kind == "f":
        return bool(np.count_nonzero(np.isfinite(frames)) == frames.size)
    return all(is_finite(frames[name]) for name in frames.dtype.names or ())


def no_action(spec: EnvSpec) -> int:
    """What the first frame of an episode holds as its previous action."""
    return 0 if spec.continuous else -1


def split_frames(frames: Array, spec: EnvSpec) -> dict[str, Array]:
    """Views of each array in frames [..., *frame_shape], by name."""
    if spec.is_record:
        return {part.name: frames[part.name] for part in spec.arrays}
    ends = np.cumsum([part.size for part in spec.parts])[:-1]
    return dict(zip((part.name for part in spec.parts), np.split(frames, ends, -1), strict=True))


def _joined(frames: Array, spec: EnvSpec) -> bytearray:
    size = frame_bytes(spec)
    pieces = frames.ravel().tolist()
    if spec.has_pictures:
        try:
            # The block states no size of its own, so it can never inflate beyond a frame's.
            pieces = [lz4.block.decompress(block, size) for block in pieces]
        except lz4.block.LZ4BlockError as error:
            raise InvalidMessageError(f"A frame is no LZ4 block of {size} bytes.") from error
    if set(map(len, pieces)) - {size}:
        raise InvalidMessageError(f"A frame does not hold {size} bytes.")
    return bytearray().join(pieces)
