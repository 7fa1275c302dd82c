"""The unrolled loss. Tensors here have the unroll axis first: [K, B] or [K+1, B]."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from mullzero.algorithm.unroll import Unrolled, flag_loss
from mullzero.algorithm.user_parts import UserLossTerm
from mullzero.config.training import LossConfig
from mullzero.models.distributions.factored import FactoredPolicy
from mullzero.models.distributions.gaussian import SquashedGaussian
from mullzero.models.distributions.scalars import Scalar
from mullzero.models.encoders.named import Stacks
from mullzero.models.network import TURNS, Network

LEAST_PRIORITY = 1e-6
_LEAST_SPREAD = 0.3
_SMALL_DISTANCE = 0.03
_INFORMATION_PRICE = 0.01
"""Of each nat by which an outcome surprises its prior. At 0.1, outcomes stay blurred."""
_DRAWS_TO_SHARE = 100
"""So many draws are precise enough to serve every position."""


@dataclass(frozen=True, kw_only=True)
class BatchTensors:
    """A batch on the device. The targets have the unroll axis first: [K, B] or [K+1, B]."""

    frames: Stacks  # [B, S+K, *frame_shape], or each array of a record so
    weight: Tensor  # [B]
    action: Tensor
    reward: Tensor
    value: Tensor
    policy: Tensor
    candidates: Tensor
    chosen: Tensor
    reward_mask: Tensor
    consistency_mask: Tensor
    value_mask: Tensor
    policy_mask: Tensor
    turn: Tensor | None = None
    legal: Tensor | None = None
    afterstate_value: Tensor | None = None


@dataclass(frozen=True, kw_only=True)
class LossOutput:
    loss: Tensor  # the scalar to minimise
    priorities: Tensor  # [B]
    metrics: dict[str, Tensor]  # scalars


@dataclass(frozen=True, kw_only=True)
class Loss:
    config: LossConfig
    continuous: bool
    choices: tuple[int, ...] = ()
    compares_directly: bool = False
    outcomes: int = 0
    user_terms: tuple[UserLossTerm, ...] = ()

    def noise_shapes(self, targets: BatchTensors) -> dict[str, tuple[int, ...]]:
        """The standard normal numbers that a call needs."""
        shapes = {"outcomes": (*targets.reward.shape, self.outcomes)} if self.outcomes else {}
        draws, (*positions, size) = self.config.entropy_draws, targets.chosen.shape
        if self.continuous and (dimensions := size - sum(self.choices)):
            shapes["entropy"] = (
                draws,
                *(positions if draws < _DRAWS_TO_SHARE else (1, 1)),
                dimensions,
            )
        return shapes

    def __call__(
        self,
        outputs: Unrolled,
        targets: BatchTensors,
        network: Network,
        noise: Mapping[str, Tensor],
    ) -> LossOutput:
        """Each term is masked, summed over the unroll, weighted by sample and divided by K·B.

        With no unroll there are only a value and a policy, divided by B.
        """
        config, values, rewards = self.config, network.value_scalar, network.reward_scalar
        share = targets.weight / (targets.reward.numel() or len(targets.weight))

        def total(term: Tensor, mask: Tensor) -> Tensor:
            return term.flatten().dot((mask * share).flatten())

        policy_terms, entropies = self._policy(outputs.policy, targets, noise)
        value = total(self._value(values, outputs.value, targets.value), targets.value_mask)
        policy = total(policy_terms, targets.policy_mask)
        loss, further = config.value_weight * value, {}
        if len(targets.reward):
            reward = total(rewards.loss(outputs.reward, targets.reward), targets.reward_mask)
            if outputs.chance:
                expected = rewards.loss(outputs.chance.reward, targets.reward)
                reward = reward + total(expected, targets.reward_mask)
            consistency = total(outputs.mismatch, targets.consistency_mask)
            if self.compares_directly:
                consistency = _direct_consistency(consistency, outputs.variance)
            loss = (
                loss.add(reward, alpha=config.reward_weight)
                .add(policy, alpha=config.policy_weight)
                .add(consistency, alpha=config.consistency_weight)
            )
            further = {"reward_loss": reward, "consistency_loss": consistency}
        else:
            loss = loss.add(policy, alpha=config.policy_weight)
        if outputs.rules is not None:
            rules = total(_turn(outputs.rules[..., :TURNS], targets), targets.reward_mask)
            if targets.legal is not None:
                legal = _legal(outputs.rules[..., TURNS:], targets.legal)
                rules = rules + total(legal, targets.policy_mask[1:])
            loss, further["rules_loss"] = loss.add(rules, alpha=config.reward_weight), rules
        if chance := outputs.chance:
            assert targets.afterstate_value is not None
            errors = self._value(values, chance.value, targets.afterstate_value)
            afterstate = total(errors, targets.value_mask[1:])
            surprise = _divergence(chance.posterior.detach(), chance.prior)
            information = _divergence(chance.posterior, chance.prior.detach())
            outcome = total(surprise, targets.consistency_mask)
            price = _INFORMATION_PRICE * total(information, targets.consistency_mask)
            loss = loss.add(afterstate, alpha=config.value_weight) + outcome + price
            further |= {"afterstate_loss": afterstate, "outcome_loss": outcome}
        if outputs.reconstruction is not None:
            reached = functional.pad(targets.consistency_mask, (0, 0, 1, 0), value=True)
            reconstruction = total(outputs.reconstruction, reached)
            loss = loss.add(reconstruction, alpha=config.sketch_weight)
            further["sketch_loss"] = reconstruction
        if bonus := config.entropy_weight if self.continuous else config.discrete_entropy_weight:
            loss = loss.sub(total(entropies, targets.policy_mask), alpha=bonus)
        for user_term in self.user_terms:
            term, user_metrics = user_term(outputs, targets, network)
            loss, further = loss + term, further | user_metrics

        with torch.no_grad():
            error = (values.decode(outputs.value[:, 0]).amin(0) - targets.value[0]).abs()
            counted = targets.policy_mask.flatten().float()
            metrics = {
                "loss": loss,
                "value_loss": value,
                "policy_loss": policy,
                "policy_entropy": entropies.flatten().dot(counted) / counted.sum().clamp_min(1),
                "value_error": error.mean(),
                "clipped_targets": _count_clipped(targets, values, rewards),
                **further,
            } | _model_metrics(outputs, targets.consistency_mask)
        return LossOutput(loss=loss, priorities=error + LEAST_PRIORITY, metrics=metrics)

    def _value(self, values: Scalar, outputs: Tensor, target: Tensor) -> Tensor:
        """The mean over the heads [V, K+1, B, size]."""
        losses = values.loss(outputs, target)
        tau = self.config.iql_weight
        if tau is None:
            return losses.sum(0) * (0.5 / len(outputs))
        too_low = values.decode(outputs.detach()) <= target
        return (losses * torch.where(too_low, tau, 1 - tau)).mean(0)

    def _policy(
        self, outputs: Tensor, targets: BatchTensors, noise: Mapping[str, Tensor]
    ) -> tuple[Tensor, Tensor]:
        """The loss and the entropy at each position."""
        if not self.continuous:
            log_p = outputs.log_softmax(-1)
            return -(targets.policy * log_p).sum(-1), -(log_p.exp() * log_p).sum(-1)
        policy: FactoredPolicy | SquashedGaussian
        if self.choices:
            policy = FactoredPolicy.from_outputs(outputs, self.choices)
            entropy = policy.entropy(noise.get("entropy"))
        else:
            policy = SquashedGaussian.from_outputs(outputs)
            entropy = policy.entropy(noise["entropy"])
        kind = self.config.continuous_policy
        if kind == "chosen" or (kind == "auto" and targets.chosen.shape[-1] > 1):
            return -policy.log_prob(targets.chosen), entropy
        log_p = policy.log_prob(targets.candidates.movedim(2, 0).contiguous())
        return -(targets.policy.movedim(2, 0) * log_p).sum(0), entropy


def _count_clipped(targets: BatchTensors, values: Scalar, rewards: Scalar) -> Tensor:
    clipped_values = (targets.value.abs() > values.limit) & targets.value_mask
    clipped_rewards = (targets.reward.abs() > rewards.limit) & targets.reward_mask
    return (clipped_values.sum() + clipped_rewards.sum()).float()


def _turn(logits: Tensor, targets: BatchTensors) -> Tensor:
    assert targets.turn is not None
    is_turn = targets.turn.unsqueeze(-1) == torch.arange(-1, TURNS - 1, device=logits.device)
    return -(logits.log_softmax(-1) * is_turn).sum(-1)


def _legal(logits: Tensor, legal: Tensor) -> Tensor:
    # Summed they would drown all else in a game of many moves, and averaged each would vanish.
    return flag_loss(logits, legal) / float(logits.shape[-1] ** 0.5)


def _divergence(log_p: Tensor, log_q: Tensor) -> Tensor:
    """Kullback and Leibler's, of q from p."""
    return (log_p.exp() * (log_p - log_q)).sum(-1)


def _direct_consistency(distance: Tensor, variance: Tensor) -> Tensor:
    """The logarithm eases the pull where chance leaves an error that no model could remove.

    The hinge is there because states would agree best if they were all the same.
    """
    shortfall = (_LEAST_SPREAD - (variance + 1e-4).sqrt()).clamp_min(0).mean()
    return _SMALL_DISTANCE * (distance / _SMALL_DISTANCE).log1p() + shortfall


def _model_metrics(outputs: Unrolled, reached: Tensor) -> dict[str, Tensor]:
    """How much states differ, and the model's errors as shares of that."""
    variance = outputs.variance.mean()
    metrics = {"latent_spread": variance.sqrt()}
    if not len(reached):
        return metrics
    errors = (outputs.distance * reached).sum(1) / (reached.sum(1) * variance + 1e-12)
    return metrics | {"model_error_first": errors[0], "model_error_last": errors[-1]}
