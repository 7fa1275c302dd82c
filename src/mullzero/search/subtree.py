"""Takes a subtree out of one search of an exact model, and plants it under the root of another."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mullzero.data.records import Array
from mullzero.search.proofs import Proofs
from mullzero.search.states import StatePool
from mullzero.search.tree import Tree

_LINKS = "parent", "first_child", "next_sibling"
_NUMBERS = "prior", "reward", "discount", "gamma", "value", "mean"
_OF_TREE = *_LINKS, *_NUMBERS, "edge", "visits", "closed", "chance"
_OF_PROOFS = "low", "high", "plies", "lead"


@dataclass(frozen=True)
class Subtree:
    """K nodes, of which the first is the root."""

    state: tuple[Tensor, ...]  # the model's, each [K, ...]
    columns: dict[str, Array]  # each [K], named as in a `Tree` or its `Proofs`
    untried: Array  # [K, W]

    def fits(self, logits: Array) -> bool:
        """Whether it has moves, and a root with these logits allows them all."""
        if self.columns["chance"][0]:
            return False
        moves = self.columns["edge"][1:][self.columns["parent"][1:] == 0]
        return len(moves) > 0 and bool(np.isfinite(logits[moves]).all())

    def below(self, node: int) -> "Subtree":
        """With that node as its root."""
        parent = self.columns["parent"]
        is_below = np.arange(len(parent)) == node
        while (more := is_below[parent] & ~is_below).any():
            is_below |= more
        nodes, renumbered = is_below.nonzero()[0], np.maximum(is_below.cumsum() - 1, 0)
        columns = {name: column[nodes] for name, column in self.columns.items()}
        columns |= {name: renumbered[columns[name]] for name in _LINKS}
        state = tuple(part[torch.from_numpy(nodes)] for part in self.state)
        return Subtree(state, columns, self.untried[nodes])

    def plant(self, tree: Tree, proofs: Proofs, b: int, row: int) -> None:
        """Below the root of tree `b`. The states after the first are in the rows from `row` on."""
        size = len(self.untried)
        for owner, names in ((tree, _OF_TREE), (proofs, _OF_PROOFS)):
            for name in names:
                start = 0 if name in ("first_child", "visits") else 1
                getattr(owner, name)[b, start:size] = self.columns[name][start:]
        tree.untried[1:size, b] = self.untried[1:]
        proofs.row[b, 1:size] = np.arange(row, row + size - 1)
        proofs.size[b] = proofs.stored[b] = size


class Grown(NamedTuple):
    """Trees on the host, with discrete actions. A root samples other actions than a node does."""

    tree: Tree
    proofs: Proofs
    pool: StatePool

    def states(self, b: int, nodes: Array | slice = slice(None)) -> tuple[Tensor, ...]:
        rows = self.proofs.row[b, : self.proofs.size[b]][nodes]
        return tuple(part.clone() for part in self.pool.take(torch.from_numpy(rows)))

    def subtree(self, b: int, node: int) -> Subtree:
        size = self.proofs.size[b]
        columns = {name: getattr(self.tree, name)[b, :size].copy() for name in _OF_TREE}
        columns |= {name: getattr(self.proofs, name)[b, :size].copy() for name in _OF_PROOFS}
        whole = Subtree(self.states(b), columns, self.tree.untried[:size, b].copy())
        return whole.below(node) if node else whole
