"""A game of two players as one environment, which is always played for whoever is to move."""

from abc import ABC, abstractmethod
from typing import Any

import gymnasium
import numpy as np
from PIL import Image, ImageDraw

from mullzero.config.env import EnvConfig
from mullzero.envs.games.zero_sum import ZeroSum
from mullzero.errors import UsageError
from mullzero.spec import EnvSpec

_ONLY_FOR_ONE_PLAYER = ("action_repeat", "frame_stack", "history", "pixels", "end_on_life_loss")
_PIXELS = 384

Look = tuple[Any, dict[str, Any]]
"""An observation and its info."""


def unfit_game(name: str, reason: str) -> UsageError:
    return UsageError(
        f"{name} cannot be used: {reason}. MullZero plays games of two players who take turns, "
        "see the whole position, and of whom one loses what the other wins."
    )


def picture_of(board: str) -> Any:
    lines, picture = board.splitlines(), Image.new("RGB", (_PIXELS,) * 2, "white")
    cell, pen = _PIXELS / (1 + max(len(lines), *map(len, lines))), ImageDraw.Draw(picture)
    for row, line in enumerate(lines, 1):
        for column, mark in enumerate(line, 1):
            pen.text((column * cell, row * cell), mark, "black", anchor="mm", font_size=cell)
    return np.asarray(picture)


class Game(gymnasium.Env[Any, Any], ABC):
    """An observation is for the player to move, and a reward for the one who has just moved."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.mover = 0
        """The player to move, 0 or 1. After the end, the one who did not move last."""
        self._zero_sum = ZeroSum()

    def reset(self, *, seed: int | None = None, options: Any = None) -> Look:
        super().reset(seed=seed)
        self.mover = self._begin(seed)
        self._zero_sum.begin()
        return self._look(is_over=False)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        mover = self.mover
        rewards, terminated, truncated, following = self._move(action)
        self.mover = 1 - mover if terminated else following
        self._zero_sum.add(rewards)
        observation, info = self._look(is_over=terminated)
        # Half the difference, since one player may be paid a move before the other is charged.
        return observation, (rewards[mover] - rewards[1 - mover]) / 2, terminated, truncated, info

    def rewind(self, mover: int) -> None:
        """Before a position is restored, in which that player is to move."""
        self.mover = mover

    def check_end(self, *, is_cut: bool) -> None:
        """After a game's last move, whoever has cut it off."""
        if fault := self._zero_sum.end(is_cut=is_cut):
            raise unfit_game(self.name, fault)

    def check_ends(self) -> None:
        """After some random games, by when nothing should be in doubt."""
        if fault := self._zero_sum.verdict():
            raise unfit_game(self.name, fault)

    def check_view(self) -> None:
        """Refuse it if its observations are found to omit part of the position."""

    def render(self) -> Any:
        return picture_of(self.board())

    def suggest(self, simulations: int, seed: int) -> int:
        """The move of OpenSpiel's MCTS bot."""
        raise UsageError(f"The MCTS bot plays only OpenSpiel's games, and {self.name} is none.")

    def move_name(self, action: int) -> str:
        return str(action)

    @abstractmethod
    def board(self) -> str:
        """The position, for a person to read."""

    @abstractmethod
    def _begin(self, seed: int | None) -> int:
        """Returns who moves first."""

    @abstractmethod
    def _move(self, action: Any) -> tuple[list[float], bool, bool, int]:
        """Returns both players' rewards, whether it terminated or was cut off, and who is next."""

    @abstractmethod
    def _look(self, *, is_over: bool) -> Look:
        """As the mover sees it."""


def check_game(config: EnvConfig, spec: EnvSpec) -> None:
    for key in _ONLY_FOR_ONE_PLAYER:
        if getattr(config, key) != EnvConfig.model_fields[key].default:
            raise UsageError(f"{config.id} is a game of two players, so unset env.{key}.")
    if spec.continuous:
        raise UsageError(
            f"The moves of {config.id} cannot be listed. Wrap the game so that it takes a Discrete."
        )
