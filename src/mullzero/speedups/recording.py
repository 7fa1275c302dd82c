"""Records the operators that a function runs, for torch's own interpreter to run them again.

Python, autograd and views take over half the time of a small update. A recording has none of them
and does not hold the GIL, save inside an operator that is written in Python. It calls the same
kernels on the same numbers, so it gives the same bits.
"""

from __future__ import annotations  # Without TorchScript, only `record` may fail.

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from mullzero.speedups import Work

_READS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_MEMORY_FORMATS = (torch.contiguous_format, torch.preserve_format, torch.channels_last)
"""In the order by which the interpreter numbers them."""


def record(work: Work) -> Work:
    """Run `work`, and return its replay."""
    with _Recorder() as recorder:
        work()
    graph, outside = recorder.graph, list(recorder.outside.values())
    graph.registerOutput(graph.insertConstant(None))
    program = torch._C._create_function_from_graph("recording", graph)
    tensors = [tensor for tensor, _ in outside]

    def replay() -> None:
        with torch.inference_mode(), torch.jit.optimized_execution(False):  # type: ignore[attr-defined]
            program(*tensors)

    return replay


class _Recorder(TorchDispatchMode):
    """Follows memory rather than tensors, so that any chain of views becomes one view or none."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.graph: Any = torch._C.Graph()
        self.outside: dict[Any, tuple[Tensor, torch.Value]] = {}
        """The graph's inputs: all that no recorded operator made, such as weights."""
        self._made = WeakKeyDictionary[torch.UntypedStorage, dict[Any, torch.Value]]()
        """For the memory that an operator returned: its value, and then those of its views."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the compiler stack is imported, which takes seconds

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if _READS_VALUES.intersection(func.tags):
            raise RuntimeError(f"What follows {func} depends on a tensor's values.")
        result = func(*args, **(kwargs := kwargs or {}))
        if func.is_view or torch.Tag.inplace_view in func.tags:
            return result
        if func._schema.is_mutable:
            self._call(func, args, kwargs)
        elif not _is_view_of(args, result):
            results = result if isinstance(result, tuple) else (result,)
            for tensor, value in zip(results, self._call(func, args, kwargs), strict=True):
                if isinstance(tensor, Tensor):
                    self._made[tensor.untyped_storage()] = {_geometry(tensor): value}
        return result

    def _call(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[torch.Value]:
        schema, inputs = func._schema, []
        for index, formal in enumerate(schema.arguments):
            x = args[index] if index < len(args) else kwargs.get(formal.name, formal.default_value)
            if isinstance(formal.type, torch.TensorType) and not isinstance(x, Tensor):
                x = _as_tensor(x, beside=next(arg for arg in args if isinstance(arg, Tensor)))
                inputs.append(self.graph.insertConstant(x))
            else:
                inputs.append(self._value(x, formal.type))
        return self._node(schema.name, inputs, [output.type for output in schema.returns])

    def _node(self, name: str, inputs: list[torch.Value], types: list[Any]) -> list[torch.Value]:
        node = self.graph.insertNode(self.graph.create(name, inputs, len(types)))
        return [value.setType(kind) for value, kind in zip(node.outputs(), types, strict=True)]

    def _value(self, x: Any, kind: Any = None) -> torch.Value:
        if isinstance(x, Tensor):
            return self._tensor(x)
        if isinstance(x, list) and not (x and isinstance(x[0], int | float)):
            kind = kind.getElementType() if isinstance(kind, torch.OptionalType) else kind
            return self._node("prim::ListConstruct", [*map(self._value, x)], [kind])[0]
        constant = _MEMORY_FORMATS.index(x) if isinstance(x, torch.memory_format) else x
        value: torch.Value = self.graph.insertConstant(constant)
        return value

    def _tensor(self, tensor: Tensor) -> torch.Value:
        views, geometry = self._made.get(tensor.untyped_storage()), _geometry(tensor)
        if views is None:
            # An input, since the interpreter would merge constants that are equal today.
            if (key := (tensor.data_ptr(), tensor.dtype, geometry)) not in self.outside:
                self.outside[key] = tensor.detach(), self.graph.addInput()
            return self.outside[key][1]
        if geometry not in views:
            whole, (shape, strides, offset) = next(iter(views.values())), geometry
            place = [
                self._value(x, torch.ListType.ofInts()) for x in ([*shape], [*strides], offset)
            ]
            [views[geometry]] = self._node("aten::as_strided", [whole, *place], [whole.type()])
        return views[geometry]


def _geometry(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.shape, tensor.stride(), tensor.storage_offset()


def _is_view_of(args: Sequence[Any], result: Any) -> bool:
    """A few operators make views without saying so."""
    source, first = (tree_leaves(x)[0] for x in ((*args, None), result))
    both = isinstance(source, Tensor) and isinstance(first, Tensor)
    return both and first.untyped_storage() is source.untyped_storage()


def _as_tensor(number: float, beside: Tensor) -> Tensor:
    """In the dtype that the arithmetic will take place in, so that no call has to convert it."""
    dtype = torch.result_type(beside, number)
    return torch.tensor(number, dtype=torch.float32 if dtype == torch.bfloat16 else dtype)
