"""The learning rate of each update."""

import math
from dataclasses import dataclass

from mullzero.config.training import OptimizerConfig


@dataclass(kw_only=True)
class RateSchedule:
    """Keeps its own place, so that the rate does not jump when a resumed run is made longer."""

    config: OptimizerConfig
    total_updates: int
    warmup_updates: int
    updates: int = 0
    progress: float = 0.0
    """From 0 when the warm-up ends to 1 when the run does."""

    def rate(self) -> float:
        """The rate of the next update."""
        config = self.config
        since_warmup = self.updates - self.warmup_updates
        if since_warmup < 0:
            return config.learning_rate * (self.updates + 1) / self.warmup_updates
        if config.schedule == "step":
            drops = since_warmup // config.decay_updates
            return config.learning_rate * config.decay_factor**drops
        if config.schedule == "cosine":
            fallen = (1 - math.cos(math.pi * self.progress)) / 2
            return config.learning_rate * (1 - fallen * (1 - config.decay_factor))
        return config.learning_rate

    def advance(self) -> None:
        if self.updates >= self.warmup_updates:
            self.progress += (1 - self.progress) / max(1, self.total_updates - self.updates)
        self.updates += 1
