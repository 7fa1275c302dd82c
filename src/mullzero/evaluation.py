"""Plays episodes without exploration and reports their raw returns."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from mullzero.config.env import EnvConfig
from mullzero.envs import Environment
from mullzero.planner import Planner
from mullzero.seeds import draw_seed
from mullzero.spec import EnvSpec
from mullzero.views import Views


@dataclass(frozen=True)
class Score:
    """The raw returns of some episodes."""

    returns: Sequence[float]

    @property
    def mean(self) -> float:
        return float(np.mean(self.returns))

    @property
    def standard_error(self) -> float:
        count = len(self.returns)
        return float(np.std(self.returns, ddof=1) / np.sqrt(count)) if count > 1 else np.inf


class Arena(ExitStack):
    """Environments that play side by side, searched in one batch. Close it after use."""

    def __init__(self, config: EnvConfig, spec: EnvSpec) -> None:
        super().__init__()
        self._config, self._spec = config, spec
        self._width = 16 if spec.is_image else 100
        self._environments: list[Environment] = []

    def score(self, planner: Planner, episodes: int, rng: np.random.Generator) -> Score:
        returns = [0.0] * episodes
        for _ in self.play(planner, returns, rng):
            pass
        return Score(returns)

    def play(
        self, planner: Planner, returns: list[float], rng: np.random.Generator
    ) -> Iterator[None]:
        """Add an episode's return to each entry of `returns`, pausing after every step."""
        waiting = [(episode, draw_seed(rng)) for episode in range(len(returns))]
        width = min(self._width, len(returns))
        views = Views(width, self._spec)
        playing: dict[int, int] = {}  # the episode in each environment
        while waiting or playing:
            for index in sorted(set(range(width)) - playing.keys())[: len(waiting)]:
                playing[index], seed = waiting.pop(0)
                observation = self._environment(index).reset(seed=seed)
                views.start(index, observation.frame, observation.legal)
                yield
            indices = np.fromiter(playing, int)
            plan = planner.plan(views.inputs(indices), views.legal(indices), rng, explore=False)
            for index, action in zip(indices.tolist(), plan.action, strict=True):
                transition = self._environments[index].step(action)
                returns[playing[index]] += transition.raw_reward
                views.push(index, transition.observation.frame, transition.observation.legal)
                if transition.game_over:
                    del playing[index]
            yield

    def _environment(self, index: int) -> Environment:
        if index == len(self._environments):
            environment = Environment(self._config, seed=0, training=False)
            self._environments.append(self.enter_context(environment))
        return self._environments[index]
