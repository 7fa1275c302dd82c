"""Runs the network along the actions that were played. Tensors here have the unroll axis first."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from mullzero.models import Network
from mullzero.models.encoders.named import Stacks
from mullzero.models.network import one_hot


class Afterstates(NamedTuple):
    """What a model of chance says between each action and its outcome.

    The expected reward is apart from the value, whose luck would drown it.
    """

    value: Tensor  # [V, K, B, size]
    reward: Tensor  # [K, B, size]
    prior: Tensor  # [K, B, C] the logarithm of each outcome's chance
    posterior: Tensor  # [K, B, C] the same in hindsight


@dataclass(frozen=True, kw_only=True)
class Unrolled:
    """Raw float32 outputs of the heads."""

    value: Tensor  # [V, K+1, B, size]
    policy: Tensor  # [K+1, B, A or 2D]
    reward: Tensor  # [K, B, size]
    mismatch: Tensor  # [K, B] how far imagined states are from the real ones, as a loss
    distance: Tensor  # [K, B] the same as a mean squared difference
    variance: Tensor  # [L] of each number of the real state, over the batch
    rules: Tensor | None = None  # [K, B, TURNS + A], if the model learns them
    reconstruction: Tensor | None = None  # [K+1, B] each state's error on what was seen
    chance: Afterstates | None = None
    latents: tuple[Tensor, ...] = ()  # the K+1 `states` as the network gave them

    @property
    def states(self) -> Tensor:
        """[K+1, B, ...]: the encoded state, and then the imagined ones."""
        return torch.stack(self.latents).float()


class Hindsight(NamedTuple):
    """What a model of chance needs besides the later inputs, to tell which outcome took place."""

    reward: Tensor  # [K, B]
    turn: Tensor  # [K, B]
    noise: Tensor  # [K, B, C] standard normal


def unroll(
    network: Network,
    inputs: Stacks,
    action: Tensor,
    later: Stacks | None,
    *,
    seen: Stacks | None = None,
    hindsight: Hindsight | None = None,
    value_trains_dynamics: bool = True,
) -> Unrolled:
    """From inputs [B, ...] along action [K, B, ...]. `later` [K·B, ...] is what was then seen.

    A reconstruction is compared with `seen` [(K+1)·B, ...]: each camera's newest frame, or the
    vectors as the encoder reads them.
    Only the dynamics and the LSTM run step by step; all else sees the whole unroll in one call.
    """
    steps, batch = action.shape[:2]
    states = [network.encode(inputs)]
    if not steps:
        return _one_position(network, states[0])
    with torch.no_grad():
        observe = network.inputs if network.predicts_observations else network.encode
        real = None if later is None else observe(later)
    flags, afterstates, posteriors = [], [], []
    for step, encoded in enumerate(network.encode_action(action.flatten(0, 1)).chunk(steps)):
        if network.predicts_observations:
            state, logits = network.advance_flags(states[-1], encoded)
            flags.append(logits)
        else:
            state = network.advance(states[-1], encoded)
        if hindsight and real is not None:
            afterstates.append(state)
            known = (each[step] for each in hindsight)
            state, posterior = _take_outcome(network, state, real.chunk(steps)[step], *known)
            posteriors.append(posterior)
        states.append(_halving(state))
    imagined = torch.cat(states[1:])
    judged = imagined if value_trains_dynamics else imagined.detach()
    value, policy = network.predict(torch.cat([states[0], judged]))
    latent = network.latent(imagined)
    reward = _reward(network, latent, steps)
    if real is None:
        mismatch = distance = torch.zeros(steps * batch, device=action.device)
    elif flags:
        mismatch, distance = _compare_flags(torch.cat(flags), real)
    else:
        mismatch, distance = _compare(network, imagined, real)
    reconstruction = None
    if network.sketch is not None and seen is not None:
        reconstruction = network.sketch(torch.cat([states[0], imagined]), seen).view(
            steps + 1, batch
        )
    rules, chance = network.rules, None
    if afterstates:
        chance = _afterstates(network, afterstates, posteriors, value_trains_dynamics)
    return Unrolled(
        value=value.float().view(len(value), steps + 1, batch, -1),
        policy=policy.float().view(steps + 1, batch, -1),
        reward=reward.float().view(steps, batch, -1),
        mismatch=mismatch.view(steps, batch),
        distance=distance.view(steps, batch),
        variance=_variance(real if flags and real is not None else states[0]),
        rules=None if rules is None else rules(latent).float().view(steps, batch, -1),
        reconstruction=reconstruction,
        chance=chance,
        latents=tuple(states),
    )


def _take_outcome(
    network: Network, afterstate: Tensor, real: Tensor, reward: Tensor, turn: Tensor, noise: Tensor
) -> tuple[Tensor, Tensor]:
    """The state after an outcome drawn from the posterior, and that posterior's logarithm."""
    assert network.chance is not None
    assert network.posterior is not None
    posterior = network.posterior(afterstate.detach(), real, reward, turn.float()).log_softmax(-1)
    gumbel = -(-torch.special.log_ndtr(noise)).clamp_min(1e-20).log()
    drawn, chances = (posterior.detach() + gumbel).argmax(-1), posterior.exp()
    # The gradient passes straight through the draw.
    outcome = one_hot(drawn, noise.shape[1]) + chances - chances.detach()
    return network.resolve(afterstate, network.chance.outcome_encoder(outcome)), posterior


def _afterstates(
    network: Network, states: list[Tensor], posteriors: list[Tensor], by_value: bool
) -> Afterstates:
    assert network.chance is not None
    joined, posterior = torch.cat(states), torch.stack(posteriors)
    value = network.predict_values(network.torso(joined if by_value else joined.detach())).float()
    prior = network.chance.prior(joined).log_softmax(-1).view_as(posterior)
    steps, batch = posterior.shape[:2]
    return Afterstates(
        value=value.view(len(value), steps, batch, -1),
        reward=_reward(network, joined, steps).float().view(steps, batch, -1),
        prior=prior,
        posterior=posterior,
    )


def _one_position(network: Network, state: Tensor) -> Unrolled:
    """K is 0, so the network needs no dynamics."""
    value, policy = network.predict(state)
    nothing = torch.zeros(0, len(state), device=state.device)
    return Unrolled(
        value=value.float().unsqueeze(1),
        policy=policy.float().unsqueeze(0),
        reward=nothing.unsqueeze(-1),
        mismatch=nothing,
        distance=nothing,
        variance=_variance(state.detach()),
        latents=(state,),
    )


def _variance(state: Tensor) -> Tensor:
    real = state.flatten(1).float()
    centred = real - real.mean(0)
    return (centred * centred).mean(0)


def _halving(state: Tensor) -> Tensor:
    """Keeps the gradient that reaches the encoder from growing with the length of the unroll."""
    if state.requires_grad:
        state.register_hook(lambda gradient: gradient * 0.5)  # type: ignore[no-untyped-call]
    return state


def _reward(network: Network, states: Tensor, steps: int) -> Tensor:
    head = network.reward
    features = head.opening(states)
    if head.lstm is not None:
        outputs, memory = [], None
        for step, step_features in enumerate(features.chunk(steps)):
            resets = step % network.config.prefix_horizon == 0
            memory = head.lstm(step_features, None if resets else memory)
            outputs.append(memory[0])
        features = torch.cat(outputs)
    reward: Tensor = head.ending(features)
    return reward


def flag_loss(logits: Tensor, flags: Tensor) -> Tensor:
    """The binary cross-entropy, summed over the last axis."""
    return (functional.softplus(logits) - logits * flags).sum(-1)


def _compare_flags(logits: Tensor, real: Tensor) -> tuple[Tensor, Tensor]:
    """The mismatch and the distance of each predicted observation."""
    logits, real = logits.float().flatten(1), real.flatten(1)
    difference = logits.detach().sigmoid() - real
    return flag_loss(logits, real), (difference * difference).mean(1)


def _compare(network: Network, imagined: Tensor, real: Tensor) -> tuple[Tensor, Tensor]:
    """The mismatch and the distance of each imagined state."""
    difference = (imagined.float() - real).flatten(1)
    distance = (difference * difference).mean(1)
    if network.consistency is None:
        return distance, distance
    projector, predictor = network.consistency.projector, network.consistency.predictor
    # First, because autocast keeps its first copy of each weight, and this one needs a gradient.
    predicted: Tensor = predictor(projector(imagined)).float()
    with torch.no_grad():
        observed: Tensor = projector(real).float()
    squares = (predicted * predicted).sum(1) * (observed * observed).sum(1)
    return -(predicted * observed).sum(1) * (squares + 1e-12).rsqrt(), distance
