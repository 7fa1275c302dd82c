"""Writes programs for the interpreter.

A value is given by its `Places`: a tensor of its shape that holds the register of each number.
So torch itself can slice, join and broadcast values, and no instruction is needed for that.
"""

import numpy as np
import torch
from torch import Tensor

from mullzero.data.records import Array
from mullzero.speedups.interpreter import BLOCK, LANES, LINEAR, LOOKUP, NORM, Program

Places = Tensor


class Assembler:
    def __init__(self) -> None:
        self._instructions: list[tuple[int, ...]] = []
        self._operands: list[int] = []
        self._register_count = self._weight_count = 0
        # What is copied into the program at each refresh, with its first register or weight.
        self._constants: list[tuple[int, Array]] = []
        self._weights: list[tuple[int, Array]] = []
        self._copies: list[tuple[Array, Array]] = []

    def allocate(self, *shape: int) -> Places:
        first = self._register_count
        self._register_count += torch.Size(shape).numel()
        return torch.arange(first, self._register_count).view(shape)

    def constant(self, tensor: Tensor) -> Places:
        """Numbers that all rows share."""
        self._constants.append((self._register_count, tensor.numpy()))
        return self.allocate(*tensor.shape)

    def each(self, operation: int, *values: Places | float) -> Places:
        """An operation on the corresponding numbers of the values."""
        places = [v if isinstance(v, Tensor) else self.constant(torch.tensor(v)) for v in values]
        return self.fold(operation, torch.from_numpy(np.stack(np.broadcast_arrays(*places), -1)))

    def fold(self, operation: int, x: Places) -> Places:
        """An operation along the last axis, which it removes."""
        return self._emit(operation, x, x.shape[-1], x.shape[:-1].numel()).view(x.shape[:-1])

    def linear(self, x: Places, weight: Tensor, bias: Tensor | None) -> Places:
        width = x.shape[-1]
        outputs = weight.numel() // width
        padded = outputs + -outputs % BLOCK
        matrix = np.zeros((padded, 1 + width), np.float32)
        self._copies.append((matrix[:outputs, 1:], weight.numpy()))
        if bias is not None:
            self._copies.append((matrix[:outputs, 0], bias.numpy()))
        at = self._reserve(matrix.reshape(-1, BLOCK, 1 + width).transpose(0, 2, 1))
        rows = [self._emit(LINEAR, row, width, padded, at) for row in x.reshape(-1, width)]
        return torch.stack(rows)[:, :outputs].reshape(*x.shape[:-1], *weight.shape[:-1])

    def norm(self, x: Places, gain: Tensor, bias: Tensor, epsilon: float) -> Places:
        width = gain.numel()
        at, *_ = [self._reserve(w) for w in (gain.numpy(), bias.numpy(), np.array(epsilon))]
        rows = [self._emit(NORM, row, width, width, at) for row in x.reshape(-1, width)]
        return torch.stack(rows).view(x.shape)

    def lookup(self, table: Tensor) -> Places:
        """The row of the table that the step's choice names."""
        at = self._reserve(table.numpy())
        return self._emit(LOOKUP, torch.zeros(0), 0, table[0].numel(), at).view_as(table[:1])

    def finish(self, results: list[Places]) -> tuple[Program, list[tuple[Array, Array]]]:
        """The program, and the copies (target, source) that give it the tensors' numbers."""
        program = Program(
            instructions=np.array(self._instructions, np.int64).reshape(-1, 6),
            operands=np.array(self._operands, np.uint32),
            weights=np.zeros(self._weight_count, np.float32),
            # torch aligns its memory to a cache line, which is the size of a register.
            registers=torch.zeros(self._register_count, LANES, dtype=torch.float32).numpy(),
            results=torch.cat([x.flatten() for x in results]).numpy().astype(np.uint32),
            taken=np.zeros(LANES, np.int64),
        )
        copies = self._copies.copy()
        for first, source in self._weights:
            target = program.weights[first : first + source.size]
            copies.append((target.reshape(source.shape), source))
        for first, source in self._constants:
            target = program.registers[first : first + source.size]
            copies.append((target.reshape(*source.shape, LANES), source[..., None]))
        return program, copies

    def _reserve(self, weights: Array) -> int:
        at = self._weight_count
        self._weights.append((at, weights))
        self._weight_count += weights.size
        return at

    def _emit(self, operation: int, x: Places, arity: int, outputs: int, at: int = 0) -> Places:
        first = len(self._operands)
        self._instructions.append((operation, self._register_count, outputs, first, arity, at))
        self._operands += x.flatten().tolist()
        return self.allocate(outputs)


def prune(program: Program, unwanted: range) -> Program:
    """Drop the instructions that only those of its results need. The memory stays shared."""
    needed = np.zeros(len(program.registers), bool)
    needed[np.delete(program.results, unwanted)] = True
    kept, end = [], len(program.operands)
    for instruction in program.instructions[::-1]:
        _, out, count, first, *_ = instruction
        if needed[out : out + count].any():
            needed[program.operands[first:end]] = True
            kept.append(instruction)
        end = first
    return program._replace(instructions=np.array(kept[::-1], np.int64).reshape(-1, 6))
