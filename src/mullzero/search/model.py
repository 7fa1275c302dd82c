"""What the search asks of a model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mullzero.data.records import Array


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """What a model says of B positions. The search copies it, so buffers may be reused."""

    state: tuple[Tensor, ...]  # each [B, ...], of any dtype; handed back to the model unread
    value: Tensor  # [B] float32
    policy: Tensor  # [B, A] logits, or [B, 2D] means then stds of a Gaussian before the tanh
    reward: Tensor  # [B] earned on the way here; ignored at the root


Model = Callable[[tuple[Tensor, ...], Tensor], Prediction]
"""Takes a state and an action, int64 [B] or float32 [B, D] in (-1, 1), one step forward."""

Question = tuple[Array, Array, Array]
"""The rows of the states to step from, the edges to take, and [rows, D] their actions."""
Answer = tuple[Array, Array, Array]
"""Rewards, values and policies."""


class CompiledModel(NamedTuple):
    """A model on a CPU that is a kernel, and works in the search's own arrays."""

    step: Callable[..., None]
    """(program, states, question, new states, answer) fills in the first rows of the last two."""
    program: tuple[Array, ...]
    leaf_program: tuple[Array, ...] | None = None
    """A quicker one for nodes that will have no children, whose policies nothing reads."""


class ArrayRoot(NamedTuple):
    """What the search of a compiled model starts from, in place of a `Prediction`."""

    state: tuple[Array]  # float32 [B, L]
    value: Array
    policy: Array


def blank_question(rows: int, dimensions: int) -> Question:
    indices = np.empty(rows, np.int64), np.empty(rows, np.int64)
    return *indices, np.empty((rows, dimensions), np.float32)


def blank_answer(rows: int, width: int) -> Answer:
    scalars = np.empty(rows, np.float32), np.empty(rows, np.float32)
    return *scalars, np.empty((rows, width), np.float32)


def shapes_after(root: Prediction, rows: int) -> list[tuple[int, ...]]:
    """The shapes of reward, value, policy and state in a prediction that follows `root`."""
    return [(rows,), (rows,), *[(rows, *part.shape[1:]) for part in (root.policy, *root.state)]]


def check_shapes(prediction: Prediction, expected: list[tuple[int, ...]]) -> None:
    """Refuse what a copy would silently broadcast."""
    parts = (prediction.reward, prediction.value, prediction.policy, *prediction.state)
    found = [part.shape for part in parts]
    if found != expected:
        raise ValueError(
            f"The model's reward, value, policy and state have shapes {[*map(tuple, found)]}, "
            f"but the root's call for {expected}."
        )


def as_array(output: Tensor | Array) -> Array:
    """A model's output in the one form that the kernels are compiled for. Usually not a copy."""
    if isinstance(output, np.ndarray):
        return output
    if output.dtype is not torch.float32 or output.requires_grad or not output.is_cpu:
        output = output.detach().float().cpu()
    return np.asarray(output.numpy(), order="C")


def not_finite(root: int) -> ValueError:
    return ValueError(
        f"The model predicted a NaN or an infinity in the search of root {root}. "
        "If it is being trained, it has diverged: try a lower learning rate. "
        "To rule actions out, pass `legal` and leave their logits finite."
    )
