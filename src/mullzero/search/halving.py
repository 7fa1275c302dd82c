"""The schedule of sequential halving: which root actions each simulation may go to."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import islice

import numpy as np

from mullzero.records import Array


def _turns(candidates: int, simulations: int) -> Iterator[tuple[int, bool]]:
    """For each simulation, the visits that its action must have, and whether it opens a phase."""
    phases = max(1, (candidates - 1).bit_length())
    left, visits = candidates, 0
    while True:
        for turn in range(left * max(1, simulations // (phases * left))):
            yield visits + turn // left, turn == 0
        visits += (turn + 1) // left
        left = min(candidates, max(2, left // 2))


@lru_cache(maxsize=32)
def halving_schedule(candidates: int, simulations: int, rank_always: bool) -> tuple[Array, Array]:
    """Return `due` and `rerank`, both [candidates, simulations]; row m-1 is for m candidates.

    A simulation goes to the best-ranked action with exactly `due` visits. Actions that miss a
    round fall behind for good, so no list of survivors is needed.
    """
    rows = [list(islice(_turns(m + 1, simulations), simulations)) for m in range(candidates)]
    table = np.array(rows, np.int32).reshape(candidates, simulations, 2)
    due, opens_phase = table[..., 0].copy(), table[..., 1] > 0
    # Untried actions share one Q value, so the first round needs no ranking.
    return due, (due > 0) & (opens_phase | rank_always)
