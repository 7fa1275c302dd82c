"""Checks the masks and draws all of a search's randomness, so that the rest is deterministic.

This is done on the host, and reads no prediction, so it never waits for a GPU.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mullzero.data.records import Array
from mullzero.search.arrays import all_true
from mullzero.search.options import Options


class Draws(NamedTuple):
    """What B searches start from, besides the roots' prediction. None where it is not needed."""

    legal: Array | None  # [B, P]
    counts: Array | None  # [B] of those
    legal_options: Array | None  # [B, 2D] False at the logits of illegal options
    candidates: Array | None  # [B, P, D] noise, for sampling the root's actions
    free: Array | None  # [B, widened candidates, options] True where chance alone chooses
    nodes: Array | None  # [B, 1 + simulations, D] noise, for sampling actions below the root
    gammas: Array | None  # [B, P] pUCT's Dirichlet noise, up to a factor
    exponential: Array | None  # [B, P] its negative logarithm is Gumbel noise
    noise: Array | None  # [B, P] in place of that
    final: Array | None  # [B, P] added to the logarithm of pUCT's policy, to sample its action


def draw(
    policy_shape: tuple[int, ...],
    options: Options,
    legal: ArrayLike | None,
    noise: ArrayLike | None,
    temperature: float,
    rng: np.random.Generator,
) -> Draws:
    config, _, continuous, choices, explore, *_ = options
    (batch, width), is_gumbel = policy_shape, config.algorithm == "gumbel"
    shape = batch, config.candidates if continuous else width
    mask = counts = legal_options = candidates = free = nodes = None
    gammas = exponential = given = final = None
    if choices:
        legal_options = _legal_options(legal, (batch, width // 2), options)
    elif (mask := _mask(legal, shape)) is not None:
        _check_any(counts := mask.sum(1))
    if continuous:
        candidates, free = _candidate_noise((*shape, width // 2), options, rng)
        nodes = _action_noise((batch, 1 + config.simulations, width // 2), choices, rng)
    if explore and not is_gumbel and config.simulations > 0:
        gammas = rng.standard_gamma(config.dirichlet_alpha, shape)
    if noise is not None:
        given = _checked_noise(noise, shape, is_gumbel and not continuous)
    elif is_gumbel and explore and (config.candidate_noise or not continuous):
        exponential = rng.standard_exponential(shape)
    if explore and not is_gumbel and temperature > 0:
        final = temperature * rng.gumbel(size=shape)
    return Draws(
        mask, counts, legal_options, candidates, free, nodes, gammas, exponential, given, final
    )


def _candidate_noise(
    shape: tuple[int, ...], options: Options, rng: np.random.Generator
) -> tuple[Array, Array | None]:
    config, choices = options.config, options.choices
    noise = _action_noise(shape, choices, rng)
    if not options.explore:
        # The mode. Alone it is played, among many choices sampling would seldom find it, and
        # in place of the candidates' noise it gets a head start.
        if config.simulations == 0 or choices or config.candidate_noise:
            noise[:, 0] = 0
        return noise, None
    widened = int(config.widened_fraction * config.candidates)
    noise[:, config.candidates - widened :] *= config.std_magnification
    if not choices:
        return noise, None
    # About two choices of each widened candidate are left to chance. Otherwise a policy that is
    # certain of a wrong option would never be shown the right one.
    is_free = rng.random((shape[0], widened, len(choices))) < 2 / (len(choices) + 2)
    return noise, is_free.repeat(choices, axis=-1)


def _action_noise(
    shape: tuple[int, ...], choices: tuple[int, ...], rng: np.random.Generator
) -> Array:
    """Normal for continuous dimensions. Gumbel for options: the top noisy logit is a sample."""
    options = sum(choices)
    normal = rng.standard_normal((*shape[:-1], shape[-1] - options), np.float32)
    if not options:
        return normal
    return np.concatenate([normal, rng.gumbel(size=(*shape[:-1], options))], -1, dtype=np.float32)


def _legal_options(
    legal: ArrayLike | None, shape: tuple[int, int], options: Options
) -> Array | None:
    (batch, size), choices = shape, options.choices
    if not options.continuous or min(choices) < 1 or sum(choices) > size:
        raise ValueError(
            f"choices={choices} needs continuous=True, and sizes that sum to at most {size}."
        )
    if (mask := _mask(legal, shape)) is None:
        return None
    starts = np.cumsum([size - sum(choices), *choices[:-1]])
    _check_any(np.asarray(np.logical_or.reduceat(mask, starts, axis=1).all(1)))
    kept = np.ones((batch, 2 * size), bool)
    kept[:, starts[0] : size] = mask[:, starts[0] :]
    return kept


def _mask(legal: ArrayLike | None, shape: tuple[int, ...]) -> Array | None:
    """None if nothing is ruled out."""
    if legal is None:
        return None
    mask = np.ascontiguousarray(legal, bool)
    if mask.shape != shape:
        raise ValueError(f"legal has shape {mask.shape}, but the roots' actions have {shape}.")
    return None if all_true(mask) else mask


def _check_any(can_act: Array) -> None:
    if not all_true(can_act):
        raise ValueError(f"Root {can_act.argmin()} has no legal action to search.")


def _checked_noise(noise: ArrayLike, shape: tuple[int, ...], is_taken: bool) -> Array:
    if not is_taken:
        raise ValueError("noise is only for Gumbel search over discrete actions. Pass rng instead.")
    gumbel = np.ascontiguousarray(noise, np.float64)
    if gumbel.shape != shape or not np.isfinite(gumbel).all():
        raise ValueError(f"noise must be finite and of shape {shape}; its shape is {gumbel.shape}.")
    return gumbel
