"""MinAtar's five games, as grids with one channel for each kind of object."""

import colorsys
from functools import partial
from typing import Any

import gymnasium
import numpy as np

from mullzero.base.importing import needs_extra
from mullzero.config.env import EnvConfig
from mullzero.data.records import Array
from mullzero.envs.families.names import unknown_id

_GAMES = {
    "Asterix": "asterix",
    "Breakout": "breakout",
    "Freeway": "freeway",
    "Seaquest": "seaquest",
    "SpaceInvaders": "space_invaders",
}
IDS = {f"MinAtar/{name}-v{version}": game for name, game in _GAMES.items() for version in (0, 1)}
_CELL_PIXELS = 24


class MinAtar(gymnasium.Env[Array, Any]):
    """As in MinAtar's own ids, v0 has all six actions and v1 only those that the game uses."""

    def __init__(self, config: EnvConfig) -> None:
        if config.id not in IDS:
            raise unknown_id(config.id, IDS)
        with needs_extra("minatar", "This environment"):
            from minatar import Environment
        self._new_game = partial(Environment, IDS[config.id], **config.kwargs)
        self._game = self._new_game()
        minimal = config.id.endswith("-v1")
        self._actions = self._game.minimal_action_set() if minimal else range(6)
        self.action_space = gymnasium.spaces.Discrete(len(self._actions))
        self.observation_space = gymnasium.spaces.MultiBinary(self._game.state_shape())

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self._game = self._new_game()  # The sticky action would outlive a mere reset.
            self._game.seed(seed % 2**32)
        self._game.reset()
        return self._game.state(), {}

    def step(self, action: int) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        reward, terminated = self._game.act(self._actions[action])
        return self._game.state(), reward, terminated, False, {}

    def render(self) -> Any:
        """Each cell in the colour of its last channel that is set."""
        grid = self._game.state()
        channels = grid.shape[-1]
        colours = [colorsys.hsv_to_rgb(c / channels, 0.6, 255) for c in range(channels)]
        palette = np.array([(0, 0, 0), *colours], np.uint8)
        cells = palette[(grid * np.arange(1, channels + 1)).max(-1)]
        return cells.repeat(_CELL_PIXELS, 0).repeat(_CELL_PIXELS, 1)
