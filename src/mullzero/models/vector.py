"""The body for vector observations and flattened images."""

import math

from torch import nn

from mullzero.config.model import ModelConfig
from mullzero.models.body import Body
from mullzero.models.layers import Dynamics, Flatten, Residual, mlp, relu
from mullzero.spec import EnvSpec


def vector_body(spec: EnvSpec, config: ModelConfig) -> Body:
    latent, hidden = config.latent_size, config.hidden_size
    action = config.action_embedding or math.ceil(latent / 2)
    return Body(
        encoder=nn.Sequential(
            *([Flatten()] if spec.is_image else []),
            *mlp(
                math.prod(spec.input_shape), [hidden] * config.encoder_layers, latent, nn.LayerNorm
            ),
            nn.LayerNorm(latent),
            nn.Tanh(),
            *vector_blocks(config.blocks, latent, hidden),
        ),
        action_encoder=nn.Sequential(
            nn.Linear(spec.action_size, action), nn.LayerNorm(action), relu()
        ),
        dynamics=Dynamics(
            mix=_feed_forward(latent + action, hidden, latent),
            refine=vector_blocks(config.blocks, latent, hidden),
        ),
    )


def vector_blocks(count: int, width: int, hidden: int) -> list[nn.Module]:
    return [Residual(*_feed_forward(width, hidden, width)) for _ in range(count)]


def _feed_forward(inputs: int, hidden: int, outputs: int) -> list[nn.Module]:
    return [nn.LayerNorm(inputs), nn.Linear(inputs, hidden), relu(), nn.Linear(hidden, outputs)]
