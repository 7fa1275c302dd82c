import numpy as np
import pytest
from awkward_actions import Cockpit
from envs.spaces.test_spaces import TWO, spec_for, translator
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple
from gymnasium.spaces.utils import flatten

from mullzero.data.actions import are_legal, random_actions
from mullzero.envs import Translator
from mullzero.envs.spaces.action_range import range_notice
from mullzero.errors import UsageError

INF, LARGEST = np.inf, np.finfo(np.float64).max


@pytest.mark.parametrize(
    ("space", "size", "choices"),
    [
        (Cockpit.action_space, 16, (3, 2, 2, 4, 3)),
        (MultiBinary((7, 10)), 140, (2,) * 70),
        (MultiDiscrete([11, 10, 10], start=[-5, 0, 5]), 31, (11, 10, 10)),
        (Tuple([Discrete(1), Box(0, 1, ())]), 2, (1,)),
        (Dict(left=Box(0, 1, (2, 2)), right=Box(-9, 9, (1,))), 5, ()),
    ],
    ids=["nested", "switches", "levers", "scalars", "boxes"],
)
def test_factored_actions_fit_their_space_and_translate_back(space, size, choices):
    spec = spec_for(actions=space)
    assert (spec.continuous, spec.action_size, spec.choices) == (True, size, choices)
    translate = Translator(spec)
    vectors = random_actions(spec, np.ones((20, size), bool), np.random.default_rng(0))
    actions = [translate.action(vector) for vector in vectors]
    assert all(map(space.contains, actions))
    assert len({flatten(space, action).tobytes() for action in actions}) > 15
    np.testing.assert_allclose([*map(translate.agent_action, actions)], vectors, atol=1e-6)


def test_combinations_are_listed_up_to_a_limit_that_a_key_lowers():
    assert spec_for(actions=MultiBinary(10)).action_size == 1024
    assert spec_for(actions=MultiBinary(10), joint_actions=1023).choices == (2,) * 10
    assert not spec_for(actions=Discrete(5000)).continuous


def test_a_mask_may_be_nested_as_the_action_is_or_lie_end_to_end():
    translate = translator(actions=Dict(b=MultiDiscrete([2, 3]), a=TWO, c=Box(0, 1, (1,))))
    for mask in (
        {"b": ([0, 1], [1, 0, 1])},
        {"a": [1, 1], "b": [0, 1, 1, 0, 1], "c": None},
        np.int8([1, 1, 0, 1, 1, 0, 1]),
    ):
        assert translate.legal(mask).tolist() == [1, 1, 1, 0, 1, 1, 0, 1]


@pytest.mark.parametrize(
    ("mask", "complaint"),
    [
        ({"a": [1, 1], "z": [1]}, "not a dict of the action's parts"),
        ({"b": ([1, 1], [0, 0, 0])}, "no option of choice 2"),
        ({"b": ([1, 1, 1], [1, 1])}, r"sizes \[3, 2\], not \[2, 3\]"),
        (np.ones(12), "12 entries, not 7"),
    ],
)
def test_a_mask_that_does_not_fit_is_explained(mask, complaint):
    with pytest.raises(ValueError, match=complaint):
        translator(actions=Dict(b=MultiDiscrete([2, 3]), a=TWO)).legal(mask)


def test_random_actions_are_even_among_the_legal_ones():
    spec = spec_for(actions=Tuple([Discrete(3), Box(0, 1, (1,)), TWO]))
    legal = np.tile(Translator(spec).legal(([1, 0, 1], None, [0, 1])), (2000, 1))
    actions = random_actions(spec, legal, np.random.default_rng(0))
    np.testing.assert_allclose(actions.mean(0), [0, 0.5, 0, 0.5, 0, 1], atol=0.04)
    assert are_legal(actions, legal).all()
    assert not are_legal(np.float32([[0.3, 0, 1, 0, 0, 1]]), legal[:1]).any()


def test_a_repeat_stops_when_any_part_of_its_action_is_forbidden(play):
    env = play(Cockpit, action_repeat=4)
    env.reset()
    action = {"gear": 1, "stick": [0, 2], "panel": ([0, 1], [4, 0])}
    assert env.step(Translator(env.spec).agent_action(action)).observation.frame.tolist() == [2]


@pytest.mark.parametrize(
    ("bounds", "key", "working"),
    [
        ((-INF, INF), "auto", (-1, 1)),
        ((-LARGEST, LARGEST), "auto", (-1, 1)),
        ((-1e10, 1e10), "auto", (-1, 1)),
        ((0, INF), "auto", (0, 2)),
        ((-5, 1e30), "auto", (-5, 5)),
        ((-INF, -100), "auto", (-300, -100)),
        ((-2e4, 2e4), "auto", (-2e4, 2e4)),
        ((1e9, 3e9), "auto", (1e9, 3e9)),
        ((-1e10, 1e10), "bounds", (-1e10, 1e10)),
        ((-INF, INF), 30, (-30, 30)),
        ((0, INF), 30, (0, 30)),
        ((-INF, 4), [-7, 9], (-7, 4)),
    ],
    ids=str,
)
def test_the_working_range_is_stated_where_it_is_not_the_bounds(bounds, key, working):
    spec = spec_for(actions=Box(*bounds, (1,), np.float64), action_range=key)
    assert tuple(Translator(spec).action(np.float32([side]))[0] for side in (-1, 1)) == working
    notice = range_notice(spec)
    if working == bounds:
        assert notice is None
    else:
        assert f"{working[0]:g} to {working[1]:g}" in notice
        assert "env.action_range" in notice


def test_a_range_may_differ_by_dimension_across_the_parts_of_an_action():
    space = Dict(a=Box(-INF, INF, (1,)), b=TWO, c=Box(0, 100, (1,)))
    action = translator(actions=space, action_range=[-3, [3, 50]]).action(np.float32([1, 1, 1, 0]))
    assert action == {"a": [3], "b": 0, "c": [50]}


@pytest.mark.parametrize(
    ("actions", "key", "complaint"),
    [
        (Box(-INF, INF, (2,)), "bounds", "unbounded"),
        (Box(-INF, INF, (2,)), [0, [1, 2, 3]], "each of its 2"),
        (Box(-INF, INF, (2,)), [1, -1], "leaves nothing"),
        (Box(5, 9, (2,)), 2, "leaves nothing of action dimension 0"),
        (TWO, 2, "no Box"),
        (Dict(say=Text(3)), "auto", "Text"),
    ],
    ids=str,
)
def test_what_cannot_work_is_refused_by_name(actions, key, complaint):
    with pytest.raises(UsageError, match=complaint):
        spec_for(actions=actions, action_range=key)
