import pytest
import torch
from torch.distributions import OneHotCategorical

from mullzero.models.distributions.factored import FactoredPolicy
from mullzero.models.distributions.gaussian import SquashedGaussian

CHOICES = (2, 2, 4, 2)


@pytest.mark.parametrize("dimensions", [0, 3])
def test_it_is_the_product_of_its_parts(dimensions):
    torch.manual_seed(0)
    outputs, noise = torch.randn(4, 5, 2 * (dimensions + 10)), torch.randn(6, 4, 5, dimensions)
    whole = SquashedGaussian.from_outputs(outputs)
    parts = [
        OneHotCategorical(logits=each) for each in whole.mean[..., dimensions:].split(CHOICES, -1)
    ]
    picks, turns = [part.sample((7,)) for part in parts], torch.rand(7, 4, 5, dimensions)
    log_prob = sum(part.log_prob(pick) for part, pick in zip(parts, picks, strict=True))
    entropy = sum(part.entropy() for part in parts)
    if dimensions:
        gaussian = SquashedGaussian(whole.mean[..., :dimensions], whole.std[..., :dimensions])
        log_prob, entropy = log_prob + gaussian.log_prob(turns), entropy + gaussian.entropy(noise)
    policy = FactoredPolicy.from_outputs(outputs, CHOICES)
    torch.testing.assert_close(policy.log_prob(torch.cat([turns, *picks], -1)), log_prob)
    torch.testing.assert_close(policy.entropy(noise), entropy)
