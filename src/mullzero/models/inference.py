"""The network as the search sees it: decoded values, plain rewards and a final policy."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from mullzero.data.frame_cache import Frames
from mullzero.data.records import Array
from mullzero.errors import UsageError
from mullzero.models.arrays import import_arrays, to_tensor
from mullzero.models.distributions.gaussian import SquashedGaussian
from mullzero.models.encoders.named import Stacks, to_stacks
from mullzero.models.network import Network
from mullzero.search import Prediction
from mullzero.search.model import ArrayRoot, CompiledModel, Model

State = tuple[Tensor, ...]
Start = tuple[Model, Prediction] | tuple[CompiledModel, ArrayRoot]
"""The first two arguments of `search`."""

# A prime whose square fits an int64.
DICE_MODULUS = 2**31 - 1


class SearchModel:
    """Call `root` for real observations, and the model itself for imagined steps.

    A step is a pure function of state and action. The state holds:
    - the latent;
    - with a value prefix: the LSTM's two memories, the prefix and the depth;
    - with more than two value heads: dice, the random integer that picks two of them.
    """

    def __init__(self, network: Network, device: torch.device) -> None:
        self.network = network.eval().requires_grad_(False)
        self._weights = network.inference_weights()
        self._config = network.config
        self._draws_heads = network.config.value_heads > 2
        self._device = device

    def load(self, weights: Mapping[str, Array]) -> None:
        import_arrays(self._weights, weights, "weights")

    def begin(self, inputs: Frames, rng: np.random.Generator, *, valued: bool = True) -> Start:
        """Unless the root is to be `valued`, its value may be anything."""
        return self, self.root(inputs, rng)

    def needs_padding(self, roots: int) -> bool:
        """Whether a batch of this size should be one of few, as torch keeps a kernel for each."""
        return True

    def root(self, inputs: Frames, rng: np.random.Generator) -> Prediction:
        return self.encode(to_stacks(inputs, self._device), rng)

    def encode(self, inputs: Stacks, rng: np.random.Generator) -> Prediction:
        """`root`, for inputs that are on the device."""
        return self.start(self.latent(inputs), rng)

    def start(self, latent: Tensor, rng: np.random.Generator) -> Prediction:
        """`root`, for inputs that are encoded."""
        zero = torch.zeros(len(latent), device=self._device)
        state: State = (latent,)
        if self._config.value_prefix:
            memory = latent.new_zeros(len(latent), self._config.lstm_size)
            state += (memory, memory, zero, zero.long())
        if self._draws_heads:
            state += (to_tensor(rng.integers(DICE_MODULUS, size=len(latent)), self._device),)
        root, count = self._predict(state, zero), self._config.outcomes
        if not self.network.chance:
            return root
        return replace(root, outcomes=torch.zeros(len(latent), count, device=self._device))

    def __call__(self, parent: State, action: Tensor, outcome: Tensor | None = None) -> Prediction:
        network = self.network
        latent = network.advance(parent[0], network.encode_action(action))
        if outcome is None:
            if network.chance:
                raise UsageError(
                    "This model has chance, so a search must call model(state, action, outcome), "
                    "as docs/search.md describes. Or set model.outcomes=0."
                )
            return self._reach(latent, parent, action)
        # Each row takes both steps and keeps one, so that a CUDA graph can replay any mix.
        acts = outcome < 0
        resolved = network.resolve(parent[0], network.encode_outcome(outcome.clamp_min(0)))
        latent = torch.where(acts.view(-1, *[1] * (latent.ndim - 1)), latent, resolved)
        reached = self._reach(latent, parent, action)
        assert reached.discount is not None
        return replace(
            reached,
            value=reached.value + reached.reward * acts,
            reward=torch.where(acts, 0, reached.reward),
            discount=torch.where(acts, 1, reached.discount),
            outcomes=network.predict_outcomes(latent) * acts.unsqueeze(1),
        )

    def afterstate(self, latent: Tensor, action: Tensor) -> Prediction:
        """A step of a model of chance, in which every row acts."""
        latent = self.network.advance(latent, self.network.encode_action(action))
        reached = self._reach(latent, (latent,), action)
        return Prediction(
            state=reached.state,
            value=reached.value + reached.reward,
            policy=reached.policy,
            reward=torch.zeros(len(latent), device=self._device),
            outcomes=self.network.predict_outcomes(latent),
        )

    def outcome(self, afterstate: Tensor, outcome: Tensor) -> Prediction:
        """One in which chance moves in every row."""
        latent = self.network.resolve(afterstate, self.network.encode_outcome(outcome))
        return self._reach(latent, (afterstate,), outcome)

    def latent(self, inputs: Stacks) -> Tensor:
        return self.network.encode(inputs)

    def _reach(self, latent: Tensor, parent: State, action: Tensor) -> Prediction:
        network = self.network
        features = network.reward.opening(network.latent(latent))
        state: State = (latent,)
        if self._config.value_prefix:
            reward, prefix_state = self._reward_from_prefix(features, *parent[1:5])
            state += prefix_state
        else:
            reward = network.reward_scalar.decode(network.reward.ending(features))
        if self._draws_heads:
            state += (_roll(parent[-1], action),)
        prediction = self._predict(state, reward)
        if network.rules is None:
            return prediction
        turn, legal = network.predict_rules(latent)
        return replace(prediction, discount=turn, legal=legal)

    def _reward_from_prefix(
        self, features: Tensor, hidden: Tensor, cell: Tensor, parent_prefix: Tensor, depth: Tensor
    ) -> tuple[Tensor, State]:
        """The reward is what the prefix grew by. A node on the horizon hands on zeros."""
        head = self.network.reward
        assert head.lstm is not None
        hidden, cell = head.lstm(features, (hidden, cell))
        prefix = self.network.reward_scalar.decode(head.ending(hidden))
        depth = depth + 1
        goes_on = depth % self._config.prefix_horizon != 0
        kept = goes_on.unsqueeze(1).to(hidden.dtype)
        return prefix - parent_prefix, (hidden * kept, cell * kept, prefix * goes_on, depth)

    def _predict(self, state: State, reward: Tensor) -> Prediction:
        heads, policy = self.network.predict(state[0])
        if self.network.spec.continuous:
            gaussian = SquashedGaussian.from_outputs(policy)
            policy = torch.cat([gaussian.mean, gaussian.std], dim=1)
        value = self.network.value_scalar.decode(heads)
        if self._draws_heads:
            value = value.gather(0, _two_of(len(heads), dice=state[-1]))
        return Prediction(state=state, value=value.amin(0), policy=policy.float(), reward=reward)


def _roll(dice: Tensor, action: Tensor) -> Tensor:
    """A child's dice, by modular squaring. The action goes in, so that siblings draw apart."""
    # Not its last bits, which depend on the size of the batch.
    salt = (action[:, 0] * 256).round().long() if action.is_floating_point() else action
    return ((dice + salt) % DICE_MODULUS).square() % DICE_MODULUS


def _two_of(count: int, dice: Tensor) -> Tensor:
    """Two different numbers below `count` for each of the dice, [2, B]."""
    first = dice % count
    return torch.stack([first, (first + 1 + dice // count % (count - 1)) % count])
