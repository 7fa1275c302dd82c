"""Grows trees with a compiled model, in one call that never returns to Python in between.

The loop calls the two kernels by their addresses. Naming them would compile both a second time,
into a cache that misses edits in their files.
"""
# mypy: disable-error-code="import-untyped, no-untyped-call"

import zlib
from functools import lru_cache
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

from mullzero.base.compiled import lean_kernel
from mullzero.data.records import Array
from mullzero.search.halving import Schedule
from mullzero.search.kernels import Fields, advance
from mullzero.search.model import ArrayRoot, CompiledModel, blank_answer, blank_question, not_finite
from mullzero.search.tree import SearchParams, Tree

Target = tuple[int, int]  # a kernel's address, and the fingerprint of its signature

_targets: dict[object, tuple[Target, Target]] = {}


def grow_compiled(
    tree: Tree, params: SearchParams, schedule: Schedule, model: CompiledModel, root: ArrayRoot
) -> None:
    batch, nodes, dimensions = tree.action.shape
    fixed = tuple(tree), tuple(params), schedule[:3]
    states = np.empty((nodes * batch, root.state[0].shape[1]), np.float32)  # as in a StatePool
    states[:batch] = root.state[0]
    firsts, most = _layout(schedule.calls)
    ask = blank_question(most * batch, dimensions)
    answer = blank_answer(most * batch, root.policy.shape[1], root.outcomes)
    if model.step not in _targets:
        _targets[model.step] = (
            _target(advance, *fixed, answer, ask, nodes),
            _target(model.step, model.program, states, ask, states, answer),
        )
    programs = model.program, model.leaf_program or model.program
    failed = _loop(_targets[model.step], *fixed, programs, states, ask, answer, firsts)
    if failed >= 0:
        raise not_finite(failed)


@lru_cache(maxsize=256)
def _layout(calls: tuple[range, ...]) -> tuple[Array, int]:
    """The bounds of the calls, and of a last that only backs up; the most nodes that one adds."""
    end = calls[-1].stop
    return np.array([*(new.start for new in calls), end, end]), max(map(len, calls))


@lean_kernel
def _loop(
    targets: tuple[Target, Target],
    trees: Fields,
    settings: Fields,
    schedule: Fields,
    programs: tuple[Fields, Fields],
    states: Array,
    ask: Fields,
    answer: Fields,
    firsts: Array,
) -> int:
    batch, size = len(trees[0]), 0
    rewards, values, policies, discounts, outcomes = answer
    for i in range(len(firsts) - 1):
        answered = rewards[:size], values[:size], policies[:size], discounts[:size], outcomes[:size]
        size = (firsts[i + 1] - firsts[i]) * batch
        asked = ask[0][:size], ask[1][:size], ask[2][:size], ask[3][:size]
        failed: int = _call(targets[0], (trees, settings, schedule, answered, asked, firsts[i]))
        if failed >= 0:
            return failed
        program = programs[0] if i < len(firsts) - 3 else programs[1]
        _do(targets[1], (program, states, asked, states[firsts[i] * batch :], answer))
    return -1


def _target(function: Any, *arguments: Any) -> Target:
    kinds = tuple(map(numba.typeof, arguments))
    function.compile(kinds)
    compiled = function.overloads[kinds]
    address = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
    return address, _fingerprint(compiled.signature.return_type, kinds)


def _fingerprint(*signature: Any) -> int:
    return zlib.crc32(repr(signature).encode())


def _caller(result: Any) -> Any:
    """Calls a target that returns `result`, or raises TypeError if it was compiled otherwise."""

    def call(_typing: Any, target: Any, arguments: Any) -> Any:
        kinds = arguments.types

        def emit(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
            unpack, convention = numba.core.cgutils.unpack_tuple, context.call_conv
            (address, found), given = unpack(builder, values[0]), unpack(builder, values[1])
            wanted = found.type(_fingerprint(result, kinds))
            with builder.if_then(builder.icmp_unsigned("!=", found, wanted)):
                message = "A kernel was compiled for other types than it is called with."
                convention.return_user_exc(builder, TypeError, (message,))
            pointer = convention.get_function_type(result, kinds).as_pointer()
            function = builder.inttoptr(address, pointer)
            status, value = convention.call_function(builder, function, result, kinds, given)
            with builder.if_then(status.is_error):
                convention.return_status_propagate(builder, status)
            return value

        return result(target, arguments), emit

    return intrinsic(call)


_call, _do = _caller(numba.types.int64), _caller(numba.types.none)
