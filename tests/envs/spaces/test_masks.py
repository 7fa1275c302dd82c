import gymnasium
import numpy as np
import pytest
from awkward_actions import AskedDoors, Doors, ShownDoors, ToldDoors
from gymnasium.spaces import Box, Dict, MultiBinary, MultiDiscrete
from gymnasium.wrappers import RecordEpisodeStatistics, TimeLimit

from mullzero.envs import Translator
from mullzero.errors import EnvError


@pytest.mark.parametrize("kind", [ToldDoors, AskedDoors, ShownDoors])
@pytest.mark.parametrize("wrapped", [False, True])
def test_every_convention_gives_the_same_frames_and_legal_actions(play, kind, wrapped):
    env = play(lambda: RecordEpisodeStatistics(TimeLimit(kind(), 9)) if wrapped else kind())
    seen = [env.reset(), env.step(1).observation, env.step(0).observation]
    assert [each.legal.tolist().index(False) for each in seen] == [0, 1, 2]
    assert [each.frame.tolist() for each in seen] == [[0], [1], [2]]
    assert env.step(0).observation.legal is None


@pytest.mark.parametrize("kind", [AskedDoors, ShownDoors])
def test_a_repeat_stops_when_its_action_is_forbidden(play, kind):
    env = play(kind, action_repeat=3)
    env.reset()
    assert env.step(2).observation.frame.tolist() == [2]


def test_the_outermost_method_counts(play):
    class Stricter(gymnasium.Wrapper):
        def action_masks(self):
            return [False, False, False, True]

    assert play(lambda: Stricter(AskedDoors())).reset().legal.tolist() == [0, 0, 0, 1]


def test_the_mask_is_in_the_observation_under_pixels_too(play):
    class Drawn(ShownDoors):
        def render(self):
            return np.zeros((8, 8, 3), np.uint8)

    assert play(Drawn, pixels=True).reset().legal.tolist() == [0, 1, 1, 1]


def test_a_key_keeps_the_mask_an_observation_as_stored_runs_have_it(play):
    seen = play(ShownDoors, masks="info").reset()
    assert (seen.frame.tolist(), seen.legal) == ([0, 1, 1, 1, 0], None)


def test_a_mask_that_is_all_there_is_to_see_stays_in_sight(play):
    class Bare(ShownDoors):
        observation_space = Dict(action_mask=MultiBinary(4))

    seen = play(Bare).reset()
    assert seen.frame.tolist() == seen.legal.tolist() == [0, 1, 1, 1]


def test_continuous_actions_observe_a_mask_and_ask_for_none(play):
    class Smooth(ShownDoors):
        action_space = Box(-1, 1, (4,))

    seen = play(Smooth).reset()
    assert (len(seen.frame), seen.legal) == (5, None)


@pytest.mark.parametrize(
    ("space", "mask", "allowed"),
    [
        (MultiDiscrete([2, 3]), [0, 1, 1, 0, 1], [[1, 0], [1, 2]]),
        (MultiDiscrete([2, 2]), [0, 1, 1, 0], [[1, 0]]),  # as long as a mask of combinations
        (MultiBinary(3), [[1, 0], [0, 1], [1, 1]], [[0, 1, 0], [0, 1, 1]]),
    ],
    ids=str,
)
def test_a_method_gives_the_masks_of_several_choices_end_to_end(play, space, mask, allowed):
    class Several(Doors):
        action_space = space

        def action_masks(self):
            return np.array(mask)

    env = play(Several)
    actions = map(Translator(env.spec).action, np.flatnonzero(env.reset().legal))
    assert [action.tolist() for action in actions] == allowed


def test_a_mask_that_does_not_fit_names_the_way_out(play):
    class Short(Doors):
        def action_masks(self):
            return [True, True]

    with pytest.raises(EnvError, match=r"shape \(2,\), not \(4,\).*env.masks=info"):
        play(Short).reset()
