"""Plays episodes without exploration and reports their raw returns."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

import numpy as np

from mullzero.base.seeds import draw_seed
from mullzero.config.env import EnvConfig
from mullzero.data.records import Array
from mullzero.data.views import Views
from mullzero.envs import Environment
from mullzero.envs.info import InfoMeans
from mullzero.planner import Planner
from mullzero.spec import EnvSpec


@dataclass(frozen=True)
class Score:
    """The raw returns of some episodes."""

    returns: Sequence[float]
    info: Mapping[str, float] = field(default_factory=dict)
    """The means of the numbers in their last steps' `info`."""

    @property
    def mean(self) -> float:
        return float(np.mean(self.returns))

    @property
    def standard_error(self) -> float:
        count = len(self.returns)
        return float(np.std(self.returns, ddof=1) / np.sqrt(count)) if count > 1 else np.inf

    @property
    def interval(self) -> tuple[float, float] | None:
        """Student's 95% confidence interval of the mean. One episode gives none."""
        if len(self.returns) < 2:
            return None
        margin = _student_t_95(len(self.returns) - 1) * self.standard_error
        return self.mean - margin, self.mean + margin


def _student_t_95(degrees: int) -> float:
    """With t = √ν·tan θ, the density of θ is in proportion to cos^(ν-1) θ."""
    edges = np.linspace(0, np.pi / 2, 10_001)
    mass = np.cumsum(np.cos((edges[:-1] + edges[1:]) / 2) ** (degrees - 1))
    return float(np.sqrt(degrees) * np.tan(np.interp(0.95 * mass[-1], mass, edges[1:])))


class Arena(ExitStack):
    """Environments that play side by side, searched in one batch. Close it after use."""

    def __init__(self, config: EnvConfig, spec: EnvSpec, *, filmed: bool = False) -> None:
        super().__init__()
        self.steps = 0
        """Played so far, over all episodes."""
        self.info = InfoMeans()
        """Of the episodes of the latest `play`."""
        self._config, self._spec, self._filmed = config, spec, filmed
        self._width = 1 if filmed else 16 if spec.is_image else 100
        self._environments: list[Environment] = []

    def score(self, planner: Planner, episodes: int, rng: np.random.Generator) -> Score:
        returns = [0.0] * episodes
        for _ in self.play(planner, returns, rng):
            pass
        return Score(returns, self.info.means())

    def film(self, planner: Planner, episodes: int, rng: np.random.Generator) -> Iterator[Array]:
        """In a `filmed` arena: a picture of each position, one episode after another."""
        for _ in self.play(planner, [0.0] * episodes, rng):
            yield self._environments[0].render()

    def play(
        self, planner: Planner, returns: list[float], rng: np.random.Generator
    ) -> Iterator[None]:
        """Add an episode's return to each entry of `returns`, pausing after every step."""
        self.info.clear()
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
                    self.info.add(transition.info)
                    del playing[index]
            self.steps += len(indices)
            yield

    def _environment(self, index: int) -> Environment:
        if index == len(self._environments):
            environment = Environment(self._config, seed=0, training=False, render=self._filmed)
            self._environments.append(self.enter_context(environment))
        return self._environments[index]
