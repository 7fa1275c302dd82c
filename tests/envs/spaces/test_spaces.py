import json
from collections import OrderedDict

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector.utils import batch_space, iterate

from mullzero.config.env import EnvConfig
from mullzero.envs import Translator
from mullzero.envs.spaces.description import spec_of
from mullzero.errors import UsageError
from mullzero.spec import EnvSpec

VECTOR, TWO = Box(-np.inf, np.inf, (2,)), Discrete(2)


def image(*shape):
    return Box(0, 255, shape, np.uint8)


def spec_for(space=VECTOR, actions=TWO, **keys):
    """The spec as another process would receive it."""
    spec = spec_of(EnvConfig(id="Fake-v0", **keys), space, actions)
    json.dumps(spec.model_dump(), allow_nan=False)
    received = EnvSpec.model_validate_json(spec.model_dump_json())
    assert received == spec
    return received


def translator(*args, **keys):
    return Translator(spec_for(*args, **keys))


FRAME_SHAPES = [
    (VECTOR, (2,)),
    (Box(0, 1, ()), (1,)),
    (Box(0, 1, (3, 3, 2)), (18,)),
    (Box(-50, 50, (30, 10)), (300,)),
    (Discrete(4, start=-7), (4,)),
    (MultiDiscrete([[2, 3], [4, 5]]), (14,)),
    (MultiBinary(6), (6,)),
    (Tuple([TWO, TWO]), (4,)),
    (Tuple([VECTOR, VECTOR]), (4,)),
    (Dict(a=Tuple([TWO, VECTOR]), b=image(6, 6, 3)), ()),
    (image(13, 17, 3), (3, 13, 17)),
    (image(3, 13, 17), (3, 13, 17)),
    (image(13, 17), (1, 13, 17)),
    (image(8, 8, 19), (19, 8, 8)),
    (image(19, 8, 8), (19, 8, 8)),
    (Box(0, 1, (9, 7, 1)), (1, 9, 7)),
    (Box(0, 1, (10, 10, 4), bool), (4, 10, 10)),
    (Dict(camera=image(9, 9, 3)), (3, 9, 9)),
]


@pytest.mark.parametrize(("space", "shape"), FRAME_SHAPES, ids=str)
def test_frames_have_the_shape_and_type_of_the_spec(space, shape):
    spec = spec_for(space)
    frame = Translator(spec).frame(space.sample())
    assert frame.shape == spec.frame_shape == shape
    assert frame.dtype == spec.frame_dtype
    assert frame.flags.c_contiguous


@pytest.mark.parametrize("size", [1, 2, 3])
@pytest.mark.parametrize("space", [space for space, _ in FRAME_SHAPES], ids=str)
def test_batches_are_told_from_single_observations(space, size):
    translate, batched = translator(space), batch_space(space, size)
    batch = batched.sample()
    rows = list(iterate(batched, batch))
    assert not translate.is_batch(rows[0])
    for form in (batch, rows):
        assert translate.is_batch(form)
        np.testing.assert_array_equal(translate.frames(form), [translate.frame(r) for r in rows])


def test_parts_are_joined_in_sorted_key_order_however_the_dict_was_built():
    parts = [("b", Discrete(3, start=5)), ("a", Box(0, 9, (2,), np.int64))]
    for order in (parts, parts[::-1]):
        frame = translator(Dict(OrderedDict(order))).frame({"b": 6, "a": [8, 9]})
        assert frame.tolist() == [8, 9, 0, 1, 0]


def test_each_choice_is_one_hot_from_its_own_start():
    frame = translator(MultiDiscrete([2, 3], start=[1, -1])).frame([2, -1])
    assert frame.tolist() == [0, 1, 1, 0, 0]


def test_both_channel_orders_give_the_same_frame():
    last = image(7, 9, 3).sample()
    first = np.moveaxis(last, -1, 0)
    np.testing.assert_array_equal(translator(image(7, 9, 3)).frame(last), first)
    np.testing.assert_array_equal(translator(image(3, 7, 9)).frame(first), first)


def test_a_flat_float_image_is_stretched_from_its_bounds():
    translate = translator(Box(-1, 1, (5, 5)), observations="flat")
    frame = translate.frame(np.tile([-1, -0.6, 0.2, 1, 1.1], (5, 1)))
    assert frame[0, 0].tolist() == [0, 51, 153, 255, 255]


def test_resizing_averages_areas_and_grey_is_luminance():
    picture = np.zeros((10, 20, 3), np.uint8)
    picture[::2, :8, 1] = 255  # green has luminance 150
    frame = translator(image(10, 20, 3), image_size=5, grayscale=True).frame(picture)
    assert frame.tolist() == [[[75, 75, 0, 0, 0]] * 5]


@pytest.mark.parametrize("space", [VECTOR, image(3, 6, 6)], ids=str)
def test_a_frame_shares_no_memory_with_the_observation(space):
    raw = space.sample()
    assert not np.shares_memory(translator(space).frame(raw), raw)


@pytest.mark.parametrize(
    ("space", "raw", "complaint"),
    [
        (VECTOR, [[1, 2]], r"shape \(1, 2\)"),
        (VECTOR, [1, np.inf], "infinity"),
        (Box(0, 1, (5, 5)), np.full((5, 5), np.nan), "NaN"),
        (Discrete(3, start=1), 0, "outside 1 to 3"),
        (Dict(a=TWO, b=TWO), {"a": 0}, "no entry 'b'"),
    ],
)
def test_an_observation_that_does_not_fit_is_explained(space, raw, complaint):
    with pytest.raises(ValueError, match=complaint):
        translator(space).frame(raw)


@pytest.mark.parametrize(
    "space",
    [Discrete(3, start=-1), MultiDiscrete([[2, 3]], start=[[5, -1]]), MultiBinary(3)],
    ids=str,
)
def test_discrete_actions_map_one_to_one_onto_the_space(space):
    spec = spec_for(actions=space)
    translate, numbers = Translator(spec), list(range(spec.action_size))
    actions = [translate.action(number) for number in numbers]
    assert all(map(space.contains, actions))
    assert [translate.agent_action(action) for action in actions] == numbers
    for outside in (-1, spec.action_size):
        with pytest.raises(ValueError, match="outside"):
            translate.action(outside)


def test_one_mask_a_choice_becomes_a_joint_mask():
    translate = translator(actions=MultiDiscrete([2, 3]))
    legal = translate.legal((np.int8([0, 1]), np.int8([1, 0, 1])))
    assert [translate.action(a).tolist() for a in np.flatnonzero(legal)] == [[1, 0], [1, 2]]
    np.testing.assert_array_equal(translate.legal([0, 0, 0, 1, 0, 1]), legal)


def test_box_actions_span_the_bounds_of_each_dimension():
    space = Box(np.float32([[0.1, -8], [3, 0]]), np.float32([[0.7, 2], [3, 1]]))
    translate = translator(actions=space)
    np.testing.assert_array_equal(translate.action(np.ones(4, np.float32)), space.high)
    np.testing.assert_array_equal(translate.action(-np.ones(4, np.float32)), space.low)
    action = translate.action(np.float32([0, 0.5, 1, -0.5]))
    assert space.contains(action)
    np.testing.assert_allclose(action, [[0.4, -0.5], [3, 0.25]], rtol=1e-6)
    np.testing.assert_allclose(translate.agent_action(action), [0, 0.5, 0, -0.5], atol=1e-6)


def test_integer_box_actions_round_to_the_nearest():
    action = translator(actions=Box(0, 10, (1,), np.int64)).action(np.float32([0.18]))
    assert action.tolist() == [6]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"space": spaces.Text(5)}, "Text"),
        ({"space": Dict(mission=spaces.Text(5))}, "only text"),
        ({"space": spaces.Sequence(TWO)}, "Sequence"),
        ({"space": Dict(a=TWO, b=Box(0, 1, (20_000,)))}, "20,002 numbers"),
        ({"actions": spaces.Sequence(TWO)}, "Sequence"),
        ({"image_size": 32}, "env.image_size"),
        ({"space": image(9, 9, 4), "grayscale": True}, "4 channels"),
    ],
)
def test_what_cannot_work_is_refused_by_name(arguments, complaint):
    with pytest.raises(UsageError, match=f"Fake-v0.*{complaint}"):
        spec_for(**arguments)
