"""PettingZoo's turn-based (AEC) environments. Known by their attributes, so it is not imported."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mullzero.envs.contract import checked_reward
from mullzero.envs.games.game import Game, Look, unfit_game

PREFIX = "pettingzoo/"
"""Before the name of one of its classic games."""

_PIECES = ".XO"


def has_agents(env: Any) -> bool:
    """A game that is wrapped for one player may still list its agents, but has plain spaces."""
    return hasattr(env, "possible_agents") and callable(getattr(env, "observation_space", None))


class PettingZoo(Game):
    def __init__(self, env: Any, name: str) -> None:
        super().__init__(name)
        self.env, self._agents = env, list(env.possible_agents)
        if len(self._agents) != 2:
            raise unfit_game(name, f"its number of players is {len(self._agents)}")
        if not hasattr(env, "observe"):
            raise unfit_game(name, "its moves are simultaneous")
        if getattr(env, "metadata", {}).get("is_parallelizable"):
            raise unfit_game(name, "its moves are simultaneous, says its is_parallelizable")
        first, second = ((env.observation_space(a), env.action_space(a)) for a in self._agents)
        if first != second:
            raise unfit_game(
                name, "its players have different spaces, where one network plays both"
            )
        self.observation_space, self.action_space = first

    def render(self) -> Any:
        return self.env.render() if getattr(self.env, "render_mode", None) else super().render()

    def close(self) -> None:
        self.env.close()

    def rewind(self, mover: int) -> None:
        """What every AEC game keeps is put back here, so `set_state` may leave it out."""
        super().rewind(mover)
        env, agents = getattr(self.env, "unwrapped", self.env), self._agents
        env.agents, env.agent_selection = list(agents), agents[mover]
        env.terminations, env.truncations = (dict.fromkeys(agents, False) for _ in range(2))
        env.rewards, env._cumulative_rewards = (dict.fromkeys(agents, 0) for _ in range(2))

    def board(self) -> str:
        """Its own text if it has any. Or else what the first player sees, with X for its pieces."""
        if "ansi" in getattr(self.env, "metadata", {}).get("render_modes", ()):
            self.env.unwrapped.render_mode = "ansi"
            return str(self.env.unwrapped.render()).rstrip()
        views = map(self.env.observe, self._agents)
        seen, other = (x.get("observation", x) if isinstance(x, Mapping) else x for x in views)
        if np.ndim(seen) != 3 or seen.shape[2] < 2:
            return str(seen)
        # Go shows both players the same, with the last mover's stones first.
        own = int(self.mover == 0 and np.array_equal(seen[..., :2], other[..., :2]))
        cells = np.where(seen[..., own], 1, np.where(seen[..., 1 - own], 2, 0))
        return "\n".join(" ".join(_PIECES[cell] for cell in row) for row in cells)

    def _begin(self, seed: int | None) -> int:
        self.env.reset(seed=seed)
        return self._agents.index(self.env.agent_selection)

    def _move(self, action: Any) -> tuple[list[float], bool, bool, int]:
        env = self.env
        env.step(action)
        rewards = [checked_reward(env.rewards.get(agent, 0)) for agent in self._agents]
        endings = any(env.terminations.values()), any(env.truncations.values())
        return rewards, *endings, self._agents.index(env.agent_selection)

    def _look(self, *, is_over: bool) -> Look:
        agent = self._agents[self.mover]
        return self.env.observe(agent), dict(self.env.infos.get(agent, {}))
