"""What the search asks of a model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mullzero.data.records import Array
from mullzero.search.arrays import library

RULED_OUT = -1e30
"""An action with a lower logit is never tried, unless its node has no other."""


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """What a model says of B positions. The search copies it, so buffers may be reused.

    By giving `bounds`, infinite ones if need be, a model says that its rewards, discounts and
    legal actions are exact. The search then proves what it can.

    By giving its root `outcomes`, all zeros, a model says that it has chance. Any later row of them
    that sums above 0 is a chance node, whose `value` is an expectation and whose policy is unread.
    """

    state: tuple[Tensor, ...]  # each [B, ...], of any dtype; handed back to the model unread
    value: Tensor  # [B] float32
    policy: Tensor  # [B, A] logits, or [B, 2D] means then stds of a Gaussian before the tanh
    reward: Tensor  # [B] earned on the way here, by whoever moved; ignored at the root
    discount: Tensor | None = None  # [B] times the search's: 0 at an end, -1 if the turn has passed
    legal: Tensor | None = None  # [B, A] flags or chances; under a half rules an action out
    bounds: Tensor | None = None  # [B, 2] the least and most that `value` can truly be
    truncated: Tensor | None = None  # [B] with `bounds`: flags of positions that have no next step
    outcomes: Tensor | None = None  # [B, C] probabilities, where chance moves next
    sampled: bool = False  # at a root with `bounds`: outcomes are only samples, and prove nothing

    def legal_policy(self) -> Tensor:
        """Below `RULED_OUT` where illegal, and the further the less likely to be legal."""
        if self.legal is None:
            return self.policy
        if self.legal.shape != self.policy.shape:
            raise ValueError(
                f"The model's legal has shape {tuple(self.legal.shape)}. It needs discrete "
                f"actions, and the shape of their logits, {tuple(self.policy.shape)}."
            )
        legal = self.legal.float()
        return torch.where(legal >= 0.5, self.policy.float(), RULED_OUT * (2 - legal))


Model = Callable[..., Prediction]
"""Takes a state and an action, int64 [B] or float32 [B, D] in (-1, 1), one step forward.

One with chance also takes an outcome, int64 [B]: -1 in rows that act. The others' actions are 0.
"""

Question = tuple[Array, Array, Array, Array]
"""The rows of the states to step from, the edges to take, [rows, D] their actions, and float32
flags of the steps from chance nodes, whose edges are outcomes."""
Answer = tuple[Array, Array, Array, Array, Array]
"""Rewards, values, policies, the model's discounts and [rows, C] outcomes."""


class CompiledModel(NamedTuple):
    """A model on a CPU that is a kernel, and works in the search's own arrays."""

    step: Callable[..., None]
    """(program, states, question, new states, answer) fills in the first rows of the last two."""
    program: tuple[Any, ...]
    leaf_program: tuple[Any, ...] | None = None
    """A quicker one for nodes that will have no children, which may leave out their policies."""


class ArrayRoot(NamedTuple):
    """What the search of a compiled model starts from, in place of a `Prediction`."""

    state: tuple[Array]  # float32 [B, L]
    value: Array
    policy: Array
    outcomes: int = 0  # C, if the model has chance


def blank_question(rows: int, dimensions: int) -> Question:
    indices = np.empty(rows, np.int64), np.empty(rows, np.int64)
    return *indices, np.empty((rows, dimensions), np.float32), np.zeros(rows, np.float32)


def blank_answer(rows: int, width: int, outcomes: int = 0) -> Answer:
    scalars = np.empty((3, rows), np.float32)
    policies, chances = np.empty((rows, width), np.float32), np.empty((rows, outcomes), np.float32)
    return scalars[0], scalars[1], policies, scalars[2], chances


def count_outcomes(root: Prediction | ArrayRoot) -> int:
    if isinstance(root, ArrayRoot):
        return root.outcomes
    return 0 if root.outcomes is None else root.outcomes.shape[1]


def moves(question: Sequence[Any], outcomes: int, device: torch.device) -> tuple[Tensor, ...]:
    """What a model takes after the state, from a question of arrays or tensors."""
    _, edges, actions, by_chance = question
    parts = [actions if actions.shape[1] else edges]
    if outcomes:
        xp, acts = library(edges), by_chance == 0
        parts = [actions if actions.shape[1] else edges * acts, xp.where(acts, -1, edges)]
    return tuple([torch.as_tensor(part, device=device) for part in parts])


def shapes_after(root: Prediction, rows: int) -> list[tuple[int, ...]]:
    """The shapes of reward, value, policy and state in a prediction that follows `root`."""
    return [(rows,), (rows,), *[(rows, *part.shape[1:]) for part in (root.policy, *root.state)]]


def check_shapes(prediction: Prediction, expected: list[tuple[int, ...]], outcomes: int) -> None:
    """Refuse what a copy would silently broadcast."""
    parts = (prediction.reward, prediction.value, prediction.policy, *prediction.state)
    found = [part.shape for part in parts]
    if found != expected:
        raise ValueError(
            f"The model's reward, value, policy and state have shapes {[*map(tuple, found)]}, "
            f"but the root's call for {expected}."
        )
    if prediction.discount is not None and prediction.discount.shape != expected[0]:
        shape = tuple(prediction.discount.shape)
        raise ValueError(f"The model's discount has shape {shape}, not {expected[0]}.")
    if prediction.outcomes is not None and prediction.outcomes.shape != (*expected[0], outcomes):
        raise ValueError(
            f"The model's outcomes have shape {tuple(prediction.outcomes.shape)}, but the root "
            f"declares {outcomes} for each of {expected[0][0]} rows. Give it zeros, [B, C]."
        )


def exact_parts(prediction: Prediction) -> tuple[Tensor, Tensor]:
    """An exact model's bounds and truncation flags."""
    bounds, truncated, rows = prediction.bounds, prediction.truncated, len(prediction.value)
    if truncated is None:
        truncated = torch.zeros_like(prediction.value)
    if bounds is None or bounds.shape != (rows, 2) or truncated.shape != (rows,):
        raise ValueError(
            f"If the root has bounds, each prediction needs them, of shape {(rows, 2)} here, "
            f"and its truncated must be {(rows,)} or None."
        )
    return bounds, truncated


def check_root(root: Prediction | ArrayRoot, continuous: bool) -> None:
    value, policy = tuple(root.value.shape), tuple(root.policy.shape)
    if len(policy) != 2 or policy[1] == 0 or value != policy[:1]:
        raise ValueError(
            f"The root's value must be [B] and its policy [B, A], "
            f"but they are {value} and {policy}."
        )
    if continuous and policy[1] % 2:
        raise ValueError(f"A continuous policy is D means then D stds, not {policy[1]} wide.")
    if not isinstance(root.state, tuple) or any(s.shape[:1] != value for s in root.state):
        raise ValueError(f"The root's state must be a tuple of tensors, each [{value[0]}, ...].")
    if isinstance(root, Prediction) and root.outcomes is not None:
        shape = tuple(root.outcomes.shape)
        if shape[:-1] != value or shape[1] == 0:
            raise ValueError(f"The root's outcomes must be zeros, [{value[0]}, C], not {shape}.")


def as_answer(prediction: Prediction, outcomes: int) -> Answer:
    reward, value = as_array(prediction.reward), as_array(prediction.value)
    discount, chances = _defaults(len(value), outcomes)
    if prediction.discount is not None:
        discount = as_array(prediction.discount)
    if prediction.outcomes is not None:
        chances = as_array(prediction.outcomes)
    return reward, value, as_array(prediction.legal_policy()), discount, chances


@lru_cache(maxsize=16)
def _defaults(rows: int, outcomes: int) -> tuple[Array, Array]:
    return np.ones(rows, np.float32), np.zeros((rows, outcomes), np.float32)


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
        "To rule actions out, pass `legal` and leave their logits finite. "
        "Any `outcomes` must be at least 0, and 0 at a root."
    )
