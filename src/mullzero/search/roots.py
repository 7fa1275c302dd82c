"""Checks the roots of a search and draws all of its randomness, so the rest is deterministic."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mullzero.config.search import SearchConfig
from mullzero.data.actions import choose
from mullzero.data.records import Array
from mullzero.search.model import ArrayRoot, Prediction, as_array, not_finite

ACTION_LIMIT = 0.999  # keeps the inverse tanh of a continuous action finite
_TINY = np.finfo(np.float64).tiny  # keeps every legal action possible


class Roots(NamedTuple):
    """Where B searches start."""

    value: Array  # [B]
    logits: Array  # [B, P] -inf where illegal
    noisy_logits: Array  # [B, P] plus Gumbel noise
    order: Array  # [B, P] the actions, from the highest of those down
    allowed: Array | int  # [B] the number of legal actions; one number if none is masked
    candidates: Array  # [B, P, D]
    draws: Array  # [B, 1 + simulations, D] noise, for sampling actions below the root


def prepare_roots(
    root: Prediction | ArrayRoot,
    config: SearchConfig,
    *,
    continuous: bool,
    legal: ArrayLike | None,
    noise: ArrayLike | None,
    rng: np.random.Generator,
    explore: bool,
    choices: tuple[int, ...] = (),
) -> Roots:
    value, policy = _checked_outputs(root, continuous)
    if choices:
        policy, legal = _with_legal_options(policy, choices, legal, continuous), None
    nodes = (len(value), 1 + config.simulations)
    logits: Array
    if continuous:
        candidates = _sample_candidates(policy, choices, config, rng, explore)
        logits = np.zeros(candidates.shape[:2], np.float32)
        draws = _draws((*nodes, policy.shape[1] // 2), choices, rng)
    else:
        candidates = np.empty((*policy.shape, 0), np.float32)
        logits, draws = policy, np.empty((*nodes, 0), np.float32)
    allowed: Array | int = logits.shape[1]
    if legal is not None:
        mask = _checked_legal(legal, logits.shape)
        if not _all(mask):
            logits, allowed = np.where(mask, logits, -np.inf), _count_legal(mask)
    if config.uniform_prior and not continuous:
        logits = _mixed(logits, 1.0, config.uniform_prior)
    if explore and config.algorithm == "puct" and config.simulations > 0:
        gammas = rng.standard_gamma(config.dirichlet_alpha, logits.shape)
        logits = _mixed(logits, gammas + _TINY, config.dirichlet_fraction)

    is_gumbel, scale = config.algorithm == "gumbel", config.candidate_noise if continuous else 1
    if is_gumbel and noise is None and explore and scale:
        noisy_logits = logits - scale * np.log(rng.standard_exponential(logits.shape))
        order = (-noisy_logits).argsort()  # drawn noise leaves no ties, so the faster sort will do
    else:
        noisy_logits = logits + _checked_noise(noise, logits.shape, is_gumbel and not continuous)
        if is_gumbel and continuous and not explore:
            # What exploring leaves to chance goes to the mode, or errors in Q would jog the dials.
            noisy_logits[:, 0] += config.candidate_noise
        order = (-noisy_logits).argsort(kind="stable")
    return Roots(value, logits, noisy_logits, order, allowed, candidates, draws)


def _sample_candidates(
    policy: Array,
    choices: tuple[int, ...],
    config: SearchConfig,
    rng: np.random.Generator,
    explore: bool,
) -> Array:
    dimensions = policy.shape[1] // 2
    mean, std = policy[:, None, :dimensions], policy[:, None, dimensions:]
    draws = _draws((len(policy), config.candidates, dimensions), choices, rng)
    widened = slice(config.candidates - int(config.widened_fraction * config.candidates), None)
    if explore:
        draws[:, widened] *= config.std_magnification
    elif config.simulations == 0 or choices or config.candidate_noise:
        # The mode. Alone it is played, among many choices sampling would seldom find it, and
        # in place of the candidates' noise it gets a head start.
        draws[:, 0] = 0
    actions = np.minimum(np.maximum(np.tanh(mean + std * draws), -ACTION_LIMIT), ACTION_LIMIT)
    if choices:
        scores = mean + draws
        if explore:
            _loosen(scores[:, widened], draws[:, widened], choices, rng)
        choose(actions, scores, choices)
    return np.asarray(actions)


def _loosen(
    scores: Array, draws: Array, choices: tuple[int, ...], rng: np.random.Generator
) -> None:
    """Leave about two choices of each candidate to chance alone, among their legal options.

    Otherwise a policy that is certain of a wrong option would never be shown the right one.
    """
    is_free = rng.random((*scores.shape[:2], len(choices))) < 2 / (len(choices) + 2)
    options = scores[..., -sum(choices) :]
    is_free = is_free.repeat(choices, axis=-1) & (options > -np.inf)
    np.copyto(options, draws[..., -sum(choices) :], where=is_free)


def _draws(shape: tuple[int, ...], choices: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Normal for dials. Gumbel for options, so that the highest noisy logit is a sample."""
    options = sum(choices)
    normal = rng.standard_normal((*shape[:-1], shape[-1] - options), np.float32)
    if not options:
        return normal
    return np.concatenate([normal, rng.gumbel(size=(*shape[:-1], options))], -1, dtype=np.float32)


def _with_legal_options(
    policy: Array, choices: tuple[int, ...], legal: ArrayLike | None, continuous: bool
) -> Array:
    """The policy, with a logit of -inf for each option that is illegal."""
    size = policy.shape[1] // 2
    if not continuous or min(choices) < 1 or sum(choices) > size:
        raise ValueError(
            f"choices={choices} needs continuous=True, and sizes that sum to at most {size}."
        )
    if legal is None or _all(mask := _checked_legal(legal, (len(policy), size))):
        return policy
    starts = np.cumsum([size - sum(choices), *choices[:-1]])
    has_options = np.logical_or.reduceat(mask, starts, axis=1).all(1, keepdims=True)
    _count_legal(np.asarray(has_options))
    masked, options = policy.copy(), slice(starts[0], size)
    masked[:, options][~mask[:, options]] = -np.inf
    return masked


def _mixed(logits: Array, weights: Array | float, share: float) -> Array:
    """The logits of a prior of which `share` goes to the legal actions by their `weights`."""
    legal = logits > -np.inf
    prior, other = np.exp(logits - logits.max(1, keepdims=True), dtype=np.float64), legal * weights
    mixed = (1 - share) * prior / prior.sum(1, keepdims=True)
    mixed += share * other / other.sum(1, keepdims=True)
    return np.where(legal, np.log(mixed + _TINY), -np.inf)


def _checked_outputs(root: Prediction | ArrayRoot, continuous: bool) -> tuple[Array, Array]:
    value, policy = as_array(root.value), as_array(root.policy)
    if policy.ndim != 2 or policy.shape[1] == 0 or value.shape != policy.shape[:1]:
        raise ValueError(
            f"The root's value must be [B] and its policy [B, A], "
            f"but they are {value.shape} and {policy.shape}."
        )
    if continuous and policy.shape[1] % 2:
        raise ValueError(f"A continuous policy is D means then D stds, not {policy.shape[1]} wide.")
    if not isinstance(root.state, tuple) or any(s.shape[:1] != value.shape for s in root.state):
        raise ValueError(f"The root's state must be a tuple of tensors, each [{len(value)}, ...].")
    if not (_all(np.isfinite(value)) and _all(np.isfinite(policy))):
        raise not_finite(int((np.isfinite(value) & np.isfinite(policy).all(1)).argmin()))
    return value, policy


def _checked_legal(legal: ArrayLike, shape: tuple[int, ...]) -> Array:
    mask = np.ascontiguousarray(legal, bool)
    if mask.shape != shape:
        raise ValueError(f"legal has shape {mask.shape}, but the roots' actions have {shape}.")
    return mask


def _all(flags: Array) -> bool:
    """On a few flags, several times as fast as their `all`."""
    return bool(np.count_nonzero(flags) == flags.size)


def _count_legal(mask: Array) -> Array:
    counts: Array = mask.sum(1)
    if not counts.all():
        raise ValueError(f"Root {counts.argmin()} has no legal action to search.")
    return counts


def _checked_noise(noise: ArrayLike | None, shape: tuple[int, ...], is_taken: bool) -> Array:
    if noise is None:
        return np.zeros(shape)
    if not is_taken:
        raise ValueError("noise is only for Gumbel search over discrete actions. Pass rng instead.")
    gumbel = np.ascontiguousarray(noise, np.float64)
    if gumbel.shape != shape or not np.isfinite(gumbel).all():
        raise ValueError(f"noise must be finite and of shape {shape}; its shape is {gumbel.shape}.")
    return gumbel
