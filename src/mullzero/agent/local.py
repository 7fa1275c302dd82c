"""An agent that computes in its user's own process, with no services."""

import os
from functools import partial
from typing import Any

import torch
from numpy.typing import ArrayLike

from mullzero.agent.agent import Agent, Request
from mullzero.agent.episodes import Episodes
from mullzero.agent.searcher import Searcher
from mullzero.runs.stored_agent import StoredAgent

# A forked worker has none of its parent's OpenMP threads, and would wait for them for ever.
os.register_at_fork(after_in_child=partial(torch.set_num_threads, 1))


class LocalAgent(Agent):
    def __init__(
        self,
        stored: StoredAgent,
        simulations: int | None,
        device: str,
        episodes: Episodes | None = None,
    ) -> None:
        super().__init__(simulations)
        self._device, self._searcher = device, Searcher(stored, device)
        self._episodes = episodes or Episodes(stored)
        self._translator, config = self._episodes.translator, stored.config
        self.action_repeat, self.version = config.env.action_repeat, stored.version
        self._colour_swap, self._uses_rules = config.env.colour_swap, config.search.uses_rules

    def __reduce__(self) -> tuple[Any, ...]:
        """The network is built anew, since its fast forms hold addresses in this process."""
        return LocalAgent, (self._searcher.stored, self._simulations, self._device, self._episodes)

    @property
    def replaced_readings(self) -> int:
        return self._translator.replaced

    def reset(self, rows: ArrayLike | None = None) -> None:
        self._episodes.reset(rows)

    def close(self) -> None:
        self.reset()
        self._searcher.close()

    def _decide(self, request: Request) -> Any:
        positions = self._episodes.positions(request)
        self._searcher.decide(positions, self._simulations, request.seconds)
        return self._episodes.advance(request, positions)
