"""Grows trees on an accelerator: one upload before the simulations, one download after."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from mullzero.data.records import Array
from mullzero.search.graph import POOLED_STREAMS, CheckedGraph, Tensors
from mullzero.search.halving import Schedule
from mullzero.search.kernels import link_roots
from mullzero.search.model import Model, Prediction, not_finite
from mullzero.search.tensor_tree import Grown, Seeds, grow_tensors
from mullzero.search.tree import Rules, Tree


@dataclass(frozen=True)
class Growth:
    """The simulations as a function of tensors alone. Equal ones can share a recording."""

    model: Model = field(compare=False)
    model_identity: Hashable
    rules: Rules
    calls: tuple[range, ...]
    choices: tuple[int, ...]

    def __call__(self, inputs: Tensors) -> Tensors:
        seeds, (value, policy, *state) = inputs[: len(Seeds._fields)], inputs[len(Seeds._fields) :]
        root = Prediction(state=tuple(state), value=value, policy=policy, reward=value)
        grown, finite = grow_tensors(
            Seeds(*seeds), self.rules, self.calls, self.choices, self.model, root
        )
        return *grown, finite


def grow_on_device(
    tree: Tree, rules: Rules, schedule: Schedule, model: Model, root: Prediction
) -> None:
    growth, inputs = upload(tree, rules, schedule, model, root)
    if root.value.is_cuda:
        layout = tuple((t.shape, t.stride(), t.dtype, t.device) for t in inputs)
        autocast = torch.is_autocast_enabled("cuda") and torch.get_autocast_dtype("cuda")
        outputs = _graph(growth, layout, autocast, torch.is_inference_mode_enabled())(inputs)
    else:
        outputs = growth(inputs)
    *grown, finite = (output[: len(root.value)].cpu().numpy() for output in outputs)
    if not finite.all():
        raise not_finite(int(finite.argmin()))
    for name, array in zip(Grown._fields, grown, strict=True):
        getattr(tree, name)[:] = array
    link_roots(tuple(tree), tuple(rules))


def upload(
    tree: Tree, rules: Rules, schedule: Schedule, model: Model, root: Prediction
) -> tuple[Growth, Tensors]:
    """The simulations, and their inputs on the root's device."""
    seeds = (
        tree.untried[0, :, : tree.rank.shape[1]],
        tree.noisy_logits.astype(np.float32),
        schedule.due[schedule.row],
        schedule.rerank[schedule.row],
        tree.candidates,
        tree.action,
    )
    calls = schedule.calls
    if len(schedule.due) > 1:  # each mix of legal counts has its own rounds: too many to record
        calls = tuple(range(node, node + 1) for node in range(1, calls[-1].stop))
    # A bound method is a new object each time it is looked up.
    identity = id(getattr(model, "__self__", model)), getattr(model, "__func__", None)
    inputs = (*(_send(seed, root.value) for seed in seeds), root.value, root.policy, *root.state)
    return Growth(model, identity, rules, calls, tuple(tree.choices.tolist())), _padded(inputs)


def _padded(inputs: Tensors) -> Tensors:
    """Repeat the last root up to 2ⁿ, 1.5 * 2ⁿ or a multiple of 256, so that few recordings serve.

    The sizes to which a planner has padded are among these.
    """
    batch = len(inputs[0])
    step = min(256, 1 << max(0, batch.bit_length() - 2))
    if batch % step == 0:
        return inputs
    rows = torch.arange(batch + -batch % step, device=inputs[0].device).clamp(max=batch - 1)
    return tuple(tensor[rows] for tensor in inputs)


def _send(array: Array, like: Tensor) -> Tensor:
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    if like.is_cuda:
        return tensor.pin_memory().to(like.device, non_blocking=True)
    return tensor.to(like.device)


@lru_cache(maxsize=POOLED_STREAMS - 8)  # the rest are for a learner in the same process
def _graph(growth: Growth, *_conditions: Hashable) -> CheckedGraph:
    """The cache keeps the model alive, so no other can take on its identity."""
    return CheckedGraph(growth)
