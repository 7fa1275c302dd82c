"""A search for a time. Sequential halving needs a count in advance, so it is run in passes."""

import math
import time
from collections.abc import Callable, Sequence

from mullzero.search import SearchResult
from mullzero.search.subtree import Subtree

_FIRST_PASS, _GROWTH = 16, 4
_PLANNED_SHARE = 0.9  # of the time that is left, as deeper trees grow more slowly


def think(
    search: Callable[[int, Sequence[Subtree | None]], SearchResult],
    subtrees: Sequence[Subtree | None],
    seconds: float,
    most_nodes: int,
) -> SearchResult:
    """Each pass goes on with the last one's trees, if they can be kept, and is timed by its pace.

    search: takes the simulations, and the subtrees to start from.
    most_nodes: of a tree. It ends the search early, and so does a tree with nothing left to find.
    """
    if not 0 < seconds < math.inf:
        raise ValueError(f"seconds={seconds} must be finite and more than 0.")
    deadline, count, visits = time.perf_counter() + seconds, _FIRST_PASS, -1
    while True:
        start = time.perf_counter()
        found = search(count, subtrees)
        subtrees = [found.subtree(row) for row in range(len(found.visits))]
        now, before, visits = time.perf_counter(), visits, int(found.visits.sum())
        kept = max((len(each.untried) for each in subtrees if each), default=0)
        affordable = count * _PLANNED_SHARE * (deadline - now) / (now - start)
        # A much shorter pass would judge by few visits. Starting afresh, only a longer one gains.
        least = count // _GROWTH if kept else count
        count = int(min(count * _GROWTH, affordable, most_nodes - kept))
        if count <= max(least, _FIRST_PASS // _GROWTH) or visits == before:
            return found
