"""A camera whose things are placed by Fourier features."""

import numpy as np
import pytest
import torch
from envs.spaces.test_spaces import spec_for
from gymnasium.spaces import Box, Dict
from models.cases import CPU, plain_model
from scipy.fft import dctn

from mullzero.models import build_network
from mullzero.models.encoders.fourier import FourierFeatures

CAMERA = Box(0, 255, (48, 48, 1), np.uint8)


def build(space, **model):
    config = plain_model(**{"image_state": "vector", "camera_waves": 4} | model)
    return build_network(spec_for(space), config, device=CPU, seed=0)


@pytest.mark.parametrize("grid", [[7, 12], [2, 9]])
def test_they_are_the_first_terms_of_the_cosine_transform(grid):
    planes = np.random.default_rng(0).random((2, 5, *grid))
    expected = dctn(planes, axes=(2, 3))[..., :3, :3].transpose(0, 2, 3, 1).reshape(2, -1) / 4
    np.testing.assert_allclose(FourierFeatures(grid, 3)(torch.tensor(planes)), expected, atol=1e-12)


def test_an_untrained_state_says_how_far_a_dot_has_moved():
    frames = torch.zeros(5, 1, 48, 48)
    frames[range(5), 0, range(12, 32, 4), 20] = 255
    network = build(CAMERA, normalize_observations=False)
    states = network.encode(frames).detach()
    distances = (states[1:] - states[0]).norm(dim=1)
    assert (distances.diff() > 0).all()
    assert distances[0] < distances[-1] / 2


@pytest.mark.parametrize(
    ("space", "model", "has_fourier_features"),
    [
        (CAMERA, {}, True),
        (Dict(eye=CAMERA, fuel=Box(0, 1, (1,))), {}, True),
        (CAMERA, {"camera_waves": 0}, False),
        (CAMERA, {"image_state": "grid"}, False),
        (CAMERA, {"flatten_images": True}, False),
        (Box(0, 1, (40, 40, 2), bool), {}, False),
    ],
)
def test_only_cameras_are_read_so(space, model, has_fourier_features):
    assert (
        any(isinstance(part, FourierFeatures) for part in build(space, **model).modules())
        == has_fourier_features
    )
