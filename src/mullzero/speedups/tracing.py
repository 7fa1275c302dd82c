"""Turns a function of tensors into a program, by watching what torch does for one row.

So the network is written once. To let a new kind of layer through, add its rule to `_RULES`.
"""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from mullzero.data.records import Array
from mullzero.speedups.assembler import Assembler, Places, prune
from mullzero.speedups.interpreter import (
    ADD,
    COPYSIGN,
    DIV,
    EXP,
    LOG,
    MAX,
    MIN,
    MUL,
    RELU,
    SELECT,
    SQRT,
    SUB,
    Program,
)


class UntraceableError(Exception):
    """The function does something for which the interpreter has no instruction."""


class Trace(TorchFunctionMode):
    """`program` does to any rows what `function` does to the one row of `inputs`.

    An input of int64 is the step's choice, which may only index a table.
    """

    def __init__(self, function: Callable[..., Sequence[Tensor]], *inputs: Tensor) -> None:
        self._code = Assembler()
        # Tensors hash by identity. One that is not in here depends on no input: it is a constant.
        self._places = {x: self._code.allocate(*x.shape) for x in inputs if x.dtype != torch.int64}
        self._choices = {x for x in inputs if x.dtype == torch.int64}
        self._conditions: set[Tensor] = set()  # each true where its places hold at least 0
        self._derived: list[tuple[Tensor, Callable[[], Tensor]]] = []
        with self:
            outputs = function(*inputs)
        program, self._copies = self._code.finish([self._places_of(x) for x in outputs])
        self.program = tuple(program)
        self.widths = [x.numel() for x in outputs]
        self.refresh()

    def without(self, output: int) -> tuple[Array, ...]:
        """The program less the work for that output alone, which it then fills with anything."""
        first = sum(self.widths[:output])
        return tuple(prune(Program(*self.program), range(first, first + self.widths[output])))

    def refresh(self) -> None:
        """Follow a change, made in place, in the tensors that the function read."""
        for tensor, recipe in self._derived:
            tensor.copy_(recipe())
        for target, source in self._copies:
            target[...] = source

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, func.__name__
        result = func(*args, **kwargs)
        tensors = set(_tensors(args, kwargs))
        if name in _QUESTIONS and not isinstance(result, Tensor):
            return result
        if tensors & self._choices:
            if name != "__getitem__" or not isinstance(args[1], Tensor) or args[0] in self._places:
                raise UntraceableError(f"{name} of an action")
            self._places[result] = self._code.lookup(args[0])
        elif tensors & self._places.keys():
            self._record(func, args, kwargs, result)
        elif tensors and isinstance(result, Tensor):
            self._derived.append((result, partial(func, *args, **kwargs)))
        elif name not in _FIXED:
            raise UntraceableError(f"{name}, whose result may change")
        return result

    def _record(self, func: Any, args: Sequence[Any], kwargs: Any, result: Any) -> None:
        name, outputs = func.__name__.strip("_"), _tensors(result)
        used = self._conditions.intersection(_tensors(args, kwargs))
        if used != ({args[0]} if name == "where" and args else set()):
            raise UntraceableError(f"{name}: only `where` takes a condition, and that from `>=`")
        if name == "ge":
            self._conditions.add(result)
        elif not outputs or any(x.dtype not in (torch.float32, torch.float64) for x in outputs):
            raise UntraceableError(f"{name} to anything but floats")
        if name in _CASTS:
            places = self._find(args[0]) if result is args[0] else self._find(args[0]).clone()
        elif name in _MOVES and not _tensors(args[1:], kwargs):
            places = func(self._find(args[0]), *args[1:], **kwargs)
        else:
            places = self._compute(name, args, kwargs)
        for output, place in zip(outputs, _tensors(places), strict=True):
            if output in self._places:  # changed in place, which its views must see too
                self._places[output].copy_(place)
            elif output is args[0]:
                raise UntraceableError(f"{name} into a constant")
            else:
                self._places[output] = place

    def _compute(self, name: str, args: Sequence[Any], kwargs: Any) -> Places:
        code, (x, *rest) = self._code, args
        try:
            rule = _RULES[name]
            inspect.signature(rule).bind(code, *args, **kwargs)
        except (KeyError, TypeError):
            raise UntraceableError(f"{name} with these arguments") from None
        if name in _WEIGHTED:
            if self._places.keys() & _tensors(rest, kwargs):
                raise UntraceableError(f"{name} with weights that depend on the input")
            return rule(code, self._find(x), *rest, **kwargs)
        if name in ("add", "sub") and self._is_double_constant(y := rest[0]):
            # In two parts, or a mean far from 0 would lose the digits that tell inputs apart.
            high, low = y.float(), (y - y.float()).float()
            self._derived += [(high, lambda: y), (low, lambda: y - high)]
            return rule(code, rule(code, self._find(x), self._find(high)), self._find(low))
        return rule(code, *self._find(args), **self._find(kwargs))

    def _is_double_constant(self, x: Any) -> bool:
        return isinstance(x, Tensor) and x.dtype == torch.float64 and x not in self._places

    def _find(self, nested: Any) -> Any:
        """The same arguments, with places for tensors."""
        return tree_map_only(Tensor, self._places_of, nested)

    def _places_of(self, x: Tensor) -> Places:
        return self._places[x] if x in self._places else self._code.constant(x)


def _tensors(*nested: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(nested) if isinstance(leaf, Tensor)]


def _reduce(operation: int, code: Assembler, x: Places, dim: Any, keepdim: bool = False) -> Places:
    axes = [axis % x.ndim for axis in ([dim] if isinstance(dim, int) else dim)]
    last = list(range(-len(axes), 0))
    folded = code.fold(operation, x.movedim(axes, last).flatten(-len(axes)))
    return (
        folded.view([1 if i in axes else n for i, n in enumerate(x.shape)]) if keepdim else folded
    )


def _softmax(code: Assembler, x: Places, dim: int, dtype: Any = None) -> Places:
    weights = code.each(EXP, code.each(SUB, x, _reduce(MAX, code, x, dim, True)))
    return code.each(MUL, weights, code.each(DIV, 1, _reduce(ADD, code, weights, dim, True)))


def _layer_norm(
    code: Assembler, x: Places, shape: Any, gain: Any = None, bias: Any = None, eps: float = 1e-5
) -> Places:
    if gain is None:
        gain, bias = torch.ones(shape), torch.zeros(shape)
    return code.norm(x, gain, bias, eps)


def _tanh(code: Assembler, x: Places) -> Places:
    growth = code.each(EXP, code.each(ADD, x, x))
    return code.each(SUB, 1, code.each(DIV, 2, code.each(ADD, growth, 1)))


def _sigmoid(code: Assembler, x: Places) -> Places:
    return code.each(DIV, 1, code.each(ADD, code.each(EXP, code.each(SUB, 0, x)), 1))


def _softplus(code: Assembler, x: Places) -> Places:
    tail = code.each(LOG, code.each(ADD, code.each(EXP, code.each(COPYSIGN, x, -1)), 1))
    return code.each(ADD, code.each(MAX, x, 0), tail)


_QUESTIONS = {"__get__", "__len__", "dim", "numel", "size", "is_floating_point"}
_FIXED = {"arange", "full", "ones", "tensor", "zeros"}
_CASTS = {"clone", "contiguous", "double", "float", "to"}
_MOVES = {"cat", "stack", "chunk", "split", "unbind", "getitem", "flatten", "unflatten", "movedim"}
_MOVES |= {"permute", "transpose", "reshape", "view", "squeeze", "unsqueeze"}
_WEIGHTED = {"linear", "matmul", "layer_norm"}
_RULES: dict[str, Callable[..., Places]] = {
    "linear": lambda code, x, weight, bias=None: code.linear(x, weight, bias),
    "matmul": lambda code, x, other: code.linear(x, other.t(), None),
    "layer_norm": _layer_norm,
    "add": lambda code, x, y: code.each(ADD, x, y),
    "sub": lambda code, x, y: code.each(SUB, x, y),
    "rsub": lambda code, x, y: code.each(SUB, y, x),
    "ge": lambda code, x, y: code.each(SUB, x, y),
    "where": lambda code, test, x, y: code.each(SELECT, test, x, y),
    "mul": lambda code, x, y: code.each(MUL, x, y),
    "div": lambda code, x, y: code.each(DIV, x, y),
    "copysign": lambda code, x, y: code.each(COPYSIGN, x, y),
    "minimum": lambda code, x, y: code.each(MIN, x, y),
    "clamp_min": lambda code, x, y: code.each(MAX, x, y),
    "clamp_max": lambda code, x, y: code.each(MIN, x, y),
    "relu": lambda code, x: code.each(RELU, x),
    "abs": lambda code, x: code.each(COPYSIGN, x, 1),
    "log": lambda code, x: code.each(LOG, x),
    "sqrt": lambda code, x: code.each(SQRT, x),
    "expm1": lambda code, x: code.each(SUB, code.each(EXP, x), 1),
    "tanh": _tanh,
    "sigmoid": _sigmoid,
    "softplus": _softplus,
    "softmax": _softmax,
    "sum": partial(_reduce, ADD),
    "amax": partial(_reduce, MAX),
    "amin": partial(_reduce, MIN),
}
