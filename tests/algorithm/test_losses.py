"""The batched loss against an oracle that takes one sample and one step at a time."""

import copy
import math
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
import torch
from models.cases import ARM, GRID, PREFIX, STEERING, VECTOR, make_trainer, random_batch, scramble
from torch import distributions

WEIGHTS = {"value_weight": 0.7, "policy_weight": 1.3, "reward_weight": 0.9, "entropy_weight": 0.2}


def h(x):
    return math.copysign(math.sqrt(abs(x) + 1) - 1, x) + 0.001 * x


def scalar_loss(config, outputs, target, limit):
    if config.scalar_head == "symlog":
        return (outputs[0] - math.copysign(math.log1p(abs(target)), target)) ** 2 / 2
    place = (np.clip(h(target) / h(limit), -1, 1) + 1) / 2 * (len(outputs) - 1)
    below = min(int(place), len(outputs) - 2)
    log_p = outputs.log_softmax(0)
    return -(1 - place + below) * log_p[below] - (place - below) * log_p[below + 1]


def squashed_log_prob(outputs, action):
    x, y = outputs.chunk(2)
    normal = distributions.Normal(5 * torch.tanh(x / 5), torch.log1p(torch.exp(y + 1)) + 0.1)
    action = action(normal) if callable(action) else torch.tensor(action)
    squashed = distributions.TransformedDistribution(normal, distributions.TanhTransform())
    return squashed.log_prob(action.clamp(-0.999, 0.999)).sum(-1)


def policy_loss(spec, loss, outputs, target):
    if not spec.continuous:
        return -(torch.tensor(target["policy"]) * outputs.log_softmax(0)).sum()
    kind = loss.get("continuous_policy", "candidates" if spec.action_size == 1 else "chosen")
    if kind == "chosen":
        return -squashed_log_prob(outputs, target["chosen"])
    log_p = squashed_log_prob(outputs, target["candidates"])
    return -(torch.tensor(target["policy"]) * log_p).sum()


def value_loss(network, loss, outputs, target):
    tau, total = loss.get("iql_weight", 0.5), 0
    for head in outputs:
        weight = tau if network.value_scalar.decode(head.detach()) <= target else 1 - tau
        total += weight * scalar_loss(network.config, head, target, network.config.value_limit)
    return total / len(outputs)


def sample_terms(network, loss, frames, targets, noise):
    """Yields (name, term) for each unmasked term of one sample."""
    spec, config = network.spec, network.config

    def observe(k):
        return network.encode(torch.tensor(np.concatenate(frames[k : k + spec.frame_stack]))[None])

    state, memory = observe(0), None
    for k in range(len(targets.value)):
        if k:
            action = network.encode_action(torch.tensor(targets.action[k - 1 : k]))
            state = network.advance(state, action)
            state = state / 2 + state.detach() / 2
            features = network.reward.opening(state)
            if config.value_prefix:
                features, cell = network.reward.lstm(features, memory)
                memory = None if k % config.prefix_horizon == 0 else (features, cell)
            outputs, target = network.reward.ending(features)[0], float(targets.reward[k - 1])
            if targets.reward_mask[k - 1]:
                limit = config.reward_limit * (config.prefix_horizon if config.value_prefix else 1)
                yield "reward", scalar_loss(config, outputs, target, limit)
            if targets.consistency_mask[k - 1] and loss.get("consistency_weight", 2):
                project, predict = network.consistency.projector, network.consistency.predictor
                seen = project(observe(k)).detach()
                yield "consistency", -torch.cosine_similarity(predict(project(state)), seen)[0]
        values, policy = network.predict(state)
        if targets.value_mask[k]:
            yield "value", value_loss(network, loss, values[:, 0], float(targets.value[k]))
        if targets.policy_mask[k]:
            at_k = {name: getattr(targets, name)[k] for name in ("policy", "candidates", "chosen")}
            yield "policy", policy_loss(spec, loss, policy[0], at_k)
            if spec.continuous:
                draws = lambda normal, k=k: (normal.loc + normal.scale * noise[:, k]).tanh()  # noqa: E731
                yield "entropy", squashed_log_prob(policy[0], draws).mean()
            elif "discrete_entropy_weight" in loss:
                yield "discrete_entropy", -distributions.Categorical(logits=policy[0]).entropy()


@pytest.mark.parametrize(
    ("spec", "model", "loss"),
    [
        (VECTOR, {}, {}),
        (VECTOR, {"value_limit": 5, "reward_limit": 1}, {"consistency_weight": 0}),
        (VECTOR, PREFIX | {"value_heads": 3}, {"iql_weight": 0.8}),
        (VECTOR, {"scalar_head": "symlog", "value_heads": 2}, {}),
        (VECTOR, {}, {"discrete_entropy_weight": 0.4}),
        (STEERING, {}, {}),
        (STEERING, {}, {"continuous_policy": "chosen"}),
        (ARM, {}, {}),
        (ARM, {}, {"continuous_policy": "candidates"}),
        (GRID, PREFIX | {"channels": 4, "head_blocks": 1}, {}),
    ],
)
def test_loss_and_gradient_match_the_oracle(spec, model, loss):
    trainer = scramble(make_trainer(spec, model, loss | WEIGHTS))
    network = copy.deepcopy(trainer.network)
    network.zero_grad()
    frames, targets, weight = random_batch(spec, batch=4, unroll=5)
    generator = torch.Generator().set_state(torch.tensor(trainer.state()["generator"]))
    noise = torch.randn(8, 6, 4, spec.action_size, generator=generator)

    totals = defaultdict(lambda: torch.tensor(0.0))
    for i in range(4):
        for name, term in sample_terms(network, loss, frames[i], targets[i], noise[:, :, i]):
            totals[name] = totals[name] + float(weight[i]) * term / (4 * 5)
    weights = {"consistency_weight": 2} | loss | WEIGHTS
    expected = sum(weights[f"{name}_weight"] * total for name, total in totals.items())
    expected.backward()

    metrics = trainer.backward(frames, targets, weight).metrics
    assert metrics["loss"] == pytest.approx(expected.item(), rel=1e-4)
    for name in ("value", "policy", "reward", "consistency"):
        assert metrics[f"{name}_loss"] == pytest.approx(totals[name].item(), rel=1e-4, abs=1e-6)
    for found, wanted in zip(trainer.network.parameters(), network.parameters(), strict=True):
        gradient = torch.zeros_like(wanted) if wanted.grad is None else wanted.grad
        torch.testing.assert_close(found.grad, gradient, rtol=1e-3, atol=1e-4)


def test_priority_is_the_error_of_the_lowest_value_head():
    trainer = make_trainer(VECTOR, {"scalar_head": "symlog", "value_heads": 3})
    for head, value in zip(trainer.network.values, (9, 4, 6), strict=True):
        head[-1].bias.data.fill_(math.log1p(value))
    frames, targets, weight = random_batch(VECTOR, batch=2)
    targets.value[:, 0] = [-1, 7]
    assessment = trainer.backward(frames, targets, weight)
    assert assessment.priorities.tolist() == pytest.approx([5, 3], rel=1e-5)
    assert assessment.metrics["value_error"] == pytest.approx(4, rel=1e-5)


def test_a_perfect_value_keeps_a_small_priority():
    frames, targets, weight = random_batch(VECTOR, batch=2)
    targets.value[:] = 0
    trainer = make_trainer(VECTOR, {"scalar_head": "symlog"})
    assert trainer.backward(frames, targets, weight).priorities.tolist() == [np.float32(1e-6)] * 2


def test_unmasked_targets_outside_the_supports_are_counted():
    frames, targets, weight = random_batch(VECTOR, batch=1, unroll=3)
    targets = replace(
        targets,
        value=np.float32([[1001, -1001, 1000, 5000]]),
        value_mask=np.array([[True, True, True, False]]),
        reward=np.float32([[-101, 99, 500]]),
        reward_mask=np.array([[True, True, False]]),
    )
    metrics = make_trainer(VECTOR).backward(frames, targets, weight).metrics
    assert metrics["clipped_targets"] == 3


def test_a_new_discrete_policy_is_uniform():
    metrics = make_trainer(VECTOR).backward(*random_batch(VECTOR)).metrics
    assert metrics["policy_entropy"] == pytest.approx(math.log(3))
