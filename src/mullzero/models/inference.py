"""The network as the search sees it: decoded values, plain rewards and a final policy."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from mullzero.models.arrays import import_arrays, to_tensor
from mullzero.models.gaussian import SquashedGaussian
from mullzero.models.lowering import Lowering
from mullzero.models.network import Network
from mullzero.records import Array
from mullzero.search import Prediction

State = tuple[Tensor, ...]
"""The latent, channels last. With a value prefix: also the LSTM's memory, the prefix, the depth."""

# A CPU encodes images in groups of this many input values, whose activations stay in its cache.
_CACHED_INPUT_VALUES = 2_000_000
# Pairs of value heads drawn at once. Successive calls take them in turn.
_HEAD_PAIRS = 64


class SearchModel:
    """Call `root` for real observations, and the model itself for imagined steps."""

    def __init__(self, network: Network, dtype: torch.dtype, device: torch.device) -> None:
        network.eval().requires_grad_(False)
        self._weights = network.inference_weights()
        self._lowering = Lowering(network, dtype)
        self._network = self._lowering.network
        self._config = network.config
        self._device = device
        self._head_pairs = torch.zeros(_HEAD_PAIRS, 2, dtype=torch.int64, device=device)
        self._head_pairs[:, 1] = 1

    def load(self, weights: Mapping[str, Array]) -> None:
        import_arrays(self._weights, weights, "weights")
        self._lowering.refresh()

    def draw_value_heads(self, rng: np.random.Generator) -> None:
        """Choose the two heads that each coming call takes the lower of, if there are more."""
        if self._config.value_heads > 2:
            order = rng.random((_HEAD_PAIRS, self._config.value_heads)).argsort(axis=1)
            self._head_pairs.copy_(to_tensor(order[:, :2], self._device))

    def root(self, inputs: Array) -> Prediction:
        latent = self._encode(to_tensor(inputs, self._device))
        zero = torch.zeros(len(latent), device=self._device)
        if not self._config.value_prefix:
            return self._predict(latent, zero, ())
        memory = latent.new_zeros(len(latent), self._config.lstm_size)
        return self._predict(latent, zero, (memory, memory, zero, zero.long()))

    def __call__(self, state: State, action: Tensor) -> Prediction:
        network = self._network
        latent = state[0] if state[0].ndim == 2 else state[0].movedim(-1, 1)
        latent = network.advance(latent, network.encode_action(action))
        features = network.reward.opening(latent)
        if self._config.value_prefix:
            return self._predict(latent, *self._reward_from_prefix(features, state[1:]))
        reward = network.reward_scalar.decode(network.reward.ending(features))
        return self._predict(latent, reward, ())

    def _encode(self, inputs: Tensor) -> Tensor:
        group = max(1, _CACHED_INPUT_VALUES // inputs[0].numel())
        if self._device.type != "cpu" or len(inputs) <= group:
            return self._network.encode(inputs)
        return torch.cat([self._network.encode(part) for part in inputs.split(group)])

    def _reward_from_prefix(self, features: Tensor, parent: State) -> tuple[Tensor, State]:
        """The reward is what the prefix grew by. A node on the horizon hands on zeros."""
        head, (hidden, cell, parent_prefix, depth) = self._network.reward, parent
        assert head.lstm is not None
        hidden, cell = head.lstm(features, (hidden, cell))
        prefix = self._network.reward_scalar.decode(head.ending(hidden))
        depth = depth + 1
        goes_on = depth % self._config.prefix_horizon != 0
        kept = goes_on.unsqueeze(1).to(hidden.dtype)
        return prefix - parent_prefix, (hidden * kept, cell * kept, prefix * goes_on, depth)

    def _predict(self, latent: Tensor, reward: Tensor, prefix_state: State) -> Prediction:
        values, policy = self._network.predict(latent)
        if self._network.spec.continuous:
            gaussian = SquashedGaussian.from_outputs(policy)
            policy = torch.cat([gaussian.mean, gaussian.std], dim=1)
        return Prediction(
            state=(latent if latent.ndim == 2 else latent.movedim(1, -1), *prefix_state),
            value=self._lower_value(values),
            policy=policy.float(),
            reward=reward,
        )

    def _lower_value(self, outputs: Tensor) -> Tensor:
        if len(outputs) > 2:
            # The pairs turn over on the device, so that a captured CUDA graph varies them too.
            outputs = outputs[self._head_pairs[0]]
            self._head_pairs.copy_(self._head_pairs.roll(-1, dims=0))
        return self._network.value_scalar.decode(outputs).amin(0)
