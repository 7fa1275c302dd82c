"""The search from outside: check the arguments, draw the noise, and choose where the trees grow."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from mullzero.base.switches import speedups_are_on
from mullzero.config.search import SearchConfig
from mullzero.search.comparison import trusted_kernels
from mullzero.search.device import search_on_device
from mullzero.search.draws import draw
from mullzero.search.host import search_on_host
from mullzero.search.model import (
    RULED_OUT,
    ArrayRoot,
    CompiledModel,
    Model,
    Prediction,
    as_array,
    check_root,
    count_outcomes,
)
from mullzero.search.options import Options
from mullzero.search.result import SearchResult
from mullzero.search.rollouts import search_by_rollouts
from mullzero.search.subtree import Subtree


def search(
    model: Model | CompiledModel,
    root: Prediction | ArrayRoot,
    config: SearchConfig,
    *,
    discount: float,
    continuous: bool = False,
    choices: Sequence[int] = (),
    legal: ArrayLike | None = None,
    rng: np.random.Generator | None = None,
    explore: bool = True,
    temperature: float = 1.0,
    noise: ArrayLike | None = None,
    subtrees: Sequence[Subtree | None] = (),
) -> SearchResult:
    """Search B roots at once, on the device of their tensors.

    discount: per step, times a prediction's own; negative if two players always take turns.
    continuous: whether policies are Gaussians, from which actions are sampled.
    choices: the sizes of the one-hots in which sampled actions end. Their means are logits.
    legal: [B, P], the actions allowed at the roots. With `choices`, [B, D], the options.
    rng: the only source of randomness; seeded by the system if absent.
    explore: False evaluates, with no noise and no widened candidates.
    temperature: pUCT explores in proportion to visits ** (1 / temperature).
    noise: [B, A], the roots' Gumbel noise, in place of a draw.
    subtrees: for each root, what an earlier search of an exact model found below it, or None.

    Raises ValueError for a wrong shape, a root with no legal action or a non-finite prediction.
    """
    if not -1 <= discount <= 1:
        raise ValueError(f"discount={discount} must be between -1 and 1.")
    if not 0 <= temperature < math.inf:
        raise ValueError(f"temperature={temperature} must be finite and at least 0.")
    check_root(root, continuous)
    if legal is None and isinstance(root, Prediction) and root.legal is not None:
        legal = as_array(root.legal_policy()) > RULED_OUT
    if subtrees and len(subtrees) != len(root.value):
        raise ValueError(f"There are {len(subtrees)} subtrees for {len(root.value)} roots.")
    exact = isinstance(root, Prediction) and root.bounds is not None and config.simulations > 0
    chance = count_outcomes(root), isinstance(root, Prediction) and bool(root.sampled)
    options = Options(config, float(discount), continuous, tuple(choices), explore, exact, *chance)
    rng = rng or np.random.default_rng()
    if options.rolls_out:
        if noise is not None or not (legal is None or np.all(legal)):
            raise ValueError("Rollouts take no noise, and no legal that rules a candidate out.")
        return search_by_rollouts(model, root, options, rng)
    draws = draw(root.policy.shape, options, legal, noise, temperature, rng)
    if isinstance(root, Prediction) and config.simulations > 0 and _is_on_one_gpu(root):
        assert not isinstance(model, CompiledModel)
        kernels = (
            speedups_are_on() and not any(subtrees) and trusted_kernels(root.value.device, exact)
        )
        if kernels and (result := search_on_device(model, root, options, draws, kernels)):
            return result
    return search_on_host(model, root, options, draws, subtrees)


def _is_on_one_gpu(root: Prediction) -> bool:
    return (
        root.value.is_cuda
        and len(root.value) > 0
        and all(part.device == root.value.device for part in (root.policy, *root.state))
    )
