import torch

from mullzero.models.encoders.inputs import Inputs
from mullzero.models.encoders.octaves import Octaves


def test_each_doubling_has_a_flag_and_what_lies_between_shares_two():
    counts = torch.tensor([[0.0], [1], [-4], [2**1.5], [64]])
    plain, logarithm, flags = Octaves(3, Inputs())(counts).split([1, 1, 3], 1)
    assert torch.equal(plain, counts)
    torch.testing.assert_close(2 * logarithm[:, 0], torch.tensor([0, 1, 3, 2.5, 7]))
    expected = [[0, 0, 0], [1, 0, 0], [0, 0, 1], [0, 0.5, 0.5], [0, 0, 0]]
    torch.testing.assert_close(flags, torch.tensor(expected))
