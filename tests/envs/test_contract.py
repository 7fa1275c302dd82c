"""What an environment returns is refused where it would be misread, and only there."""

import gymnasium
import numpy as np
import pytest
from envs.spaces.test_spaces import image, spec_for, translator
from envs.test_environment import Counter, episode, scripted
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from gymnasium.wrappers import FrameStackObservation

from mullzero.config.env import EnvConfig
from mullzero.data.actions import random_actions
from mullzero.envs import Environment
from mullzero.errors import CrashError, EnvError, UsageError

CAMERA, CELLS = image(32, 32, 3), Box(0, 1, (6, 6), np.int8)


def ramp(space, low, high, dtype=np.float32):
    return np.linspace(low, high, np.prod(space.shape)).astype(dtype).reshape(space.shape)


@pytest.mark.parametrize(
    ("space", "values", "ranges"),
    [
        (CAMERA, (0, 1), "0 to 1, .* 0 to 255"),
        (CAMERA, (0, 0.4), "0 to 0.4, .* 0 to 255"),
        (CAMERA, (0, 1.3), "0 to 1.3, .* 0 to 255"),
        (CAMERA, (-1, 1), "-1 to 1, .* 0 to 255"),
        (CAMERA, (-2.5, 2.5), "-2.5 to 2.5, .* 0 to 255"),
        (CAMERA, (0, 4000, np.uint16), "0 to 4000, .* 0 to 255"),
        (CAMERA, (-128, 127, np.int8), "-128 to 127, .* 0 to 255"),
        (image(7, 7, 3), (0, 1), "0 to 1, .* 0 to 255"),
        (CELLS, (-1, 1, np.int8), "-1 to 1, .* 0 to 1"),
        (CELLS, (0, 2, np.uint8), "0 to 2, .* 0 to 1"),
        (CELLS, (0, 0.5), "0 to 0.5, .* 0 to 1"),
        (Box(0, 100, (32, 32), np.int8), (-1, 100, np.int8), "-1 to 100, .* 0 to 100"),
        (Box(0, 1, (32, 32, 3)), (0, 255), "0 to 255, .* 0 to 1"),
    ],
)
def test_a_picture_that_would_be_misread_is_named_with_both_ranges(space, values, ranges):
    raw = ramp(space, *values)
    with pytest.raises(ValueError, match=f"observation holds .* from {ranges}"):
        translator(space).frame(raw)
    named = translator(Dict(eye=space, n=Discrete(2)))
    batch = {"eye": raw[None], "n": [0]}
    assert named.is_batch(batch)
    with pytest.raises(ValueError, match=rf"observation\['eye'\].* from {ranges}"):
        named.frames(batch)


def test_a_picture_of_another_type_that_loses_nothing_passes():
    camera, whole = translator(CAMERA), ramp(CAMERA, 0, 255, np.uint8)
    assert not camera.frame(np.zeros(CAMERA.shape)).any()
    for dtype in (np.float32, np.int64):
        np.testing.assert_array_equal(camera.frame(whole.astype(dtype)), camera.frame(whole))
    assert camera.frame(ramp(CAMERA, 0, 0.9)).max() == 1  # as it fades out
    with pytest.raises(ValueError, match="would be rounded"):
        camera.frame(whole / 255)
    assert camera.frame(ramp(CAMERA, -9.5, 264.5)).max() == 255  # with noise
    assert translator(CELLS).frame(np.eye(6)).sum() == 6 * 255
    assert translator(Box(0, 1, (2,))).frame([-7, 300]).tolist() == [-7, 300]


def test_a_choice_is_a_whole_number():
    with pytest.raises(ValueError, match=r"0\.7 is no whole number from 0 to 2"):
        translator(Discrete(3)).frame(0.7)


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        ({"reward": np.float32([1, -1])}, "reward has 2 numbers.*must be made one"),
        ({"reward": {"speed": 1, "fuel": 2, "risk": 0}}, "reward has 3 numbers"),
        ({"reward": None}, "reward is None, and must be a number"),
        ({"reward": 1e300}, "finite in float32"),
        ({"over": np.array([False, False])}, "`terminated` is .*one True or False"),
        ({"cut": {"a": False}}, "`truncated` is .*one True or False"),
        ({"info": None}, "info is None"),
        ({"sixth": 0}, "`step` returned"),
        ({"info": {"action_mask": [0, -np.inf]}}, "added to logits"),
        ({"info": {"action_mask": {0, 1}}}, "1 for each legal action"),
    ],
)
def test_any_other_result_is_explained_and_is_no_crash(play, fault, complaint):
    with pytest.raises(EnvError, match=f"at step 2 .*{complaint}") as raised:
        episode(play(scripted({2: fault})))
    assert "Traceback" not in str(raised.value)
    assert not isinstance(raised.value, CrashError)


def test_one_number_may_come_in_any_form(play):
    rewards = [True, np.int8(2), np.float16(3), np.array([[4.0]]), [5]]
    script = {t: {"reward": r, "over": np.array([t == 5])} for t, r in enumerate(rewards, 1)}
    assert [step.reward for step in episode(play(scripted(script)))] == [1, 2, 3, 4, 5]


def test_the_mask_of_each_choice_is_checked_too():
    for joint_actions in (1, 1024):
        translate = translator(actions=MultiDiscrete([2, 3]), joint_actions=joint_actions)
        for mask in ([0, -1e9, 0, 0, -1e9], ([0, -1e9], [0, 0, -1e9])):
            with pytest.raises(ValueError, match="added to logits"):
                translate.legal(mask)


@pytest.mark.parametrize(
    "factory", [lambda: gymnasium.make_vec("CartPole-v1", 2, "sync"), lambda: [Counter()] * 2]
)
def test_several_environments_at_once_are_refused(play, factory):
    with pytest.raises(UsageError, match="must return one environment"):
        play(factory)


@pytest.mark.parametrize("shape", [(48, 48, 3), (3, 48, 48)])
def test_stacked_colour_frames_become_channels(play, shape):
    class Lamp(Counter):
        observation_space = image(*shape)

        def reset(self, **_):
            return self.observation_space.sample(), {}

    raw = FrameStackObservation(Lamp(), 4).observation_space.sample()
    frames = [translator(image(*shape)).frame(each) for each in raw]
    np.testing.assert_array_equal(translator(image(4, *shape)).frame(raw), np.concatenate(frames))
    assert play(lambda: FrameStackObservation(Lamp(), 4)).reset().frame.shape == (12, 48, 48)
    with pytest.raises(UsageError, match=r"env\.frame_stack"):
        spec_for(image(2, 4, *shape))


@pytest.mark.parametrize(
    ("source", "package"),
    [
        ("Blackjack-v1", "gymnasium"),
        ("LunarLander-v3", "Box2D"),
        ("Hopper-v5", "imageio"),
        ("MiniGrid-DoorKey-5x5-v0", "minigrid"),
        ("pettingzoo/connect_four_v3", "pettingzoo"),
    ],
)
def test_well_known_environments_pass(source, package):
    pytest.importorskip(package, reason="needs an extra")
    with Environment(EnvConfig(id=source), seed=0, training=True) as env:
        env.check(for_training=True)
        seen, rng, frames = env.reset(), np.random.default_rng(0), set()
        for _ in range(50):
            legal = np.ones(env.spec.action_size, bool) if seen.legal is None else seen.legal
            step = env.step(random_actions(env.spec, legal[None], rng)[0])
            seen = env.reset() if step.game_over else step.observation
            frames.add(seen.frame.tobytes())
    assert len(frames) > 3
