"""Tasks of the DeepMind Control Suite."""

import ctypes.util
import os
import sys
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict

from mullzero.base.importing import needs_extra
from mullzero.config.env import EnvConfig
from mullzero.data.records import Array
from mullzero.envs.families.names import unknown_id
from mullzero.errors import UsageError

_OBSERVED_SIDE = 96
_VIDEO_SIDE = 256
_NO_GL = "disable"


class Control(gymnasium.Env[Any, Array]):
    """`dmc/<domain>-<task>`. `env.kwargs` are the task's."""

    def __init__(self, config: EnvConfig, *, render: bool) -> None:
        _choose_gl_backend()
        with needs_extra("dmc", "This environment"):
            import dm_control.suite as suite
        if render and os.environ.get("MUJOCO_GL") == _NO_GL:
            raise UsageError(
                f"Rendering {config.id} needs OpenGL. Install libosmesa6 (Debian, Ubuntu) "
                "and leave MUJOCO_GL unset, or set MUJOCO_GL=egl if there is an EGL driver."
            )
        domain, task = _find_task(config.id, suite.ALL_TASKS)
        # A few tasks draw their model at random, and every worker must get the same one.
        self._env = suite.load(domain, task, task_kwargs={"random": 0} | config.kwargs)
        if not render:  # At each reset quadruped-escape asks for OpenGL's contexts, and makes them.
            kind = type(self._env.physics)
            self._env.physics.__class__ = type(kind.__name__, (kind,), {"contexts": None})
        self.has_time_limit = domain != "lqr"
        self._camera = 2 if domain == "quadruped" else 0
        self._side = (config.image_size or _OBSERVED_SIDE) if config.pixels else _VIDEO_SIDE
        actions, observations = self._env.action_spec(), self._env.observation_spec()
        self.action_space = Box(actions.minimum, actions.maximum, actions.shape, np.float64)
        self.observation_space = Dict(
            {key: Box(-np.inf, np.inf, part.shape) for key, part in observations.items()}
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self._env.task.random.seed(seed % 2**32)
        return self._env.reset().observation, {}

    def step(self, action: Array) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        step = self._env.step(action)
        terminated = step.last() and step.discount == 0
        return step.observation, step.reward, terminated, step.last() and not terminated, {}

    def render(self) -> Any:
        return self._env.physics.render(self._side, self._side, camera_id=self._camera)

    def close(self) -> None:
        self._env.physics.free()


def _find_task(env_id: str, tasks: list[tuple[str, str]]) -> tuple[str, str]:
    """Hyphens and underscores are alike, and papers write `cup` for `ball_in_cup`."""

    def spelling(name: str) -> str:
        return name.replace("_", "-").replace("ball-in-cup", "cup")

    known = {spelling(f"dmc/{domain}-{task}"): (domain, task) for domain, task in tasks}
    if spelling(env_id) not in known:
        raise unknown_id(env_id, known)
    return known[spelling(env_id)]


def _choose_gl_backend() -> None:
    """MUJOCO_GL is read once, at import, so choose as if something will render later."""
    if "MUJOCO_GL" in os.environ or sys.platform != "linux" or os.environ.get("DISPLAY"):
        return
    has_egl, has_osmesa = ctypes.util.find_library("EGL"), ctypes.util.find_library("OSMesa")
    # A GPU lent only for compute has no EGL driver, so the device alone does not tell.
    if has_egl and ctypes.util.find_library("EGL_nvidia") and Path("/dev/nvidiactl").exists():
        os.environ["MUJOCO_GL"] = "egl"
    else:
        os.environ["MUJOCO_GL"] = "osmesa" if has_osmesa else _NO_GL
