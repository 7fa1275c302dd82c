"""A GPU's kernels are used only once they have grown the same trees as the host's."""

import warnings
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mullzero.config.search import SearchConfig
from mullzero.search.device import Kernels, stage
from mullzero.search.draws import draw
from mullzero.search.host import search_on_host
from mullzero.search.model import Prediction
from mullzero.search.options import Options
from mullzero.search.result import SearchResult

_ROOTS, _WIDTH = 6, 6


def _options(choices: tuple[int, ...] | None, **settings: Any) -> Options:
    config = SearchConfig(simulations=12, candidates=4, **settings)
    return Options(config, 0.9, choices is not None, choices or ())


CASES = {
    "discrete Gumbel": _options(None, uniform_prior=0.1),
    "discrete pUCT": _options(None, algorithm="puct", q_normalization="tree"),
    "continuous Gumbel": _options((2,), batch_rounds=True, q_normalization="tree"),
    "continuous pUCT": _options((), algorithm="puct"),
    "discrete Gumbel with chance": _options(None, trust=0.8)._replace(outcomes=2),
    "continuous pUCT with chance": _options(
        (), algorithm="puct", q_normalization="tree", trust=0.6
    )._replace(outcomes=3, sampled=True),
}


@cache
def trusted_kernels(device: torch.device, exact: bool = False) -> Kernels | None:
    """Compiles them at first use. None, with a warning, if the trees must stay on the host."""
    try:
        from mullzero.search.cuda import EXACT_KERNELS, KERNELS

        kernels = EXACT_KERNELS if exact else KERNELS
        compare_with_host(kernels, device, exact)
    except ImportError as error:
        cause = f"It needs the extra `cuda`, or `cuda12` beside a torch for CUDA 12 ({error})."
    except Exception as error:  # the compiler and the driver share no narrower class
        cause = f"Its CUDA kernel failed a first trial. {type(error).__name__}: {error}"
    else:
        return kernels
    warning = f"The search keeps its trees on the host, which is slower. {cause}"
    warnings.warn(warning, RuntimeWarning, stacklevel=3)
    return None


def compare_with_host(kernels: Kernels, device: torch.device, exact: bool = False) -> None:
    """Raises AssertionError if they differ by more than rounding.

    The searches are fixed ones in which no choice is close, so rounding never changes a tree.
    """
    start = torch.arange(_ROOTS * _WIDTH, dtype=torch.float32, device=device).view(_ROOTS, _WIDTH)
    some = np.arange(_WIDTH) <= np.arange(_ROOTS)[:, None]
    for name, case in CASES.items():
        options = case._replace(exact=exact)
        step, root = partial(_step, options), _predict(options, (1.7 * start).sin())
        if root.outcomes is not None:
            root.outcomes.zero_()
        legal, rng = None if options.continuous else some, np.random.default_rng(3)
        draws = draw(root.policy.shape, options, legal, None, 1.0, rng)
        whole, inputs = stage(step, root, options, draws, kernels)
        found = _numbers(whole.download(whole(inputs), _ROOTS))
        expected = _numbers(search_on_host(step, root, options, draws))
        for field, array in expected.items():
            is_alike = found[field].shape == array.shape
            if not (is_alike and np.allclose(found[field], array, rtol=1e-3, atol=1e-3)):
                raise AssertionError(f"In {name} search, `{field}` differs from the host's.")


def _step(
    options: Options, state: tuple[Tensor, ...], action: Tensor, outcome: Tensor | None = None
) -> Prediction:
    push = action.repeat(1, 2) if action.ndim == 2 else action[:, None] + 1
    if outcome is not None:
        push = push - 0.7 * (outcome[:, None] + 1)
    return _predict(options, (state[0].roll(1, 1) + push).sin())


def _predict(options: Options, x: Tensor) -> Prediction:
    said = Prediction(state=(x,), value=x[:, 0], policy=x, reward=x[:, 1], discount=x[:, 2].cos())
    if options.outcomes:
        said = replace(said, outcomes=(x[:, : options.outcomes] + 0.6).relu() * (x[:, 5:] > -0.3))
    if not options.exact:
        return said
    return replace(
        said,
        discount=x[:, 2].sign() * (x[:, 3] > 0),
        bounds=torch.stack([x[:, 4] - 3, x[:, 5] + 3], 1),
        truncated=x[:, 4] > 0.9,
    )


def _numbers(result: SearchResult) -> dict[str, Any]:
    fields = {name: value for name, value in vars(result).items() if not name.startswith("_")}
    lines = [result.principal_line(root).values for root in range(_ROOTS)]
    return fields | {"proven": result.proven_actions, "principal_line": np.concatenate(lines)}
