"""The search from end to end: prepare the roots, grow the trees, read the result."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike

from mullzero.config.search import SearchConfig
from mullzero.search.device import grow_on_device
from mullzero.search.halving import make_schedule
from mullzero.search.host import grow_on_host
from mullzero.search.loop import grow_compiled
from mullzero.search.model import RULED_OUT, ArrayRoot, CompiledModel, Model, Prediction, as_array
from mullzero.search.result import SearchResult, read_result
from mullzero.search.roots import prepare_roots
from mullzero.search.tree import make_rules, plant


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

    Raises ValueError for a wrong shape, a root with no legal action or a non-finite prediction.
    """
    if not -1 <= discount <= 1:
        raise ValueError(f"discount={discount} must be between -1 and 1.")
    if not 0 <= temperature < math.inf:
        raise ValueError(f"temperature={temperature} must be finite and at least 0.")
    rng, choices = rng or np.random.default_rng(), tuple(choices)
    if legal is None and isinstance(root, Prediction) and root.legal is not None:
        legal = as_array(root.legal_policy()) > RULED_OUT
    roots = prepare_roots(
        root,
        config,
        continuous=continuous,
        choices=choices,
        legal=legal,
        noise=noise,
        rng=rng,
        explore=explore,
    )
    rules = make_rules(config, roots, discount)
    tree = plant(roots, rules, choices)
    if config.simulations > 0 and len(roots.value) > 0:
        schedule = make_schedule(config, len(roots.value), roots.allowed)
        if isinstance(model, CompiledModel):
            assert isinstance(root, ArrayRoot)
            grow_compiled(tree, rules, schedule, model, root)
        else:
            assert isinstance(root, Prediction)
            grow = grow_on_host if root.value.is_cpu else grow_on_device
            with torch.no_grad():
                grow(tree, rules, schedule, model, root)
    return read_result(tree, rules, rng, temperature if explore else 0)
