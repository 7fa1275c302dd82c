"""The emulator's side of the Atari 100k protocol: no-op starts, frame skip and pixel maximum."""

from typing import Any

import gymnasium
import numpy as np

from mullzero.base.importing import needs_extra
from mullzero.config.env import EnvConfig, atari_game, qualify
from mullzero.data.records import Array
from mullzero.envs.families.names import unknown_id
from mullzero.errors import UsageError

MAX_NOOPS = 30


class Atari(gymnasium.Env[Array, int]):
    """An id only names the game: the frame skip and sticky actions it registers are not used."""

    def __init__(self, config: EnvConfig) -> None:
        with needs_extra("atari", "This environment"):
            import ale_py
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        env_id = qualify("atari", str(atari_game(config.id)))
        if env_id not in gymnasium.registry:
            raise unknown_id(config.id, [i for i in gymnasium.registry if i.startswith("ALE/")])
        if "frameskip" in config.kwargs:
            raise UsageError("Set Atari's frame skip with env.action_repeat, not env.kwargs.")
        game = gymnasium.registry[env_id].kwargs["game"]
        kwargs = {"repeat_action_probability": 0.0, "full_action_space": False} | config.kwargs
        # Observing the RAM spares a copy of the screen on the frames that are skipped.
        self._emulator = ale_py.AtariEnv(game, frameskip=1, obs_type="ram", **kwargs)
        self._skip, self._noop = config.action_repeat, ale_py.Action.NOOP
        self.action_space = self._emulator.action_space
        self.observation_space = gymnasium.spaces.Box(0, 255, self.render().shape, np.uint8)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._emulator.reset(seed=seed)
        ale = self._emulator.ale
        for _ in range(self.np_random.integers(1, MAX_NOOPS + 1)):
            ale.act(self._noop)  # not action 0, which in a few games is FIRE
        return self.render(), {"lives": ale.lives()}

    def step(self, action: int) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        total, screens = 0.0, []
        for remaining in reversed(range(self._skip)):
            _, reward, terminated, truncated, info = self._emulator.step(action)
            total += reward
            if remaining < 2 or terminated or truncated:
                screens.append(self.render())
            if terminated or truncated:
                break
        # Games draw some sprites only on every other frame.
        return np.maximum(screens[0], screens[-1]), total, terminated, truncated, info

    def render(self) -> Any:
        return self._emulator.ale.getScreenRGB()

    def close(self) -> None:
        self._emulator.close()
