"""A grid that is read as pairs of lit cells."""

from itertools import product

import numpy as np
import pytest
import torch
from envs.test_spaces import spec_for
from gymnasium.spaces import Box, Dict
from models.cases import CPU

from mullzero.config.model import ModelConfig
from mullzero.envs import Translator
from mullzero.models import build_network
from mullzero.models.named import to_stacks
from mullzero.models.pairs import Pairs

FLAGS = Box(0, 1, (8, 8, 2), bool)


def build(spec, **model):
    config = ModelConfig(**{"image_state": "vector", "pair_reach": 2} | model)
    return build_network(spec, config, device=CPU, seed=0)


def test_each_pair_within_reach_is_noted_once_after_the_cells():
    grid = np.random.default_rng(0).random((3, 5, 7)) < 0.15
    expected = np.zeros((3, 3, 5, 3))  # down, the lower plane, across, the upper plane
    for (lower, y, x), (upper, top, side) in product(np.argwhere(grid), repeat=2):
        if 0 <= y - top <= 2 and abs(side - x) <= 2:
            expected[y - top, lower, side - x + 2, upper] = 1
    (found,) = Pairs(2)(torch.tensor(grid[None]).float()).tolist()
    assert found == [*grid.ravel(), *expected.ravel()]


def test_a_scene_has_the_same_pairs_where_it_has_never_been():
    scene, spec = np.zeros(FLAGS.shape, bool), spec_for(FLAGS)
    scene[1, 1, 0] = scene[2, 3, 1] = True
    frames = to_stacks(Translator(spec).frames([scene, np.roll(scene, (4, 3), (0, 1))]), CPU)
    network = build(spec)
    network.inputs.merge(network.inputs.moments(frames[:1]) * 1e4)
    here, there = network.encoder[0](network.inputs(frames))[:, scene.size :]
    assert here.sum() == 3  # each with itself, and the one with the other
    assert torch.equal(here, there)


@pytest.mark.parametrize(
    ("space", "model", "is_paired"),
    [
        (Box(0, 4, (7, 7), np.uint8), {}, True),
        (Dict(map=FLAGS, fuel=Box(0, 1, (1,))), {}, True),
        (FLAGS, {"pair_reach": 0}, False),
        (FLAGS, {"image_state": "grid"}, False),
        (FLAGS, {"flatten_images": True}, False),
        (Box(0, 1, (8, 8, 13), bool), {}, False),
        (Box(0, 1, (21, 21, 2), bool), {}, False),
        (Box(0, 255, (16, 16, 1), np.uint8), {}, False),
    ],
)
def test_only_small_grids_are_read_so(space, model, is_paired):
    network = build(spec_for(space), **model)
    assert any(isinstance(module, Pairs) for module in network.modules()) == is_paired
