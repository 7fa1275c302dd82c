"""One decision of the search, in the environment's own actions and rewards."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from mullzero.base.numbers import figure
from mullzero.data.records import Array

if TYPE_CHECKING:  # The client of a served agent does without torch.
    from mullzero.search import SearchResult

_ROWS_SHOWN = 10


@dataclass(frozen=True, kw_only=True)
class Explanation:
    """Why the agent chose `action` from P options. Values are discounted returns.

    In a game, all values and rewards are those of the player who is to move now.
    """

    action: Any
    value: float
    """Of the position, by the search."""
    network_value: float
    """Of the position, by the network alone."""
    options: list[Any]
    """[P] Every discrete action, or those that were sampled."""
    policy: Array
    """[P] The search's probabilities; 0 where illegal."""
    visits: Array
    """[P] The simulations spent on each option."""
    q_values: Array
    """[P] The value of each option; NaN where it was not visited."""
    line: list[Any]
    """[T] The actions that the search expects, beginning with `action`."""
    line_rewards: Array
    """[T] The reward that it expects for each of them."""
    reward_offset: float = 0.0
    """All these values and rewards leave out so much for each step that the episode may last."""
    line_is_own: Array | None = None
    """[T] In a game, whether each action of the line is this player's or the opponent's."""
    proven: bool = False
    """Whether the true rules have made `value` certain."""

    def __str__(self) -> str:
        likeliest = np.argsort(-self.policy, kind="stable")[:_ROWS_SHOWN]
        rows = [
            f"{self.policy[i]:6.1%}  {self.visits[i]:6}  {figure(self.q_values[i]):>8}  "
            + _text(self.options[i])
            for i in likeliest
        ]
        line = list(map(_text, self.line))
        if self.line_is_own is not None:
            pairs = zip(line, self.line_is_own, strict=True)
            line = [move if is_own else f"reply {move}" for move, is_own in pairs]
        searched = f"{figure(self.network_value)} before the search"
        return "\n".join(
            [
                f"Action {_text(self.action)}. The position is worth {figure(self.value)} "
                f"({searched if self.visits.any() else 'by the network alone, with no search'}).",
                *["The search has proven that."] * self.proven,
                "policy  visits     value  action",
                *rows,
                f"Expected line: {', '.join(line) or 'none'}",
                *[f"Values leave out {self.reward_offset:g} a step."] * bool(self.reward_offset),
            ]
        )


def explain_root(
    found: "SearchResult",
    root: int,
    *,
    network_value: float,
    reward_scale: float,
    reward_offset: float,
    to_env: Callable[[Any], Any],
    has_turns: bool = False,
) -> Explanation:
    candidates, line = found.candidates[root], found.principal_line(root)
    options = candidates if candidates.size else range(len(candidates))
    assert line.discounts is not None
    passes = line.discounts < 0
    is_own = (passes.cumsum() - passes) % 2 == 0
    return Explanation(
        action=to_env(found.action[root]),
        value=float(found.root_value[root]) / reward_scale,
        network_value=network_value / reward_scale,
        options=[to_env(option) for option in options],
        policy=found.policy[root],
        visits=found.visits[root],
        q_values=np.where(found.visits[root] > 0, found.q_values[root] / reward_scale, np.nan),
        line=[to_env(action) for action in line.actions],
        line_rewards=np.where(is_own, line.rewards, -line.rewards) / reward_scale,
        line_is_own=is_own if has_turns else None,
        reward_offset=reward_offset,
        proven=bool(found.proven[root]),
    )


def _text(action: Any) -> str:
    if isinstance(action, dict):
        return "{" + ", ".join(f"{key}: {_text(part)}" for key, part in action.items()) + "}"
    if isinstance(action, tuple):
        return f"({', '.join(map(_text, action))})"
    return np.array2string(np.asarray(action), precision=3, suppress_small=True)
