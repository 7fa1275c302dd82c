"""Runs a small network as a list of instructions, in one compiled call.

A register holds one number for each of 16 rows, so every instruction is plain vector arithmetic
at any width of layer, and no row's result depends on another. The vectors are spelled out for
LLVM, which fits them to the processor: Numba's own products need SciPy, and its loops compile
slowly and keep no sums in registers.
"""
# mypy: disable-error-code="import-untyped, no-untyped-call"

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core.cgutils import gep, get_or_insert_function, pack_array, unpack_tuple
from numba.extending import intrinsic, models, register_model

from mullzero.base.compiled import helper, lean_kernel
from mullzero.data.records import Array

Arrays = tuple[Array, ...]

LANES = 16
BLOCK = 6  # outputs of a linear layer that are summed at once: 12 of AVX2's 16 registers

LINEAR, NORM, LOOKUP, RELU, ADD, SUB, MUL, DIV, MAX, MIN, COPYSIGN, SQRT, EXP, LOG = range(14)
SELECT = 14


class Program(NamedTuple):
    """An instruction is (operation, first output, outputs, first operand, operands, first weight).

    It fills consecutive registers from those that `operands` lists:
    - LINEAR: weights are [outputs / BLOCK, 1 + operands, BLOCK], the biases first;
    - NORM: weights are gains, biases and ε;
    - LOOKUP: weights are a table, with a row for each choice;
    - SELECT: of each three operands, the second if the first is at least 0, or else the third;
    - any other folds its function over that many operands, for each output in turn.
    """

    instructions: Array  # int64 [I, 6]
    operands: Array  # uint32
    weights: Array  # float32
    registers: Array  # float32 [R, LANES]; the inputs come first
    results: Array  # uint32: registers of the state, policy, outcomes, reward, value and discount
    taken: Array  # int64 [LANES]: room for the row that each lane holds


@lean_kernel
def run(
    programs: tuple[Arrays, Arrays], states: Array, ask: Arrays, new: Array, answer: Arrays
) -> None:
    """Step from some of `states`, and fill in `new` states and the `answer`.

    programs: for the rows that act, and for those in which chance moves.
    ask, answer: the search's `Question` and `Answer`.
    """
    for by_chance in range(2):
        _run(programs[by_chance], by_chance, states, ask, new, answer)


@helper
def _run(
    program: Arrays, kind: int, states: Array, ask: Arrays, new: Array, answer: Arrays
) -> None:
    instructions, operands, weights, registers, results, taken = program
    (rows, choices, actions, kinds), (rewards, values, policies, discounts, outcomes) = ask, answer
    width, new_width, stop = states.shape[1], new.shape[1], 0
    while True:
        lanes = 0
        while lanes < LANES and stop < len(rows):
            taken[lanes] = stop
            lanes, stop = lanes + (kinds[stop] == kind), stop + 1
        if not lanes:
            return
        for lane in range(lanes):
            _put(registers, 0, lane, states, rows[taken[lane]])
            if not kind:
                _put(registers, width, lane, actions, taken[lane])
        for i in range(len(instructions)):
            operation, out, count = instructions[i, 0], instructions[i, 1], instructions[i, 2]
            first, arity, at = instructions[i, 3], instructions[i, 4], instructions[i, 5]
            if operation == LINEAR:
                _linear(registers, out, count, operands, first, arity, weights, at)
            elif operation == NORM:
                _norm(registers, out, count, operands, first, weights, at)
            elif operation == LOOKUP:
                for lane in range(lanes):
                    row = at + choices[taken[lane]] * count
                    for j in range(count):
                        registers[out + j, lane] = _item(weights, row + j)
            elif operation == RELU:
                for j in range(count):
                    x = _load(registers, _item(operands, first + j))
                    _store(registers, out + j, (_max(x, _splat(0.0)),))
            elif operation == SELECT:
                _choose(registers, out, count, operands, first)
            elif arity == 2:  # LLVM makes a copy with no inner loop
                _fold(operation, registers, out, count, operands, first, 2)
            else:
                _fold(operation, registers, out, count, operands, first, arity)
        for lane in range(lanes):
            row = taken[lane]
            _get(registers, results, 0, lane, new, row)
            _get(registers, results, new_width, lane, policies, row)
            _get(registers, results, new_width + policies.shape[1], lane, outcomes, row)
            rewards[row] = registers[results[-3], lane]
            values[row] = registers[results[-2], lane]
            discounts[row] = registers[results[-1], lane]


@helper
def _put(registers: Array, first: int, lane: int, source: Array, row: int) -> None:
    for j in range(source.shape[1]):
        registers[first + j, lane] = source[row, j]


@helper
def _get(registers: Array, results: Array, first: int, lane: int, target: Array, row: int) -> None:
    for j in range(target.shape[1]):
        target[row, j] = registers[_item(results, first + j), lane]


@helper
def _linear(
    registers: Array,
    out: int,
    count: int,
    operands: Array,
    first: int,
    arity: int,
    weights: Array,
    at: int,
) -> None:
    for j in range(0, count, BLOCK):
        sums = _block(weights, at)
        for k in range(arity):
            at += BLOCK
            sums = _add_products(
                sums, _load(registers, _item(operands, first + k)), _block(weights, at)
            )
        at += BLOCK
        _store(registers, out + j, sums)


@helper
def _norm(
    registers: Array, out: int, count: int, operands: Array, first: int, weights: Array, at: int
) -> None:
    total = squares = _splat(0.0)
    for j in range(count):
        total = _add(total, _load(registers, _item(operands, first + j)))
    mean = _div(total, _splat(count))
    for j in range(count):
        x = _sub(_load(registers, _item(operands, first + j)), mean)
        squares = _fma(x, x, squares)
    variance = _add(_div(squares, _splat(count)), _splat(_item(weights, at + 2 * count)))
    scale = _div(_splat(1.0), _sqrt(variance))
    for j in range(count):
        x = _mul(_sub(_load(registers, _item(operands, first + j)), mean), scale)
        gain, bias = _splat(_item(weights, at + j)), _splat(_item(weights, at + count + j))
        _store(registers, out + j, (_fma(x, gain, bias),))


@helper
def _choose(registers: Array, out: int, count: int, operands: Array, first: int) -> None:
    for j in range(count):
        test = _load(registers, _item(operands, first + 3 * j))
        x = _load(registers, _item(operands, first + 3 * j + 1))
        y = _load(registers, _item(operands, first + 3 * j + 2))
        _store(registers, out + j, (_select(test, x, y),))


@helper
def _fold(
    operation: int, registers: Array, out: int, count: int, operands: Array, first: int, arity: int
) -> None:
    for j in range(count):
        x = _load(registers, _item(operands, first + j * arity))
        for k in range(1, arity):
            y = _load(registers, _item(operands, first + j * arity + k))
            if operation == MAX:
                x = _max(x, y)
            elif operation == ADD:
                x = _add(x, y)
            elif operation == SUB:
                x = _sub(x, y)
            elif operation == MUL:
                x = _mul(x, y)
            elif operation == DIV:
                x = _div(x, y)
            elif operation == MIN:
                x = _min(x, y)
            else:
                x = _copysign(x, y)
        if operation == EXP:
            x = _exp(x)
        elif operation == SQRT:
            x = _sqrt(x)
        elif operation == LOG:
            x = _log(x)
        _store(registers, out + j, (x,))


# What follows teaches Numba the vectors. Indices are neither checked nor counted from the end.

_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)
_intrinsic: Callable[[Callable[..., Any]], Any] = intrinsic


class _Lanes(types.Type):
    pass


_lanes = _Lanes("lanes")
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _address(context: Any, builder: Any, kind: Any, values: Any, unit: Any) -> Any:
    array, index, *_ = values
    data = context.make_array(kind)(context, builder, array).data
    return builder.gep(builder.bitcast(data, unit.as_pointer()), [index], source_etype=unit)


@_intrinsic
def _item(_typing: Any, array: Any, _index: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        unit = context.get_data_type(array.dtype)
        return builder.load(_address(context, builder, array, values, unit), typ=unit)

    return array.dtype(array, types.intp), emit


@_intrinsic
def _load(_typing: Any, array: Any, _register: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        address = _address(context, builder, array, values, _VECTOR)
        return builder.load(address, align=4, typ=_VECTOR)

    return _lanes(array, types.intp), emit


@_intrinsic
def _store(_typing: Any, array: Any, _first: Any, vectors: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, values: Any) -> None:
        first = _address(context, builder, array, values, _VECTOR)
        for i, vector in enumerate(unpack_tuple(builder, values[2])):
            builder.store(vector, gep(builder, first, i), align=4)

    return types.none(array, types.intp, vectors), emit


def _emit_splat(builder: Any, number: Any) -> Any:
    one = builder.insert_element(_VECTOR(None), number, ir.IntType(32)(0))
    return builder.shuffle_vector(one, one, _INTEGERS(None))


@_intrinsic
def _splat(_typing: Any, _number: Any) -> Any:
    return _lanes(types.float32), lambda _context, builder, _, values: _emit_splat(builder, *values)


@_intrinsic
def _block(_typing: Any, array: Any, _first: Any) -> Any:
    """BLOCK weights, each in all lanes of a vector."""

    def emit(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        first = _address(context, builder, array, values, ir.FloatType())
        numbers = [builder.load(gep(builder, first, i)) for i in range(BLOCK)]
        return pack_array(builder, [_emit_splat(builder, number) for number in numbers])

    return types.UniTuple(_lanes, BLOCK)(array, types.intp), emit


@_intrinsic
def _add_products(_typing: Any, sums: Any, _x: Any, _factors: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        pairs = zip(unpack_tuple(builder, values[2]), unpack_tuple(builder, values[0]), strict=True)
        return pack_array(builder, [_llvm("fmuladd")(builder, values[1], *pair) for pair in pairs])

    return sums(sums, _lanes, sums), emit


def _lanewise(emit: Callable[..., Any]) -> Any:
    """A function of vectors, from one that emits its code: (builder, *vectors)."""

    def function(_typing: Any, *vectors: Any) -> Any:
        def unpack(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
            return emit(builder, *unpack_tuple(builder, *values))

        return _lanes(types.StarArgTuple.from_types(vectors)), unpack

    return _intrinsic(function)


def _llvm(name: str) -> Callable[..., Any]:
    def emit(builder: Any, *vectors: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR] * len(vectors))
        function = get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f32")
        return builder.call(function, vectors)

    return emit


def _emit_exp(builder: Any, x: Any) -> Any:
    """2ⁿ·exp(r) with a small r, by Taylor's series. LLVM's own calls libm for each lane."""

    def fma(*terms: Any) -> Any:
        vectors = [_VECTOR([t] * LANES) if isinstance(t, float) else t for t in terms]
        return _llvm("fmuladd")(builder, *vectors)

    # At these limits, 2ⁿ has the bits of 0 and of infinity.
    x = _llvm("maximum")(builder, x, _VECTOR([-88.0] * LANES))
    x = _llvm("minimum")(builder, x, _VECTOR([89.0] * LANES))
    # Adding this rounds to a whole number, and leaves the exponent of 2ⁿ in the lowest bits.
    rounder = 1.5 * 2**23 + 127
    rounded = fma(x, 1 / math.log(2), rounder)
    n = fma(rounded, 1.0, -rounder)
    coarse = 355 / 512  # ln 2 in so few bits that its product with n is exact
    r = fma(n, coarse - math.log(2), fma(n, -coarse, x))
    series = 1 / math.factorial(7)
    for power in reversed(range(7)):
        series = fma(series, r, 1 / math.factorial(power))
    bits = builder.shl(builder.bitcast(rounded, _INTEGERS), _INTEGERS([23] * LANES))
    return builder.fmul(series, builder.bitcast(bits, _VECTOR))


_add, _sub = _lanewise(ir.IRBuilder.fadd), _lanewise(ir.IRBuilder.fsub)
_mul, _div = _lanewise(ir.IRBuilder.fmul), _lanewise(ir.IRBuilder.fdiv)
_max, _min = _lanewise(_llvm("maximum")), _lanewise(_llvm("minimum"))  # these hand on a NaN
_fma, _copysign = _lanewise(_llvm("fmuladd")), _lanewise(_llvm("copysign"))
_select = _lanewise(lambda b, test, x, y: b.select(b.fcmp_ordered(">=", test, _VECTOR(None)), x, y))
_sqrt, _log, _exp = _lanewise(_llvm("sqrt")), _lanewise(_llvm("log")), _lanewise(_emit_exp)
