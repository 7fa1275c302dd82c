"""Grows trees in the CPU's memory: one kernel call and one model call per simulation."""

import numpy as np
import torch

from mullzero.search.kernels import Exchange, advance
from mullzero.search.model import Model, Prediction, check_shapes, not_finite, shapes_after
from mullzero.search.states import StatePool
from mullzero.search.tree import Rules, Tree


def grow_on_host(tree: Tree, rules: Rules, model: Model, root: Prediction) -> None:
    batch, nodes, dimensions = tree.action.shape
    exchange = Exchange(
        row=np.empty(batch, np.int64),
        edge=np.empty(batch, np.int64),
        action=np.empty((batch, dimensions), np.float32),
        reward=np.empty(batch, np.float32),
        value=np.empty(batch, np.float32),
        policy=np.empty(root.policy.shape, np.float32),
    )
    row, edge, action, reward, value, policy = map(torch.from_numpy, exchange)
    pools = [StatePool(part, nodes - 1) for part in root.state]
    shapes = shapes_after(root)

    prediction = root
    advance(tree, rules, exchange, 0)
    for node in range(1, nodes):
        for pool, part in zip(pools, prediction.state, strict=True):
            pool.put(node - 1, part)
        prediction = model(
            tuple([pool.take(row) for pool in pools]), action if dimensions else edge
        )
        check_shapes(prediction, shapes)
        reward.copy_(prediction.reward)
        value.copy_(prediction.value)
        policy.copy_(prediction.policy)
        if (failed := advance(tree, rules, exchange, node)) >= 0:
            raise not_finite(failed)
