"""Runs the network along the actions that were played. Tensors here have the unroll axis first."""

from dataclasses import dataclass

import torch
from torch import Tensor

from mullzero.models import Network
from mullzero.models.encoders.named import Named, Stacks


@dataclass(frozen=True, kw_only=True)
class Unrolled:
    """Raw float32 outputs of the heads."""

    value: Tensor  # [V, K+1, B, size]
    policy: Tensor  # [K+1, B, A or 2D]
    reward: Tensor  # [K, B, size]
    mismatch: Tensor  # [K, B] how far imagined states are from the real ones, as a loss
    distance: Tensor  # [K, B] the same as a mean squared difference
    variance: Tensor  # [L] of each number of the real state, over the batch
    rules: Tensor | None = None  # [K, B, TURNS + A], in a game
    reconstruction: Tensor | None = None  # [K+1, B] each state's error on the cameras
    latents: tuple[Tensor, ...] = ()  # the K+1 `states` as the network gave them

    @property
    def states(self) -> Tensor:
        """[K+1, B, ...]: the encoded state, and then the imagined ones."""
        return torch.stack(self.latents).float()


def unroll(
    network: Network,
    inputs: Stacks,
    action: Tensor,
    later: Stacks | None,
    *,
    seen: Named | None = None,
    value_trains_dynamics: bool = True,
) -> Unrolled:
    """From inputs [B, ...] along action [K, B, ...]. `later` [K·B, ...] is what was then seen.

    A reconstruction is compared with `seen`: each camera's newest frame [(K+1)·B, C, H, W].
    Only the dynamics and the LSTM run step by step; all else sees the whole unroll in one call.
    """
    steps, batch = action.shape[:2]
    states = [network.encode(inputs)]
    if not steps:
        return _one_position(network, states[0])
    for encoded in network.encode_action(action.flatten(0, 1)).chunk(steps):
        states.append(network.advance(states[-1], encoded))
        if states[-1].requires_grad:
            states[-1].register_hook(_halve)  # type: ignore[no-untyped-call]
    imagined = torch.cat(states[1:])
    judged = imagined if value_trains_dynamics else imagined.detach()
    value, policy = network.predict(torch.cat([states[0], judged]))
    reward = _reward(network, imagined, steps)
    if later is None:
        mismatch = distance = torch.zeros(steps * batch, device=action.device)
    else:
        mismatch, distance = _compare(network, imagined, later)
    reconstruction = None
    if network.sketch is not None and seen is not None:
        reconstruction = network.sketch(torch.cat([states[0], imagined]), seen).view(
            steps + 1, batch
        )
    rules = network.rules
    return Unrolled(
        value=value.float().view(len(value), steps + 1, batch, -1),
        policy=policy.float().view(steps + 1, batch, -1),
        reward=reward.float().view(steps, batch, -1),
        mismatch=mismatch.view(steps, batch),
        distance=distance.view(steps, batch),
        variance=_variance(states[0]),
        rules=None if rules is None else rules(imagined).float().view(steps, batch, -1),
        reconstruction=reconstruction,
        latents=tuple(states),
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


def _halve(gradient: Tensor) -> Tensor:
    """Keeps the gradient that reaches the encoder from growing with the length of the unroll."""
    return gradient * 0.5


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


def _compare(network: Network, imagined: Tensor, later: Stacks) -> tuple[Tensor, Tensor]:
    """The mismatch and the distance of each imagined state."""
    with torch.no_grad():
        real = network.encode(later)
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
