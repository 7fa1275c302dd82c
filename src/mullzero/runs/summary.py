"""`summary.json`: how a run ended."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict

from mullzero.base.files import write_atomically
from mullzero.base.numbers import figure
from mullzero.runs.scalars import under

_ENDINGS = {
    "completed": "Completed",
    "target_reached": "Target reached",
    "interrupted": "Stopped",
    "failed": "Failed",
}


class Summary(BaseModel):
    """How a run ended."""

    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)

    format: int = 1
    status: str
    """`completed`, `target_reached`, `interrupted` or `failed`."""
    env_steps: int
    updates: int
    eval_return: float | None
    """The mean return of the best weights, if the run is finished."""
    eval_episodes: int = 0
    """The fresh episodes behind that. 0 from commit 2c3d770, which gave its best evaluation."""
    eval_info: dict[str, float] = {}
    """The means of the numbers in the environment's `info`, at the ends of those episodes."""
    policy_alone: bool = False
    """Whether they were played without the search, which evaluation found to be better."""
    eval_wins: float | None = None
    """In a game, the share of those episodes that they won against `evaluator.opponent`."""
    eval_draws: float | None = None
    eval_losses: float | None = None
    rating: float | None = None
    """In a game, the Elo rating of the best weights, where that opponent has 0."""
    rating_margin: float | None = None
    """Half the width of its 95% interval."""
    wall_seconds: float
    """Over all the starts of the run."""
    updates_per_step: float | None
    """The ratio reached after the warm-up."""
    finished_first: str | None
    """`collection`, `learner` or `target`, if the run is finished."""
    cause: str | None
    """Why it failed."""

    @property
    def scalars(self) -> dict[str, float]:
        """The numbers among the fields."""
        fields = self.model_dump(exclude={"format", "policy_alone"}).items()
        numbers = {name: value for name, value in fields if isinstance(value, int | float)}
        return numbers | under("eval_info", self.eval_info)

    def __str__(self) -> str:
        score = "" if self.eval_return is None else f", with a return of {figure(self.eval_return)}"
        if self.eval_episodes:
            score += f" over {self.eval_episodes} fresh episodes"
            if self.eval_wins is not None:
                score += f" (won {self.eval_wins:.0%}, drew {self.eval_draws:.0%}, "
                score += f"lost {self.eval_losses:.0%})"
        elif score:
            score += " in its best evaluation, which flatters it"
        return (
            f"{_ENDINGS[self.status]} after {self.env_steps:,} steps, {self.updates:,} updates and "
            f"{self.wall_seconds:,.0f} s{score}."
        )

    def save(self, path: Path) -> Self:
        write_atomically(path, self.model_dump_json(indent=2).encode() + b"\n")
        return self
