"""The default vector network in JAX, with the same weights, and mctx's search over it."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import mctx
import numpy as np
import torch
from torch import nn

from mullzero.models import Network
from mullzero.models.distributions.scalars import EPSILON, Categorical
from mullzero.search import SearchConfig


def mctx_planner(network: Network, config: SearchConfig, discount: float) -> Callable:
    """From inputs and a key to actions, policies, root values and the network's own values.

    The weights are constants of the compiled code, which is mctx's fastest case.
    """
    with torch.no_grad():
        actions = network.encode_action(torch.arange(network.spec.action_size)).numpy()
        # The standardiser is affine, so two points give it.
        offset, one = network.inputs(torch.eye(2)[1, :, None].expand(2, *network.spec.input_shape))
    offset, gain = offset.numpy(), (one - offset).numpy()

    def predict(state):
        value = _decode(network.value_scalar, _apply(network.values[0], state))
        return {"value": value, "prior_logits": _apply(network.policy, state)}

    def step(_weights, _key, action, state):
        joined = jnp.concatenate([state, jnp.asarray(actions)[action]], axis=1)
        state = state + _apply(network.dynamics.mix, joined)
        reward = _decode(network.reward_scalar, _apply(network.reward.ending, state))
        discounts = jnp.full(len(state), discount)
        return mctx.RecurrentFnOutput(reward=reward, discount=discounts, **predict(state)), state

    @jax.jit
    def plan(inputs, key, gumbel_scale=1.0):
        state = _apply(network.encoder, inputs * gain + offset)
        root = mctx.RootFnOutput(embedding=state, **predict(state))
        found = mctx.gumbel_muzero_policy(
            (),
            key,
            root,
            step,
            config.simulations,
            max_num_considered_actions=config.candidates,
            qtransform=partial(
                mctx.qtransform_completed_by_mix_value, epsilon=config.q_range_floor
            ),
            gumbel_scale=gumbel_scale,
        )
        return found.action, found.action_weights, found.search_tree.node_values[:, 0], root.value

    return plan


def _apply(module: nn.Module, x):
    if isinstance(module, nn.Sequential):
        for layer in module:
            x = _apply(layer, x)
        return x
    if isinstance(module, nn.Linear | nn.LayerNorm):
        weight, bias = module.weight.numpy(force=True), module.bias.numpy(force=True)
        if isinstance(module, nn.Linear):
            return x @ np.ascontiguousarray(weight.T) + bias
        return jax.nn.standardize(x, epsilon=module.eps) * weight + bias
    return {nn.ReLU: jax.nn.relu, nn.Tanh: jnp.tanh}[type(module)](x)


def _decode(scalar: Categorical, outputs):
    y, half = jax.nn.softmax(outputs) @ scalar.atoms.numpy(), 0.5 + EPSILON
    w = y / (jnp.sqrt(jnp.abs(y) * EPSILON + half**2) + half)
    return (jnp.abs(w) + 2) * w
