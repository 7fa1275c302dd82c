"""A grid that is read as pairs of lit cells."""

from itertools import product

import numpy as np
import pytest
import torch
from envs.spaces.test_spaces import spec_for
from gymnasium.spaces import Box, Dict
from models.cases import CPU, plain_model

from mullzero.envs import Translator
from mullzero.models import build_network
from mullzero.models.encoders.named import to_stacks
from mullzero.models.encoders.pairs import Pairs
from mullzero.models.transfer import transfer
from mullzero.speedups import search_model
from mullzero.speedups.kernels import pairs_then_linear, use_sparse_pairs

FLAGS = Box(0, 1, (8, 8, 2), bool)


def sparse(module):
    use_sparse_pairs(module)
    return module


def build(spec, **model):
    config = plain_model(**{"image_state": "vector", "pair_reach": 2} | model)
    return build_network(spec, config, device=CPU, seed=0)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("share", [0.15, 0.4])
def test_each_pair_within_reach_is_noted_once_after_the_cells(share, training):
    grid = np.random.default_rng(0).random((3, 5, 7)) < share
    expected = np.zeros((3, 3, 5, 3))  # down, the lower plane, across, the upper plane
    for (lower, y, x), (upper, top, side) in product(np.argwhere(grid), repeat=2):
        if 0 <= y - top <= 2 and abs(side - x) <= 2:
            expected[y - top, lower, side - x + 2, upper] = 1
    (found,) = sparse(Pairs(2)).train(training)(torch.tensor(grid[None]).float()).tolist()
    assert found == [*grid.ravel(), *expected.ravel()]


def test_cells_below_zero_may_cancel_each_other():
    grids = torch.randint(2, (2, 1, 20, 20), generator=torch.Generator().manual_seed(0)) * 2.0 - 1
    expected = Pairs(4).eval()(grids)
    assert torch.equal(sparse(Pairs(4))(grids), expected)
    summed = pairs_then_linear(4, torch.ones(expected.shape[1], 1), torch.zeros(1))
    assert torch.equal(summed(grids), expected.sum(1, keepdim=True))


def test_a_layer_in_training_mode_can_be_exported():
    grids = torch.eye(5).expand(2, 3, 5, 5).contiguous()
    assert torch.equal(
        torch.export.export(sparse(Pairs(2)), (grids,)).module()(grids), Pairs(2)(grids)
    )


def test_a_scene_has_the_same_pairs_where_it_has_never_been():
    scene, spec = np.zeros(FLAGS.shape, bool), spec_for(FLAGS)
    scene[1, 1, 0] = scene[2, 3, 1] = True
    frames = to_stacks(Translator(spec).frames([scene, np.roll(scene, (4, 3), (0, 1))]), CPU)
    network = build(spec)
    network.inputs.merge(network.inputs.moments(frames[:1]) * 1e4)
    here, there = network.encoder[0](network.inputs(frames))[:, scene.size :]
    assert here.sum() == 3  # each with itself, and the one with the other
    assert torch.equal(here, there)


def features_after(seen, scene, space=FLAGS):
    """The cells and the pairs of `scene`, for a network that has trained on the scenes `seen`."""
    spec = spec_for(space)
    network, translator = build(spec, crowd_gain=0.25), Translator(spec)
    for each in seen:
        network.inputs.merge(network.inputs.moments(to_stacks(translator.frames([each]), CPU)))
    inputs = network.inputs(to_stacks(translator.frames([scene]), CPU))
    cells, pairs = Pairs(2)(inputs)[0].tensor_split([inputs.numel()])
    return cells.view(inputs.shape[1:]), pairs.view(3, len(inputs[0]), 5, -1)


def scene_with(players):
    """Two cars in a row, with the first player just above the left one."""
    scene = np.zeros(FLAGS.shape, bool)
    scene[4, 3:5, 1] = True
    scene[3, 3 : 3 + 4 * players : 4, 0] = True
    return scene


def test_a_multi_object_plane_is_dimmed_except_as_a_lone_thing_sees_it():
    cells, pairs = features_after([scene_with(1)] * 24 + [scene_with(0)], scene_with(1))
    assert cells.amax((1, 2)).tolist() == pytest.approx([1, 0.25])
    assert pairs[1, 1, :, 0].tolist() == pytest.approx([0, 1, 1, 0, 0])
    assert pairs[0, 1, 3, 1].item() == pytest.approx(0.25**2)


@pytest.mark.parametrize("players", [[], [2], [0], [1, 1, 1, 0], [1, 2]])
def test_without_a_plane_that_is_nearly_always_lone_nothing_is_dimmed(players):
    cells, pairs = features_after(map(scene_with, players), scene_with(1))
    assert cells.unique().tolist() == pytest.approx([0, 1])
    assert pairs.unique().tolist() == pytest.approx([0, 1])


@pytest.mark.parametrize(("same_task", "gain"), [(True, 0.25), (False, 1)])
def test_weights_from_another_task_leave_its_lone_planes_behind(same_task, gain):
    spec = spec_for(FLAGS)
    source, heir = build(spec, crowd_gain=0.25), build(spec, crowd_gain=0.25)
    frames = to_stacks(Translator(spec).frames([scene_with(1)]), CPU)
    source.inputs.merge(source.inputs.moments(frames))
    weights = {name: x.numpy() for name, x in source.inference_weights().items()}
    found = transfer(heir, weights, spec, source.config, same_task=same_task)
    heir.load_state_dict({k: torch.tensor(x) for k, x in found.weights.items()}, strict=False)
    assert heir.inputs(frames)[0, 1].max().item() == pytest.approx(gain)


def test_one_code_of_a_map_can_be_the_lone_thing():
    scene = np.zeros((7, 7), np.uint8)
    scene[0], scene[3, 3] = 1, 2
    cells, _ = features_after([scene], scene, Box(0, 2, (7, 7), np.uint8))
    assert cells.amax((1, 2)).tolist() == pytest.approx([0.25, 0.25, 1])


@pytest.mark.parametrize("reach", [1, 3, 10])
@pytest.mark.parametrize(
    "space",
    [Box(0, 1, (5, 9, 3), bool), Box(0, 4, (7, 6), np.uint8), Dict(a=FLAGS, b=Box(0, 1, (1,)))],
    ids=["flags", "codes", "record"],
)
@pytest.mark.parametrize("shares", [(0, 0.02, 0.1, 0.02, 1, 0.5), [0.8] * 6], ids=["few", "most"])
def test_the_search_finds_the_learners_state_however_many_cells_are_lit(shares, space, reach):
    spec, rng = spec_for(space), np.random.default_rng(0)
    grid = space["a"] if spec.is_record else space
    grids = [rng.integers(1, int(grid.high.max()) + 1, grid.shape) for _ in range(6)]
    grids = [each * (rng.random(grid.shape) < x) for each, x in zip(grids, shares, strict=True)]
    seen = [{"a": each, "b": [0.5]} for each in grids] if spec.is_record else grids
    frames = Translator(spec).frames(seen)
    frames = to_stacks(frames.reshape(-1, *spec.input_shape), CPU)
    trained = build(spec, pair_reach=reach, crowd_gain=0.25)
    for name, counts in trained.inputs.named_buffers():
        if name.endswith("lone"):
            counts[1] = 1
    for parameter in trained.parameters():
        parameter.data.mul_(-2)
    model = search_model(build(spec, pair_reach=reach, crowd_gain=0.25), torch.float32, CPU)
    model.load({name: x.numpy() for name, x in trained.inference_weights().items()})
    for training in True, False:  # by lit cells where they are few, and by products
        expected = sparse(trained).train(training).encode(frames)
        torch.testing.assert_close(model.latent(frames), expected, atol=1e-4, rtol=0)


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
