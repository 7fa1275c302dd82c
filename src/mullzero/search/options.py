"""The arguments of a search that are not arrays."""

from typing import NamedTuple

from mullzero.config.search import SearchConfig


class Options(NamedTuple):
    """As `search` describes them. A GPU records a graph for each set."""

    config: SearchConfig
    discount: float
    continuous: bool = False
    choices: tuple[int, ...] = ()
    explore: bool = True
    exact: bool = False  # whether the root has `bounds`
    outcomes: int = 0  # the most that a chance node has; 0 for a model without chance
    sampled: bool = False  # as the root says of those

    @property
    def rolls_out(self) -> bool:
        """Whether rollouts take the place of a tree."""
        is_asked = self.config.plays_by_rollouts and self.config.simulations
        needs_tree = self.explore or self.choices or self.exact or self.outcomes
        return bool(is_asked and self.continuous and not needs_tree)
