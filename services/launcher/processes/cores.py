"""Shares the cores out, since each library would otherwise take them all in every process.

These are upper bounds: a service keeps only the threads that its network gains by.
"""

import math

_MOST_THREADS = 8
"""Beyond this, the small products of these networks gain nothing."""


def share_cores(cores: int, *, actor: int, reanalyzer: int) -> dict[str, int]:
    """The threads of each replica of each role, given the most replicas that there will be."""
    # One for each actor, and one that replay, the evaluator and the parameter server share.
    heavy = max(0, cores - actor - 1)
    learner = heavy // 2
    threads = {"learner": learner, "reanalyzer": math.ceil((heavy - learner) / reanalyzer)}
    threads |= {"actor": 1, "replay": 1, "evaluator": 1}
    return {role: min(max(count, 1), _MOST_THREADS) for role, count in threads.items()}
