"""The decoders: what was encoded comes back, and all else is refused with the field's name."""

from functools import reduce

import lz4.block
import numpy as np
import pytest
from google.protobuf.message import DecodeError
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from rpc.rig import CARTPOLE, small_config, weights

from mullzero.data import records
from mullzero.data.frames import pack_frame, unpack_frames
from mullzero.data.layout import Layout, assemble
from mullzero.data.weights import unpack_weights
from mullzero.errors import InvalidMessageError
from mullzero.rpc.codec import decode, encode
from mullzero.spec import EnvSpec
from mullzero.v1 import records_pb2

IMAGES = EnvSpec(frame_shape=(3, 8, 8), frame_stack=2, action_size=3, continuous=True)
LAYOUTS = [Layout(small_config("learner.batch_size=2"), spec) for spec in (CARTPOLE, IMAGES)]
KINDS = [records.Chunk, records.Assignment]
KINDS += [records.Refresh, records.Batch, records.Priorities]

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)


class Case:
    """A valid record with random content, and its message."""

    def __init__(self, kind, layout, length, seed):
        self.kind, self.layout, self.columns = kind, layout, layout.columns(kind)
        rng = np.random.default_rng(seed)
        self.arrays = {column.path: self._random(column, length, rng) for column in self.columns}
        self.message = getattr(records_pb2, kind.__name__)()
        encode(assemble(kind, self.arrays.get), self.message)

    def tensor(self, column):
        return reduce(getattr, column.path, self.message)

    def decode(self):
        return decode(self.message, self.kind, self.layout)

    @staticmethod
    def _random(column, length, rng):
        shape = [length if isinstance(axis, str) else axis for axis in column.shape]
        if column.holds_frames:
            frames = [rng.bytes(column.dtype.itemsize) for _ in range(np.prod(shape))]
            if column.dtype.hasobject:
                return np.array(frames, object).reshape(shape)
            return np.frombuffer(b"".join(frames), column.dtype).reshape(shape)
        if column.dtype == bool:
            return rng.random(shape) < 0.5
        low, high = column.within or (-99, 99)
        return np.asarray(rng.uniform(low, min(high, 99), shape)).astype(column.dtype)


def cases(shortest=1):
    return st.builds(
        Case,
        st.sampled_from(KINDS),
        st.sampled_from(LAYOUTS),
        st.integers(shortest, 4),
        st.integers(0, 2**32),
    )


@seeded
@given(cases(shortest=0))
def test_a_record_survives_the_wire(case):
    case.message.ParseFromString(case.message.SerializeToString())
    arrays = case.decode().arrays()
    for column in case.columns:
        np.testing.assert_array_equal(arrays[column.name], case.arrays[column.path], strict=True)


def add_an_axis(tensor, column, array):
    tensor.shape.append(1)


def claim_a_huge_size(tensor, column, array):
    assume(array.size and array.ndim)
    tensor.shape[-1] = 2**32 - 1


def cut_short(tensor, column, array):
    assume(array.size)
    if column.holds_frames:
        del tensor.data[-1]
    else:
        tensor.data = tensor.data[:-1]


def change_the_type(tensor, column, array):
    assume(not column.holds_frames)
    tensor.dtype = "float64" if column.dtype == np.int64 else "uint32"


def leave_out(tensor, column, array):
    tensor.Clear()


def plant(value_for):
    def spoil(tensor, column, array):
        assume(array.size and (value := value_for(column)) is not None)
        spoilt = array.astype(np.uint8 if column.dtype == bool else column.dtype)
        spoilt.flat[-1] = value
        tensor.data = spoilt.tobytes()

    return spoil


FAULTS = {
    "axis": add_an_axis,
    "size": claim_a_huge_size,
    "short": cut_short,
    "type": change_the_type,
    "absent": leave_out,
    "nan": plant(lambda c: np.nan if c.dtype.kind == "f" else None),
    "infinity": plant(lambda c: np.inf if c.dtype.kind == "f" else None),
    "flag": plant(lambda c: 2 if c.dtype == bool else None),
    "low": plant(lambda c: c.within and c.within[0] - 1),
    "high": plant(lambda c: c.within[1] + 1 if c.within and c.within[1] < np.inf else None),
}


@pytest.mark.parametrize("fault", FAULTS)
@settings(seeded, max_examples=30, suppress_health_check=["filter_too_much"])
@given(cases(), st.data())
def test_a_fault_in_any_field_is_named(fault, case, data):
    column = data.draw(st.sampled_from(case.columns))
    FAULTS[fault](case.tensor(column), column, case.arrays[column.path])
    with pytest.raises(InvalidMessageError, match=rf"^{case.kind.__name__}\.{column.name}: "):
        case.decode()


def test_fields_must_agree_on_their_length():
    case = Case(records.Priorities, LAYOUTS[0], 3, seed=0)
    case.message.priority.CopyFrom(Case(records.Priorities, LAYOUTS[0], 2, seed=0).message.priority)
    with pytest.raises(InvalidMessageError, match=r"its shape is \(2,\), not \(3,\)"):
        case.decode()


def garble(data, changes):
    garbled = bytearray(data)
    for place, byte in changes:
        garbled[place % len(garbled)] = byte
    return bytes(garbled)


changes = st.lists(st.tuples(st.integers(0, 2**16), st.integers(0, 255)), min_size=1, max_size=4)


@seeded
@given(cases(), changes)
def test_garbled_bytes_give_a_refusal_or_a_valid_record(case, changes):
    try:
        case.message.ParseFromString(garble(case.message.SerializeToString(), changes))
        arrays = case.decode().arrays()
    except (DecodeError, InvalidMessageError):
        return
    for column in case.columns:
        array, (low, high) = arrays[column.name], column.within or (-np.inf, np.inf)
        assert (array.shape, array.dtype) == (case.arrays[column.path].shape, column.dtype)
        if not column.holds_frames:
            assert (np.isfinite(array) & (low <= array) & (array <= high)).all()


@seeded
@given(st.sampled_from([CARTPOLE, IMAGES]), changes)
def test_a_garbled_frame_is_refused_or_keeps_its_shape(spec, changes):
    frame = np.arange(np.prod(spec.frame_shape)).reshape(spec.frame_shape) // 8
    try:
        unpacked = unpack_frames(np.array([garble(pack_frame(frame, spec), changes)], object), spec)
    except InvalidMessageError:
        return
    assert unpacked.shape == (1, *spec.frame_shape)
    assert np.isfinite(unpacked).all()


@pytest.mark.parametrize("size", [0, 191, 193, 50_000_000])
def test_a_frame_that_inflates_to_another_size_is_refused(size):
    block = lz4.block.compress(bytes(size), store_size=False)
    with pytest.raises(InvalidMessageError, match="192 bytes"):
        unpack_frames(np.array([block], object), IMAGES)


@seeded
@given(changes)
def test_garbled_weights_are_refused_or_finite(changes):
    try:
        arrays = unpack_weights(garble(weights(1, 0, fill=3e38).data, changes))
    except InvalidMessageError:
        return
    assert all(np.isfinite(array).all() for array in arrays.values())
