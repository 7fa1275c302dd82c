import ctypes.util
import os
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest

from mullzero.config.env import EnvConfig
from mullzero.envs import human_normalized, qualify
from mullzero.envs.families.atari import Atari
from mullzero.envs.families.scores import ATARI_100K
from mullzero.errors import UsageError

atari = pytest.mark.skipif(not find_spec("ale_py"), reason="needs the atari extra")
minatar = pytest.mark.skipif(not find_spec("minatar"), reason="needs the minatar extra")
dmc = pytest.mark.skipif(not find_spec("dm_control"), reason="needs the dmc extra")
opengl = pytest.mark.skipif(not ctypes.util.find_library("OSMesa"), reason="needs libosmesa6")


def random_game(env, seed=0):
    rng, steps = np.random.default_rng(seed), []
    env.reset(seed=seed)
    while not (steps and steps[-1].game_over):
        if steps and steps[-1].terminated:
            env.reset()
        steps.append(env.step(rng.integers(env.spec.action_size)))
    return steps


@pytest.mark.parametrize(
    ("family", "name", "full"),
    [
        ("atari", "Breakout", "ALE/Breakout-v5"),
        ("atari", "PongNoFrameskip-v4", "PongNoFrameskip-v4"),
        ("minatar", "Breakout", "MinAtar/Breakout-v1"),
        ("dmc", "reacher-easy", "dmc/reacher-easy"),
        ("dmc", "my_module:make", "my_module:make"),
    ],
)
def test_short_names_are_qualified_once(family, name, full):
    config = EnvConfig(id=name, family=family)
    assert config.id == qualify(family, name) == full
    assert EnvConfig.model_validate_json(config.model_dump_json()) == config


def test_an_atari_id_brings_the_protocol_as_defaults():
    config = EnvConfig(id="ALE/Pong-v5", image_size=64)
    assert (config.action_repeat, config.max_episode_steps, config.image_size) == (4, 3000, 64)


def test_human_normalized_scores():
    assert human_normalized(EnvConfig(id="PongNoFrameskip-v4"), -20.7) == 0
    assert human_normalized(EnvConfig(id="ALE/Boxing-v5"), 24.1) == pytest.approx(2)
    assert human_normalized(EnvConfig(id="MinAtar/Breakout-v1"), 10) is None
    assert human_normalized(EnvConfig(id="ALE/Tetris-v5"), 10) is None


@atari
def test_all_26_games_exist_and_other_names_are_refused(play):
    import ale_py
    import gymnasium

    gymnasium.register_envs(ale_py)
    assert sum(qualify("atari", game) in gymnasium.registry for game in ATARI_100K) == 26
    for env_id in ("Pong-v4", "ALE/Pnog-v5"):
        with pytest.raises(UsageError, match="Did you mean ALE/Pong-v5"):
            play(env_id)


@atari
@pytest.mark.parametrize("env_id", ["ALE/Pong-v5", "PongNoFrameskip-v4"])
def test_atari_skips_four_frames_once_without_sticky_actions(play, env_id):
    env = play(env_id)
    ale = env._env._emulator.ale
    env.reset()
    noops = ale.getEpisodeFrameNumber()
    env.step(0)
    assert 1 <= noops <= 30
    assert ale.getEpisodeFrameNumber() == noops + 4
    assert ale.getFloat("repeat_action_probability") == 0
    assert (env.spec.input_shape, env.spec.action_size) == ((12, 96, 96), 6)


@atari
def test_atari_takes_the_maximum_of_the_last_two_frames():
    skipping, single = (Atari(EnvConfig(id="ALE/Pong-v5", action_repeat=n)) for n in (4, 1))
    skipping.reset(seed=0)
    single.reset(seed=0)
    for _ in range(30):
        screens = [single.step(2)[0] for _ in range(4)]
        np.testing.assert_array_equal(skipping.step(2)[0], np.maximum(*screens[2:]))
    assert (screens[2] != screens[3]).any()


@atari
@pytest.mark.parametrize("game", ["Backgammon", "VideoCheckers"])
def test_a_start_presses_nothing_where_the_first_action_is_fire(game):
    env, idle = (Atari(EnvConfig(id=f"ALE/{game}-v5")) for _ in range(2))
    assert env._emulator.get_action_meanings()[0] == "FIRE"
    env.reset(seed=0)
    idle._emulator.reset(seed=0)
    ours, theirs = env._emulator.ale, idle._emulator.ale
    while theirs.getEpisodeFrameNumber() < ours.getEpisodeFrameNumber():
        theirs.act(0)  # the console's own numbering, in which 0 is no action
    np.testing.assert_array_equal(ours.getRAM(), theirs.getRAM())


@atari
def test_atari_trains_on_lives_and_evaluates_on_games(play):
    trained = random_game(play("ALE/Breakout-v5"))
    evaluated = random_game(play("ALE/Breakout-v5", training=False))
    assert sum(step.terminated for step in trained) == 5
    assert sum(step.terminated for step in evaluated) == 1


@minatar
@pytest.mark.parametrize(
    ("game", "channels", "actions"),
    [
        ("Asterix-v1", 4, 5),
        ("Breakout-v0", 4, 6),
        ("Breakout-v1", 4, 3),
        ("Freeway-v1", 7, 3),
        ("Seaquest-v1", 10, 6),
        ("SpaceInvaders-v1", 6, 4),
    ],
)
def test_minatar_grids_are_images_and_repeatable(play, game, channels, actions):
    env = play(f"MinAtar/{game}", max_episode_steps=50)
    first, again = ([s.observation.frame for s in random_game(env)] for _ in range(2))
    assert (env.spec.frame_shape, env.spec.action_size) == ((channels, 10, 10), actions)
    assert np.unique(first).tolist() == [0, 255]
    np.testing.assert_array_equal(first, again)
    np.testing.assert_array_equal(env.render()[::24, ::24].any(-1), again[-1].any(0))


@dmc
def test_dmc_evaluation_is_truncated_after_500_decisions(play):
    env = play("dmc/cartpole-balance", action_repeat=2, max_episode_steps=9, training=False)
    env.reset()
    steps = [env.step(np.zeros(1, np.float32)) for _ in range(500)]
    assert [step.truncated for step in steps] == [False] * 499 + [True]
    assert not steps[-1].terminated
    assert steps[0].reward == pytest.approx(2, abs=0.05)


@dmc
def test_dmc_names_and_seeds(play):
    names = [("cup-catch", 1), ("ball_in_cup-catch", 1), ("cup-catch", 2)]
    short, full, other = (play(f"dmc/{n}", seed=seed).reset().frame.tolist() for n, seed in names)
    assert short == full != other
    with pytest.raises(UsageError, match="Did you mean dmc/reacher-easy"):
        play("dmc/reacher-esay")


@dmc
def test_the_vast_bounds_of_lqr_are_narrowed(play):
    actions = play("dmc/lqr-lqr_2_1").spec.action_space
    assert (actions["low"], actions["high"]) == ([-1], [1])


@dmc
@opengl
def test_dmc_pixels_show_the_scene_move(play):
    env = play("dmc/cartpole-swingup", pixels=True, action_repeat=8)
    before = env.reset().frame
    assert before.shape == (3, 96, 96)
    assert (env.step(np.ones(1, np.float32)).observation.frame != before).any()


@dmc
@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have OpenGL")
def test_dmc_without_opengl_has_states_and_explains_pixels():
    script = """
import ctypes.util
ctypes.util.find_library = lambda name: None
from mullzero.config.env import EnvConfig
from mullzero.envs import Environment, describe
Environment(EnvConfig(id="dmc/quadruped-escape"), seed=0, training=True).reset()
print(describe(EnvConfig(id="dmc/cartpole-swingup")).frame_shape)
describe(EnvConfig(id="dmc/cartpole-swingup", pixels=True))
"""
    headless = {k: v for k, v in os.environ.items() if k not in ("MUJOCO_GL", "DISPLAY")}
    run = subprocess.run([sys.executable, "-c", script], env=headless, capture_output=True)
    assert run.stdout.strip() == b"(5,)"
    assert b"UsageError: Rendering dmc/cartpole-swingup needs OpenGL" in run.stderr
