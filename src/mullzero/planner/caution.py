"""How far a search in play may overrule the policy, given the errors of a latent model.

In training, a search's errors average out in the policy that it teaches. In play nothing averages
them, and the best of several imagined lines is mostly the one whose value errs the most.
"""

import math

from mullzero.config.search import SearchConfig

_HEAD_START = 0.3
"""Of the policy's mode over the other candidates, in logits."""
_MOST_TRUST = 0.5
_ROLLOUTS_SHARE = 0.1
"""Of the margin. A mean of candidates errs far less than the best of them."""


def cautious(config: SearchConfig, margin: float) -> SearchConfig:
    """The settings under which Q values that span less than the `margin` count for little."""
    # More visits average out chance, but not the model's errors, so they earn Q no more weight.
    growth = 1 + config.simulations / (2 * config.c_visit + 1)
    if config.plays_by_rollouts:
        margin, growth = _ROLLOUTS_SHARE * margin, 1
    # Each set of settings costs a GPU a graph of its own.
    margin = 2 ** round(math.log2(margin))
    return config.model_copy(
        update={
            "q_range_floor": max(config.q_range_floor, margin) * growth,
            "candidate_noise": config.candidate_noise or _HEAD_START,
            "uniform_prior": 0.0,
            "trust": min(config.trust, _MOST_TRUST),
        }
    )
