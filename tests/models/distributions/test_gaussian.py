import math

import pytest
import torch
from torch import distributions, tensor

from mullzero.models.distributions.gaussian import SquashedGaussian


def test_outputs_become_a_bounded_mean_and_a_floored_std():
    policy = SquashedGaussian.from_outputs(tensor([5.0, -1e3, 0, -1e3]))
    assert policy.mean.tolist() == pytest.approx([5 * math.tanh(1), -5])
    assert policy.std.tolist() == pytest.approx([math.log(1 + math.e) + 0.1, 0.1])


def test_log_prob_is_that_of_a_normal_under_tanh():
    mean, std = tensor([0.5, -2.0]), tensor([0.3, 1.5])
    action = tensor([[0.1, -0.99], [0.8, 0.0]])
    oracle = distributions.TransformedDistribution(
        distributions.Normal(mean, std), distributions.TanhTransform()
    )
    found = SquashedGaussian(mean, std).log_prob(action)
    torch.testing.assert_close(found, oracle.log_prob(action).sum(-1))


def test_actions_on_the_bounds_count_as_just_inside():
    policy = SquashedGaussian(tensor([0.0]), tensor([1.0]))
    assert policy.log_prob(tensor([-1.0])) == policy.log_prob(tensor([-0.999])) > -math.inf


def test_entropy_matches_the_integral_of_the_density():
    policy = SquashedGaussian(tensor([0.4]), tensor([0.6]))
    actions = torch.linspace(-0.999, 0.999, 20_001)
    log_p = policy.log_prob(actions[:, None])
    noise = torch.randn(100_000, 1, generator=torch.Generator().manual_seed(0))
    integral = -torch.trapezoid(log_p.exp() * log_p, actions)
    assert policy.entropy(noise).item() == pytest.approx(integral.item(), abs=0.01)


def test_the_entropys_slopes_are_autograds_for_clipped_and_grouped_draws_too():
    generator = torch.Generator().manual_seed(0)
    outputs = (3 * torch.randn(100, 4, generator=generator)).requires_grad_()
    policy = SquashedGaussian.from_outputs(outputs)
    noise = torch.randn(600, 1, 2, generator=generator)
    actions = (policy.mean + policy.std * noise).tanh()
    assert 0.1 < (actions.abs() > 0.999).float().mean() < 0.9
    found, wanted = policy.entropy(noise), -policy.log_prob(actions).mean(0)
    slopes = [torch.autograd.grad(x.sum(), outputs, retain_graph=True) for x in (found, wanted)]
    torch.testing.assert_close((found, slopes[0]), (wanted, slopes[1]), rtol=1e-3, atol=1e-3)
