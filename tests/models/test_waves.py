"""A camera whose things are placed by cosine waves."""

import numpy as np
import pytest
import torch
from envs.test_spaces import spec_for
from gymnasium.spaces import Box, Dict
from models.cases import CPU
from scipy.fft import dctn

from mullzero.config.model import ModelConfig
from mullzero.models import build_network
from mullzero.models.waves import Keypoints, Waves

CAMERA = Box(0, 255, (48, 48, 1), np.uint8)


def build(space, **model):
    config = ModelConfig(**{"image_state": "vector", "camera_waves": 4} | model)
    return build_network(spec_for(space), config, device=CPU, seed=0)


@pytest.mark.parametrize("grid", [[7, 12], [2, 9]])
def test_they_are_the_first_terms_of_the_cosine_transform(grid):
    planes = np.random.default_rng(0).random((2, 5, *grid))
    expected = dctn(planes, axes=(2, 3))[..., :3, :3].transpose(0, 2, 3, 1).reshape(2, -1) / 4
    np.testing.assert_allclose(Waves(grid, 3)(torch.tensor(planes)), expected, atol=1e-12)


def test_an_untrained_state_says_how_far_a_dot_has_moved():
    frames = torch.zeros(5, 1, 48, 48)
    frames[range(5), 0, range(12, 32, 4), 20] = 255
    network = build(CAMERA, normalize_observations=False)
    states = network.encode(frames).detach()
    distances = (states[1:] - states[0]).norm(dim=1)
    assert (distances.diff() > 0).all()
    assert distances[0] < distances[-1] / 2


def test_a_keypoint_is_where_its_channel_is_strongest_however_strong():
    planes, dots = torch.zeros(2, 1, 2, 6, 9)
    planes[0, 0, 1, 7], planes[0, 1, 4, 2], planes[0, 1, 0, 0] = 3, 300, 200
    dots[0, 0, 1, 7] = dots[0, 1, 4, 2] = 1
    torch.testing.assert_close(Keypoints()(planes), dots)


@pytest.mark.parametrize("keypoints", [True, False])
def test_with_keypoints_a_brighter_dot_has_the_same_features(keypoints):
    frames = torch.zeros(2, 1, 48, 48)
    frames[:, 0, 20, 31] = torch.tensor([1e6, 3e6])
    layers = build(CAMERA, keypoints=keypoints).encoder
    end = [type(layer) for layer in layers].index(Waves)
    dim, bright = layers[: end + 1](frames)
    assert torch.allclose(dim, bright, atol=0.2) == keypoints


@pytest.mark.parametrize("model", [{"camera_waves": 1}, {"downsample": 7}])
def test_keypoints_do_not_blind_a_network_with_one_wave(model):
    frames = 255 * torch.rand(8, 1, 48, 48, generator=torch.Generator().manual_seed(0))
    states = [build(CAMERA, keypoints=on, **model).encode(frames) for on in (True, False)]
    torch.testing.assert_close(*states)


@pytest.mark.parametrize(
    ("space", "model", "has_waves"),
    [
        (CAMERA, {}, True),
        (Dict(eye=CAMERA, fuel=Box(0, 1, (1,))), {}, True),
        (CAMERA, {"camera_waves": 0}, False),
        (CAMERA, {"image_state": "grid"}, False),
        (CAMERA, {"flatten_images": True}, False),
        (Box(0, 1, (40, 40, 2), bool), {}, False),
    ],
)
def test_only_cameras_are_read_so(space, model, has_waves):
    assert any(isinstance(part, Waves) for part in build(space, **model).modules()) == has_waves
