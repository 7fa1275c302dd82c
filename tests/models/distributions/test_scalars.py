import math

import pytest
import torch
from models.cases import CPU
from torch import tensor

from mullzero.models.distributions.scalars import Categorical, Logarithmic, Symlog, compress, expand

SCALARS = tensor([-900.0, -10, -0.37, -1e-3, 0, 1e-3, 0.37, 3.7, 900])


def test_compression_is_odd_and_matches_the_worked_example():
    assert compress(tensor([3.7, -3.7])).tolist() == pytest.approx([1.171648, -1.171648])


def test_expansion_undoes_compression_from_tiny_to_huge():
    x = torch.logspace(-8, 8, 33)
    x = torch.cat([x, -x])
    torch.testing.assert_close(expand(compress(x)), x, rtol=1e-5, atol=0)


def test_mass_is_split_between_the_two_neighbouring_atoms():
    support = Categorical(limit=expand(tensor(2.0)).item(), size=5, device=CPU)
    assert support.atoms.tolist() == pytest.approx([-2, -1, 0, 1, 2])
    expected = [[0, 0, 0, 0.828352, 0.171648], [0.171648, 0.828352, 0, 0, 0], [0, 0, 1, 0, 0]]
    torch.testing.assert_close(support.encode(tensor([3.7, -3.7, 0])), tensor(expected))


@pytest.mark.parametrize("atoms", [2, 50, 601])
def test_scalars_of_both_signs_survive_the_round_trip(atoms):
    support = Categorical(limit=1000, size=atoms, device=CPU)
    decoded = support.decode(support.encode(SCALARS).log())
    torch.testing.assert_close(decoded, SCALARS, rtol=1e-4, atol=2e-5)


def test_scalars_beyond_the_limit_land_on_the_last_atom():
    support = Categorical(limit=2, size=3, device=CPU)
    assert support.encode(tensor([-1e30, 5.0])).tolist() == [[1, 0, 0], [0, 0, 1]]


def test_symlog_fits_and_decodes_in_log_scale():
    outputs = tensor([[2.0], [-2.0]])
    assert Symlog().decode(outputs).tolist() == pytest.approx([math.e**2 - 1, 1 - math.e**2])
    assert Symlog().loss(outputs, tensor([1 - math.e] * 2)).tolist() == pytest.approx([4.5, 0.5])


def test_a_logarithmic_head_is_as_precise_at_any_scale_and_leaves_a_gamble_its_mean():
    head = Logarithmic(limit=2e5, size=192, device=CPU)
    x = torch.logspace(-1, 5, 25)
    x = torch.cat([x, -x])
    torch.testing.assert_close(head.decode(head.encode(x).log()), x, rtol=1e-3, atol=0)
    gamble = tensor([0.99, 0.01]) @ head.encode(tensor([1.0, -1000]))
    assert head.decode(gamble.log()).item() == pytest.approx(0.99 - 10, rel=1e-3)
