import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Dict, Discrete, Tuple

from mullzero.config.env import EnvConfig
from mullzero.envs import describe
from mullzero.errors import EnvError, UsageError

EXAMPLES = Path(__file__).parents[3] / "examples"
REGISTERING_MODULE = """
import {package} as gym

class Tick(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(3)
    def __init__(self, pay): self.pay = pay
    def reset(self, *, seed=None, options=None): return 0, {{}}
    def step(self, action): return action, self.pay, False, False, {{}}

gym.register("{package}Tick-v0", Tick, max_episode_steps=2, kwargs={{"pay": 7}})
"""


class Old:
    """The four-value API. Action 0 ends the episode, and action 1 runs out of time."""

    observation_space = Tuple([Discrete(9), Dict(a=Discrete(1))])
    action_space = Discrete(2)

    def seed(self, seed):
        self.state = (seed, {"a": 0})

    def reset(self):
        return self.state

    def step(self, action):
        return self.state, 1, True, {"TimeLimit.truncated": action == 1}

    def render(self, mode="human"):
        return np.zeros((4, 5, 3)) if mode == "rgb_array" else None


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    return tmp_path


def test_the_four_value_api_is_seeded_rendered_and_tells_its_endings_apart(play):
    env = play(Old, seed=4, render=True)
    assert env.reset().frame.argmax() == 4
    assert env.render().shape == (4, 5, 3)
    for action in (0, 1):
        env.reset()
        step = env.step(action)
        assert (step.terminated, step.truncated) == (action == 0, action == 1)


@pytest.mark.parametrize("package", ["gymnasium", "gym"])
def test_a_module_in_the_working_folder_registers_its_id(play, folder, package):
    pytest.importorskip(package, reason="needs the gym extra")
    (folder / f"my_{package}.py").write_text(REGISTERING_MODULE.format(package=package))
    env = play(f"my_{package}:{package}Tick-v0")
    env.reset()
    steps = [env.step(2), env.step(1)]
    assert [(s.reward, s.truncated) for s in steps] == [(7, False), (7, True)]


@pytest.mark.parametrize("by_id", [True, False])
def test_real_gym_plays_like_gymnasium(play, by_id):
    gym = pytest.importorskip("gym", reason="needs the gym extra")
    source = "gym:Pendulum-v1" if by_id else lambda: gym.make("Pendulum-v1")
    old, new = play(source, seed=3), play("Pendulum-v1", seed=3)
    assert old.spec == new.spec
    np.testing.assert_allclose(old.reset().frame, new.reset().frame)
    assert old.step(np.float32([0.5])).reward == pytest.approx(new.step(np.float32([0.5])).reward)


def test_taxi_gives_its_mask(play):
    legal = play("Taxi-v4").reset().legal
    assert legal.dtype == bool
    assert 0 < legal.sum() < 6


def test_a_registered_environment_renders(play):
    pytest.importorskip("pygame", reason="needs gymnasium[classic-control]")
    env = play("CartPole-v1", render=True)
    env.reset()
    assert env.render().shape == (400, 600, 3)


def test_following_the_ball_wins_the_example(play, folder, monkeypatch):
    monkeypatch.chdir(EXAMPLES)
    env = play("environment:make", render=True)
    for _ in range(10):
        frame = env.reset().frame
        for _ in range(6):
            ball, paddle = frame[7:].reshape(2, 5).argmax(1)
            step = env.step(1 + np.sign(ball - paddle))
            frame = step.observation.frame
        assert (step.reward, step.terminated) == (1, True)
    assert env.render().any()


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"id": "Cartpole-v1"}, "Did you mean CartPole-v1"),
        ({"id": "LunarLander-v2"}, "Did you mean LunarLander-v3"),
        ({"id": "Pong"}, "Did you mean ALE/Pong-v5"),
        ({"id": "MinAtar/Brekout-v1"}, "Did you mean MinAtar/Breakout-v1"),
        ({"id": "qqqq"}, "my_module:factory"),
        ({"id": "no_such.module:make"}, "no module no_such.module"),
        ({"id": "json:make"}, "no function or class make"),
        ({"id": "builtins:dict"}, "must return an environment"),
        ({"id": "CartPole-v1", "kwargs": {"gravty": 1}}, "env.kwargs.*gravty"),
    ],
)
def test_a_wrong_id_is_a_usage_error(folder, keys, complaint):
    with pytest.raises(UsageError, match=complaint):
        describe(EnvConfig(**keys))


def test_a_failing_import_in_the_users_module_is_not_taken_for_a_wrong_id(folder):
    (folder / "needy.py").write_text("import no_such_package")
    with pytest.raises(EnvError, match=r"(?s)needy\.py.*no_such_package"):
        describe(EnvConfig(id="needy:make"))


@pytest.mark.parametrize(
    ("env_id", "module", "extra"),
    [
        ("ALE/Pong-v5", "ale_py", "atari"),
        ("MinAtar/Breakout-v1", "minatar", "minatar"),
        ("dmc/cup-catch", "dm_control.suite", "dmc"),
        ("gym:CartPole-v1", "gym", "gym"),
        ("Hopper-v5", "imageio", "mujoco"),
    ],
)
def test_a_missing_extra_names_its_install_command(monkeypatch, env_id, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UsageError, match=rf'pip install "mullzero\[{extra}\]"'):
        describe(EnvConfig(id=env_id))


def test_imports_stay_light():
    script = (
        "import sys, mullzero.config.env; assert 'gymnasium' not in sys.modules;"
        "import mullzero.envs; assert not {'torch', 'ale_py', 'mujoco'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
