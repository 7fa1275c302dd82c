"""Settings of the targets that reanalysis builds."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from mullzero.base.section import ImportPath, Section


class TargetsConfig(Section):
    """What the learner is asked to predict."""

    discount: Annotated[float, Field(gt=0, le=1)] = 0.99
    """γ for one step, whatever the action repeat. The agent looks about 1 / (1 - γ) steps ahead."""
    unroll_steps: Annotated[int, Field(ge=0, le=100)] = 2
    """K: how many steps ahead the model is trained to predict. 0 with `search.model=rules`."""
    value: Literal["sarsa", "search", "max", "mixed"] | ImportPath = "sarsa"
    """The value target: the bootstrapped return, the search's value, the larger of the two, or
    the return early in the run and for young steps and otherwise the search's value. Or
    [your own](extending.md), as `module:function`."""
    returns: Literal["n_step", "gae", "q_lambda"] = "q_lambda"
    """How the bootstrapped return is formed. The first two learn the value of replay's actions.
    `q_lambda` lets the present policy take over, in the model, with a chance of 1 - λ a step."""
    td_steps: Annotated[int, Field(ge=1, le=1000)] = 6
    """n: the real rewards in an n-step return; with `q_lambda`, the most after the unroll."""
    gae_lambda: Annotated[float, Field(ge=0, lt=1)] = 0.9
    """λ of `gae` and `q_lambda` returns."""
    final_lambda: Annotated[float, Field(ge=0, lt=1)] | None = 0.6
    """With `q_lambda`: λ moves to this over about 10,000 updates. Real rewards teach fastest while
    the model is poor, and mislead once replay is full of older policies. `null`: λ stays."""
    cut_returns: bool = False
    """With `q_lambda` and discrete actions: scale λ by a trace coefficient, as in Retrace: the
    newest search's probability of each action over that of its likeliest. Then no position is
    blamed for a later random move. Games always do."""
    gae_max_steps: Annotated[int, Field(ge=1, le=1000)] = 15
    """The most steps that a GAE return looks ahead, unless the unroll needs more."""
    aging_steps: PositiveInt | None = None
    """With `sarsa` alone: for every this many steps of age, n falls by 1 and λ by 0.1, since old
    rewards came from an old policy. `null`: they stay."""
    mixed_start_updates: NonNegativeInt = 30_000
    """With `mixed`: the updates before any search's value is used."""
    mixed_min_age: NonNegativeInt = 5_000
    """With `mixed`: the age, in steps, from which the search's value is used."""
    absorbing: bool = True
    """After termination, go on teaching the model rewards and values of 0. Unless it
    `predicts_ends`, the search runs past a terminal state, and needs this."""

    @property
    def gae_window(self) -> int:
        # 1 / (1 - 0.95) is a hair under 20 in floating point.
        horizon = int(1 / (1 - self.gae_lambda) + 1e-9)
        return max(self.unroll_steps + 1, min(horizon, self.gae_max_steps))

    @property
    def look_ahead(self) -> int:
        """L: the steps that the targets of one sample can depend on, its own included."""
        if self.value == "search":
            return self.unroll_steps + 1
        return self.gae_window if self.returns == "gae" else self.unroll_steps + self.td_steps
