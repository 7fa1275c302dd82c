"""The whole network: a body, and heads that fit it."""

import math
import threading
from dataclasses import replace

import torch
from torch import Tensor, nn

from mullzero.config.model import ModelConfig
from mullzero.errors import UsageError
from mullzero.models.body import Body, import_body
from mullzero.models.convolutional import convolutional_body
from mullzero.models.distributions.scalars import value_and_reward
from mullzero.models.encoders.input_choice import as_one_vector, input_layer
from mullzero.models.encoders.inputs import Inputs
from mullzero.models.encoders.joint import array_features, joint_encoder
from mullzero.models.encoders.named import Stacks, blank_stacks
from mullzero.models.heads import Consistency, Heads
from mullzero.models.layers import MinMaxScale, UnitScale
from mullzero.models.reconstruction import Reconstruction
from mullzero.models.vector import vector_body
from mullzero.spec import EnvSpec

TURNS = 3
"""A game's `rules` head has logits of the turns -1, 0 and 1, and then one for each move."""

_LEARNER_ONLY = "consistency.", "sketch."
_default_generator_lock = threading.Lock()


class Network(nn.Module):
    """Heads give raw outputs, which `value_scalar`, `reward_scalar` and the policy interpret.

    Without `dynamics` it can only `encode` and `predict`, and lacks all that imagined steps need.
    """

    def __init__(
        self, spec: EnvSpec, config: ModelConfig, device: torch.device, *, dynamics: bool = True
    ) -> None:
        super().__init__()
        self.spec = spec
        self.config = config
        self.has_dynamics = dynamics
        self.value_scalar, self.reward_scalar = value_and_reward(config, device)

        body = _make_body(spec, config)
        self.inputs = input_layer(spec, config, named=body.named)
        self.state_shape = _state_shape(body, self.inputs, spec, steps=dynamics)
        self.encoder = body.encoder
        if dynamics:
            self.action_encoder = body.action_encoder
            self.dynamics = body.dynamics
        self.state_norm = {False: None, True: MinMaxScale(), "layer": UnitScale()}[
            config.state_norm
        ]

        heads = Heads(config, self.state_shape)
        policy_size = spec.action_size * (2 if spec.continuous else 1)
        self.torso = heads.torso()
        if dynamics:
            self.reward = heads.reward(self.reward_scalar.size)
        self.policy = heads.plain(policy_size, zero=True, size=config.policy_head_size)
        zero = not spec.continuous or config.scalar_head == "logarithmic"
        self.values = nn.ModuleList(
            heads.plain(self.value_scalar.size, zero=zero) for _ in range(config.value_heads)
        )
        self.cell_policy = None if dynamics or spec.continuous else heads.per_cell(policy_size)
        learns_turns = dynamics and spec.has_turns
        self.rules = heads.plain(TURNS + spec.action_size, zero=True) if learns_turns else None
        projects = dynamics and config.consistency == "projected"
        self.consistency = Consistency(config, self.state_shape) if projects else None
        cameras = [
            part for part in spec.parts if part.is_camera and config.sketch_waves and dynamics
        ]
        state_size = math.prod(self.state_shape)
        self.sketch = Reconstruction(cameras, state_size, config.sketch_waves) if cameras else None

    def encode(self, inputs: Stacks) -> Tensor:
        """Stacks of raw frames [B, *spec.input_shape] to states. Records come as a dict."""
        return self.normalize(self.encoder(self.inputs(inputs)))

    def encode_action(self, action: Tensor) -> Tensor:
        """Actions, int64 [B] or float [B, D], to what `advance` takes."""
        if not self.spec.continuous:
            choices = torch.arange(self.spec.action_size, device=action.device)
            action = (action.unsqueeze(1) == choices).float()
        encoded: Tensor = self.action_encoder(action)
        return encoded

    def advance(self, state: Tensor, encoded_action: Tensor) -> Tensor:
        return self.normalize(self.dynamics(state, encoded_action))

    def predict(self, state: Tensor) -> tuple[Tensor, Tensor]:
        """The outputs of all the value heads [V, B, size], and of the policy head."""
        shared = self.torso(state)
        values, policy = torch.stack([head(shared) for head in self.values]), self.policy(shared)
        return values, policy if self.cell_policy is None else policy + self.cell_policy(shared)

    def predict_rules(self, state: Tensor) -> tuple[Tensor, Tensor]:
        """Of a game's imagined state: the expected turn [B], and each move's chance to be legal."""
        assert self.rules is not None
        outputs: Tensor = self.rules(state).float()
        turns = outputs[:, :TURNS].softmax(-1)
        return turns[:, 2] - turns[:, 0], outputs[:, TURNS:].sigmoid()

    def inference_weights(self) -> dict[str, Tensor]:
        """The live tensors that acting needs, by name."""
        tensors = self.state_dict()
        return {name: tensors[name] for name in tensors if not name.startswith(_LEARNER_ONLY)}

    def normalize(self, state: Tensor) -> Tensor:
        return state if self.state_norm is None else self.state_norm(state)


def build_network(
    spec: EnvSpec, config: ModelConfig, *, device: torch.device, seed: int, dynamics: bool = True
) -> Network:
    """A network whose weights depend on the seed alone, and not on the device."""
    # Layers can only draw their weights from torch's default generator, so it is borrowed.
    with _default_generator_lock, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return Network(spec, config, device, dynamics=dynamics).to(device)


def _make_body(spec: EnvSpec, config: ModelConfig) -> Body:
    if config.factory:
        return import_body(config.factory, as_one_vector(spec), config)
    if spec.is_record:
        return replace(vector_body(spec, config, joint_encoder(spec, config)), named=True)
    if not spec.is_image:
        return vector_body(spec, config)
    if config.image_state == "grid" and not config.flatten_images:
        return convolutional_body(spec, config)
    (shape,) = spec.input_shapes.values()
    return vector_body(spec, config, array_features(spec.parts[0], shape, spec, config))


@torch.no_grad()
def _state_shape(body: Body, inputs: Inputs, spec: EnvSpec, *, steps: bool) -> tuple[int, ...]:
    """Found by encoding, and by one step if it `steps`, which also checks a user's body."""
    parts = nn.ModuleList([body.encoder, body.action_encoder, body.dynamics]).eval()
    state = next_state = body.encoder(inputs(blank_stacks(spec, 2)))
    if steps:
        next_state = body.dynamics(state, body.action_encoder(torch.eye(2, spec.action_size)))
    parts.train()
    if state.ndim not in (2, 4) or len(state) != 2 or next_state.shape != state.shape:
        raise UsageError(
            f"For 2 inputs, the encoder of model.factory gave {list(state.shape)} and its dynamics "
            f"{list(next_state.shape)}. Both must give the same [2, L] or [2, C, H, W]."
        )
    return tuple(state.shape[1:])
