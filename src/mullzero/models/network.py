"""The whole network: a body, and heads that fit it."""

import math
import threading
from dataclasses import replace

import torch
from torch import Tensor, nn

from mullzero.config.model import ModelConfig
from mullzero.errors import UsageError
from mullzero.models.body import Body, import_body
from mullzero.models.chance import Chance, Posterior
from mullzero.models.convolutional import convolutional_body
from mullzero.models.distributions.scalars import value_and_reward
from mullzero.models.encoders.input_choice import as_one_vector, input_layer
from mullzero.models.encoders.inputs import Inputs
from mullzero.models.encoders.joint import array_features, joint_encoder
from mullzero.models.encoders.named import Stacks, blank_stacks
from mullzero.models.heads import Consistency, Heads
from mullzero.models.layers import MinMaxScale, RunningMean, UnitScale
from mullzero.models.observation_model import observation_dynamics
from mullzero.models.reconstruction import (
    CameraReconstruction,
    Reconstruction,
    VectorReconstruction,
)
from mullzero.models.vector import vector_body
from mullzero.spec import EnvSpec

TURNS = 3
"""The `rules` head has logits of the turns -1, 0 and 1, and then one for each discrete action."""

_END_HEAD_SIZE = 32
"""Of a `rules` head that has no moves to judge, and would else take a fifth of a simulation."""
_LEAST_SURVIVAL = 0.2
_LEARNER_ONLY = "consistency.", "sketch.", "posterior."
_default_generator_lock = threading.Lock()


class Network(nn.Module):
    """Heads give raw outputs, which `value_scalar`, `reward_scalar` and the policy interpret.

    Without `dynamics` it can only `encode` and `predict`, and lacks all that imagined steps need.
    With `chance`, `advance` gives an afterstate, whose reward and value add up to the action's.
    If it predicts observations, a state is the latent and then, on the same axis, the flags.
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
        self.predicts_observations = dynamics and config.predicts_observations
        self.encodes_each_step = self.predicts_observations or not dynamics
        self.state_shape = _state_shape(body, self.inputs, spec, steps=not self.encodes_each_step)
        self.encoder, latent = body.encoder, self.state_shape
        if self.predicts_observations:
            self._flag_shape, self._width = _flag_shape(self.inputs, spec, latent), latent[0]
            flags = self._flag_shape if len(latent) > 1 else (math.prod(self._flag_shape),)
            self.action_encoder, self.dynamics = observation_dynamics(
                spec, config, flags, latent[0]
            )
            self.state_shape = (latent[0] + flags[0], *latent[1:])
        elif dynamics:
            self.action_encoder = body.action_encoder
            self.dynamics = body.dynamics
        self.state_norm = {False: None, True: MinMaxScale(), "layer": UnitScale()}[
            config.state_norm
        ]

        heads = Heads(config, latent)
        policy_size = spec.action_size * (2 if spec.continuous else 1)
        self.torso = heads.torso()
        if dynamics:
            self.reward = heads.reward(self.reward_scalar.size)
        self.policy = heads.plain(policy_size, zero=True, size=config.policy_head_size)
        zero = not spec.continuous or config.scalar_head == "logarithmic"
        self.values = nn.ModuleList(
            heads.plain(self.value_scalar.size, zero=zero) for _ in range(config.value_heads)
        )
        has_cells = self.encodes_each_step and not spec.continuous
        self.cell_policy = heads.per_cell(policy_size) if has_cells else None
        learns_rules = dynamics and config.learns_rules(spec)
        moves, size = (0, _END_HEAD_SIZE) if spec.continuous else (spec.action_size, None)
        self.rules = heads.plain(TURNS + moves, zero=True, size=size) if learns_rules else None
        has_chance = dynamics and config.outcomes
        self.chance = Chance(config, latent) if has_chance else None
        self.posterior = Posterior(config, latent) if has_chance else None
        is_cautious = dynamics and config.caution
        self.error = RunningMean() if is_cautious else None  # of the value, in training
        projects = dynamics and config.consistency == "projected"
        self.consistency = Consistency(config, self.state_shape) if projects else None
        state_size = math.prod(self.state_shape)
        self.sketch = _reconstruction(spec, config, self.inputs, state_size) if dynamics else None

    def encode(self, inputs: Stacks) -> Tensor:
        """Stacks of raw frames [B, *spec.input_shape] to states. Records come as a dict."""
        return self.encode_scaled(self.inputs(inputs))

    def encode_scaled(self, scaled: Tensor) -> Tensor:
        """`encode`, for what the `inputs` layer gives."""
        latent = self.normalize(self.encoder(scaled))
        if not self.predicts_observations:
            return latent
        return torch.cat([latent, scaled if latent.ndim > 2 else scaled.flatten(1)], 1)

    def encode_action(self, action: Tensor) -> Tensor:
        """Actions, int64 [B] or float [B, D], to what `advance` takes."""
        if not self.spec.continuous:
            action = one_hot(action, self.spec.action_size)
        encoded: Tensor = self.action_encoder(action)
        return encoded

    def advance(self, state: Tensor, encoded_action: Tensor) -> Tensor:
        if self.predicts_observations:
            return self.advance_flags(state, encoded_action)[0]
        return self.normalize(self.dynamics(state, encoded_action))

    def advance_flags(self, state: Tensor, encoded_action: Tensor) -> tuple[Tensor, Tensor]:
        """`advance` where it predicts observations, and the logits of the new state's flags."""
        logits, change = self.dynamics(state[:, self._width :], encoded_action)
        # Values must not bend the flags, which would then be no position.
        flags = (logits.detach() if logits.requires_grad else logits).sigmoid()
        latent = self.normalize(self.encoder(flags.reshape(-1, *self._flag_shape)))
        return torch.cat([latent + change, flags], 1), logits

    def encode_outcome(self, outcome: Tensor) -> Tensor:
        """Outcomes, int64 [B], to what `resolve` takes."""
        assert self.chance is not None
        encoded: Tensor = self.chance.outcome_encoder(one_hot(outcome, self.config.outcomes))
        return encoded

    def resolve(self, afterstate: Tensor, encoded_outcome: Tensor) -> Tensor:
        assert self.chance is not None
        return self.normalize(self.chance.dynamics(afterstate, encoded_outcome))

    def predict_outcomes(self, afterstate: Tensor) -> Tensor:
        """Their chances, [B, C]."""
        assert self.chance is not None
        chances: Tensor = self.chance.prior(afterstate).float().softmax(-1)
        return chances

    def latent(self, state: Tensor) -> Tensor:
        """The part of a state that the heads read."""
        return state[:, : self._width] if self.predicts_observations else state

    def predict(self, state: Tensor) -> tuple[Tensor, Tensor]:
        """The outputs of all the value heads [V, B, size], and of the policy head."""
        shared = self.torso(self.latent(state))
        values, policy = self.predict_values(shared), self.policy(shared)
        return values, policy if self.cell_policy is None else policy + self.cell_policy(shared)

    def predict_values(self, shared: Tensor) -> Tensor:
        """From what the `torso` gives."""
        return torch.stack([head(shared) for head in self.values])

    def predict_rules(self, state: Tensor) -> tuple[Tensor, Tensor | None]:
        """Of an imagined state: the expected turn [B], and each action's chance to be legal."""
        assert self.rules is not None
        outputs: Tensor = self.rules(self.latent(state)).float()
        turns = outputs[:, :TURNS].softmax(-1)
        legal = None if self.spec.continuous else outputs[:, TURNS:].sigmoid()
        if self.config.tells_ends_apart(self.spec):
            return turns[:, 2] - turns[:, 0], legal
        # The value already counts a risk of ending, so only an end that is likely cuts the line.
        return (turns[:, 2] / _LEAST_SURVIVAL).clamp_max(1), legal

    def stepping_parts(self) -> list[nn.Module]:
        """Those that give a simulation its state."""
        parts = [self.encoder] if self.encodes_each_step else []
        parts += [self.dynamics] if self.has_dynamics else []
        return parts + ([self.chance] if self.chance else [])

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


def one_hot(index: Tensor, size: int) -> Tensor:
    return (index.unsqueeze(1) == torch.arange(size, device=index.device)).float()


def _flag_shape(inputs: Inputs, spec: EnvSpec, latent: tuple[int, ...]) -> tuple[int, ...]:
    shape = () if spec.is_record else tuple(inputs(blank_stacks(spec, 1)).shape[1:])
    if not shape or inputs.moments_shape[1] or latent[1:] not in ((), shape[1:]):
        raise UsageError(
            "model.consistency=observation needs one array of flags, with "
            "model.normalize_observations=false and model.downsample=0. Or set it to projected."
        )
    return shape


def _reconstruction(
    spec: EnvSpec, config: ModelConfig, inputs: Inputs, state_size: int
) -> Reconstruction | None:
    if config.reconstructs_vectors and not spec.has_pictures:
        return VectorReconstruction(inputs(blank_stacks(spec, 1)), state_size)
    cameras = [part for part in spec.parts if part.is_camera and config.sketch_waves]
    return CameraReconstruction(cameras, state_size, config.sketch_waves) if cameras else None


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
