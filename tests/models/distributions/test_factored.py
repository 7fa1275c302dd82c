import pytest
import torch
from torch.distributions import OneHotCategorical

from mullzero.models.distributions.factored import FactoredPolicy
from mullzero.models.distributions.gaussian import SquashedGaussian

CHOICES = (2, 2, 4, 2)


@pytest.mark.parametrize("dials", [0, 3])
def test_it_is_the_product_of_its_parts(dials):
    torch.manual_seed(0)
    outputs, noise = torch.randn(4, 5, 2 * (dials + 10)), torch.randn(6, 4, 5, dials)
    whole = SquashedGaussian.from_outputs(outputs)
    parts = [OneHotCategorical(logits=each) for each in whole.mean[..., dials:].split(CHOICES, -1)]
    picks, turns = [part.sample((7,)) for part in parts], torch.rand(7, 4, 5, dials)
    log_prob = sum(part.log_prob(pick) for part, pick in zip(parts, picks, strict=True))
    entropy = sum(part.entropy() for part in parts)
    if dials:
        gaussian = SquashedGaussian(whole.mean[..., :dials], whole.std[..., :dials])
        log_prob, entropy = log_prob + gaussian.log_prob(turns), entropy + gaussian.entropy(noise)
    policy = FactoredPolicy.from_outputs(outputs, CHOICES)
    torch.testing.assert_close(policy.log_prob(torch.cat([turns, *picks], -1)), log_prob)
    torch.testing.assert_close(policy.entropy(noise), entropy)
