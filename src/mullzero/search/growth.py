"""The simulations: the trees ask, and the model answers, wherever either of them is."""

from typing import Protocol

from torch import Tensor

from mullzero.search.model import Model, Prediction, check_shapes, shapes_after
from mullzero.search.states import StatePool


class Trees(Protocol):
    def ask(self, answer: Prediction | None, new: range) -> tuple[Tensor, tuple[Tensor, ...]]:
        """Back up the answer to the last question, and add the `new` nodes.

        Returns the rows of the states to step from, and the `moves`. The next call may overwrite
        them.
        """


def grow(
    trees: Trees, calls: tuple[range, ...], model: Model, root: Prediction, outcomes: int
) -> None:
    pool, batch = StatePool(root.state, calls[-1].start), len(root.value)
    state, answer, size = root.state, None, 0
    for new in calls:
        if size != len(new) * batch:
            size = len(new) * batch
            shapes = shapes_after(root, size)
        pool.append(state)  # first, as it may be a view of the last action
        rows, moves = trees.ask(answer, new)
        answer = model(pool.take(rows), *moves)
        check_shapes(answer, shapes, outcomes)
        state = answer.state
    trees.ask(answer, range(calls[-1].stop, calls[-1].stop))
