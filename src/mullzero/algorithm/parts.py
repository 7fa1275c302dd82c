"""The one place where an agent's parts are chosen. Services do not know which they have.

A new kind of search goes in `SEARCHES`, a new value target in `VALUE_TARGETS`, and a new model to
search at `model=` below. Each also needs its word in the config.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mullzero import speedups
from mullzero.algorithm.losses import Loss
from mullzero.algorithm.targets import ValueEstimates, build_targets
from mullzero.algorithm.user_parts import UserLossTerm, UserPart, UserSearch, UserValueTarget
from mullzero.config import Config
from mullzero.config.model import ModelConfig
from mullzero.config.search import SearchConfig
from mullzero.config.targets import TargetsConfig
from mullzero.config.training import LossConfig
from mullzero.data.look_ahead import LookAhead
from mullzero.data.records import Array, Targets
from mullzero.models import Network, build_network
from mullzero.models.inference import SearchModel
from mullzero.search import SearchResult
from mullzero.search import search as tree_search
from mullzero.spec import EnvSpec

Search = Callable[..., SearchResult]

SEARCHES: dict[str, Search] = {"gumbel": tree_search, "puct": tree_search}
"""By `search.algorithm`. Each takes the arguments of `mullzero.search.search`."""

VALUE_TARGETS: dict[str, Callable[[ValueEstimates], Array]] = {
    "sarsa": lambda estimates: estimates.returns,
    "search": lambda estimates: estimates.searched,
    "max": lambda estimates: np.maximum(estimates.returns, estimates.searched),
    "mixed": ValueEstimates.mixed,
}
"""By `targets.value`."""


@dataclass(frozen=True, kw_only=True)
class Algorithm:
    """An agent, as functions that are bound to one config and environment."""

    network: Callable[..., Network]
    """(device=, seed=) to a network with fresh weights."""
    model: Callable[..., SearchModel]
    """(network, dtype, device, compiles=) to what the search steps through."""
    search: Search
    """(model, root, legal=, rng=, explore=, temperature=)"""
    policy_alone: Search
    """The same with no simulations."""
    look_ahead: LookAhead
    """What the targets need of replay."""
    targets: Callable[..., Targets]
    """(assignment, searches, values, update=)"""
    loss: Loss
    user_parts: tuple[UserPart, ...]
    """Those of the above that the user wrote. Each is imported when it is first needed."""

    def check(self) -> None:
        """Import the user's parts now, to refuse a wrong name or signature before a run starts."""
        for part in self.user_parts:
            _ = part.function

    def metrics(self) -> dict[str, float]:
        """The latest of the user's search and value target. A loss reports its own."""
        return {name: x for part in self.user_parts for name, x in part.metrics.items()}


class Sections(NamedTuple):
    """What an algorithm reads of a config, for a planner or trainer that belongs to no run."""

    model: ModelConfig
    search: SearchConfig = SearchConfig()
    targets: TargetsConfig = TargetsConfig()
    loss: LossConfig = LossConfig()


def build_algorithm(config: Config | Sections, spec: EnvSpec) -> Algorithm:
    """The agent that a config describes, for one environment."""
    look_ahead = LookAhead.of(config.targets, spec, config.model, rules=config.search.uses_rules)
    search = SEARCHES.get(config.search.algorithm) or UserSearch(config.search.algorithm)
    value_target = VALUE_TARGETS.get(config.targets.value) or UserValueTarget(config.targets.value)
    terms = tuple(map(UserLossTerm, config.loss.terms))

    def bound(search: Search, simulations: int) -> Search:
        search = partial(
            search,
            config=config.search.model_copy(update={"simulations": simulations}),
            discount=config.targets.discount,
            continuous=spec.continuous,
            choices=spec.choices,
        )
        return partial(_valued_by_its_policy, search) if look_ahead.values_are_searched else search

    simulations, policy_alone = config.search.simulations, bound(tree_search, 0)
    return Algorithm(
        network=partial(build_network, spec, config.model, dynamics=not config.search.uses_rules),
        # Only the built-in searches can call a model that is a kernel.
        model=partial(speedups.search_model, interpreted=not isinstance(search, UserSearch)),
        search=bound(search, simulations) if simulations else policy_alone,
        policy_alone=policy_alone,
        look_ahead=look_ahead,
        targets=partial(
            build_targets,
            config=config.targets,
            look_ahead=look_ahead,
            value_target=value_target,
            reward_horizon=config.model.reward_horizon,
        ),
        loss=Loss(
            config=config.loss,
            continuous=spec.continuous,
            choices=spec.choices,
            compares_directly=config.model.consistency == "direct",
            outcomes=config.model.outcomes,
            user_terms=terms,
        ),
        user_parts=tuple(x for x in (search, value_target, *terms) if isinstance(x, UserPart)),
    )


def _valued_by_its_policy(search: Search, *args: Any, **kwargs: Any) -> SearchResult:
    """As a target, a mean over all simulations would count the blunders that were tried."""
    found = search(*args, **kwargs)
    return replace(found, root_value=improved_value(found))


def improved_value(found: SearchResult) -> Array:
    """The mean of a search's Q values under its policy, [B]."""
    return np.asarray((found.policy * found.q_values).sum(1))
