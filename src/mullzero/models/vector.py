"""The body whose states are vectors."""

import math
from itertools import repeat

from torch import nn

from mullzero.config.model import ModelConfig
from mullzero.models.body import Body
from mullzero.models.layers import (
    Dynamics,
    Flatten,
    GatedAction,
    GatedDynamics,
    Residual,
    mlp,
    relu,
)
from mullzero.spec import EnvSpec


def vector_body(
    spec: EnvSpec, config: ModelConfig, opening: tuple[list[nn.Module], int] | None = None
) -> Body:
    """`opening` has layers that turn an input into a vector, and its size. Without, it is flat."""
    stem, features = opening or ([Flatten()] * spec.is_image, math.prod(spec.input_shape))
    if octaves := config.octaves_of(spec):
        features *= 2 + octaves
    latent, hidden = config.latent_size, config.hidden_size
    encoder = [*stem, *mlp(features, repeat(hidden, config.encoder_layers), latent, nn.LayerNorm)]
    if config.state_norm != "layer":
        encoder += [nn.LayerNorm(latent), nn.Tanh()]
    encoder += vector_blocks(config.blocks, latent, hidden)
    action_encoder, dynamics = vector_dynamics(
        config, latent, spec.action_size, continuous=spec.continuous, gated=config.gated_dynamics
    )
    return Body(encoder=nn.Sequential(*encoder), action_encoder=action_encoder, dynamics=dynamics)


def vector_dynamics(
    config: ModelConfig, latent: int, actions: int, *, continuous: bool, gated: bool
) -> tuple[nn.Module, nn.Module]:
    """An action's encoder, and the dynamics that take its result."""
    action, hidden = config.action_embedding or math.ceil(latent / 2), config.hidden_size
    action_encoder = [nn.Linear(actions, action), nn.LayerNorm(action), relu()]
    if config.state_norm == "layer":
        mix = [*mlp(latent + action, repeat(hidden, config.dynamics_layers), latent, nn.LayerNorm)]
    else:
        mix = _feed_forward(latent + action, hidden, latent, config.dynamics_layers)
    embed, refine = nn.Sequential(*action_encoder), vector_blocks(config.blocks, latent, hidden)
    if not gated:
        return embed, Dynamics(mix=mix, refine=refine)
    gains = GatedAction(embed, actions, hidden, may_be_zero=continuous)
    return gains, GatedDynamics(mix=mix, refine=refine, embedding=action)


def vector_blocks(count: int, width: int, hidden: int) -> list[nn.Module]:
    return [Residual(*_feed_forward(width, hidden, width)) for _ in range(count)]


def _feed_forward(inputs: int, hidden: int, outputs: int, layers: int = 1) -> list[nn.Module]:
    stack: list[nn.Module] = [nn.LayerNorm(inputs)]
    for done in range(layers):
        stack += [nn.Linear(hidden if done else inputs, hidden), relu()]
    return [*stack, nn.Linear(hidden, outputs)]
