"""Your own loss term, value target and search, each with a metric.

See docs/extending.md for the command that trains with them.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from mullzero.algorithm import BatchTensors, Unrolled, ValueEstimates
from mullzero.models import Network
from mullzero.search import Model, Prediction, SearchConfig, SearchResult, search


def smoothness(
    outputs: Unrolled, targets: BatchTensors, network: Network
) -> tuple[Tensor, dict[str, Tensor]]:
    """Penalise long steps from one latent state to the next."""
    step = outputs.states.diff(dim=0).flatten(2).square().mean(2)  # [K, B]
    term = (step * targets.consistency_mask * targets.weight).mean()
    return 0.1 * term, {"latent_step": step.mean()}


def blend(estimates: ValueEstimates) -> tuple[np.ndarray, dict[str, float]]:
    """Halfway between the bootstrapped return and the search's value."""
    gap = estimates.searched - estimates.returns  # [B, K+1]
    return estimates.returns + gap / 2, {"target_gap": gap[estimates.acted].mean()}


def sharpened(
    model: Model, root: Prediction, config: SearchConfig, **options: Any
) -> tuple[SearchResult, dict[str, float]]:
    """Gumbel search, whose policy is squared before it is learned."""
    found = search(model, root, config, **options)
    policy = found.policy**2 / (found.policy**2).sum(1, keepdims=True)
    return replace(found, policy=policy), {"top_probability": policy.max(1).mean()}
