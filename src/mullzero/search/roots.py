"""Turns the roots' prediction and the draws into what trees grow from, on the device of both."""

from typing import Any, NamedTuple

import numpy as np

from mullzero.data.actions import choose
from mullzero.data.records import Array
from mullzero.search.arrays import library
from mullzero.search.draws import Draws
from mullzero.search.options import Options

ACTION_LIMIT = 0.999  # keeps the inverse tanh of a continuous action finite
_TINY = float(np.finfo(np.float64).tiny)  # keeps every legal action possible


class Roots(NamedTuple):
    """Where B searches start."""

    value: Array  # [B]
    logits: Array  # [B, P] -inf where illegal
    noisy_logits: Array  # [B, P] plus Gumbel noise
    order: Array  # [B, P] the actions, from the highest of those down
    candidates: Array  # [B, P, D]
    draws: Array  # [B, 1 + simulations, D] noise, for sampling actions below the root


def prepare_roots(value: Any, policy: Any, options: Options, draws: Draws) -> Roots:
    """value [B] and policy [B, A] are float32, as arrays or as tensors."""
    xp, device, config = library(value), value.device, options.config
    if draws.nodes is None:
        logits, nodes = policy, (len(value), 1 + config.simulations)
        candidates = xp.empty((*policy.shape, 0), dtype=xp.float32, device=device)
        below = xp.empty((*nodes, 0), dtype=xp.float32, device=device)
    else:
        candidates, below = _candidates(policy, options.choices, draws), draws.nodes
        logits = xp.zeros(candidates.shape[:2], dtype=xp.float32, device=device)
    if draws.legal is not None:
        logits = xp.where(draws.legal, logits, -np.inf)
    if config.uniform_prior and not options.continuous:
        logits = _mixed(logits, 1.0, config.uniform_prior)
    if draws.gammas is not None:
        logits = _mixed(logits, draws.gammas + _TINY, config.dirichlet_fraction)

    if draws.exponential is not None:
        scale = config.candidate_noise if options.continuous else 1
        noisy_logits = logits - scale * xp.log(draws.exponential)
    elif draws.noise is not None:
        noisy_logits = logits + draws.noise
    else:
        noisy_logits = xp.asarray(logits, dtype=xp.float64, copy=True)
        if config.algorithm == "gumbel" and options.continuous and not options.explore:
            # What exploring leaves to chance goes to the mode, or errors in Q would move actions.
            noisy_logits[:, 0] += config.candidate_noise
    # Drawn noise leaves no ties, so the faster sort will do.
    order = (-noisy_logits).argsort(stable=draws.exponential is None)
    return Roots(value, logits, noisy_logits, order, candidates, below)


def _candidates(policy: Array, choices: tuple[int, ...], draws: Draws) -> Array:
    xp, dimensions, noise = library(policy), policy.shape[1] // 2, draws.candidates
    assert noise is not None
    if draws.legal_options is not None:
        policy = xp.where(draws.legal_options, policy, -np.inf)
    mean, std = policy[:, None, :dimensions], policy[:, None, dimensions:]
    actions: Array = xp.tanh(mean + std * noise).clip(-ACTION_LIMIT, ACTION_LIMIT)
    if choices:
        scores = mean + noise
        if draws.free is not None:
            part = np.s_[:, noise.shape[1] - draws.free.shape[1] :, -sum(choices) :]
            is_free = draws.free & (scores[part] > -np.inf)
            scores[part] = xp.where(is_free, noise[part], scores[part])
        choose(actions, scores, choices, xp)
    return actions


def _mixed(logits: Array, weights: Array | float, share: float) -> Array:
    """The logits of a prior of which `share` goes to the legal actions by their `weights`."""
    xp, legal = library(logits), logits > -np.inf
    prior = xp.exp(xp.asarray(logits - xp.amax(logits, 1, keepdims=True), dtype=xp.float64))
    other = xp.asarray(legal, dtype=xp.float64) * weights
    mixed = (1 - share) * prior / prior.sum(1, keepdims=True)
    mixed += share * other / other.sum(1, keepdims=True)
    result: Array = xp.where(legal, xp.log(mixed + _TINY), -np.inf)
    return result
