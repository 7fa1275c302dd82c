"""Those whom a game's agent plays against."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from mullzero.agent.searcher import load_planner
from mullzero.base.seeds import draw_seed
from mullzero.config import Config
from mullzero.config.env import EnvConfig
from mullzero.data.records import Array
from mullzero.envs.games import openspiel
from mullzero.envs.pool import EnvPool
from mullzero.errors import UsageError
from mullzero.planner import Planner
from mullzero.presets import TRAINED
from mullzero.runs.stored_agent import PLAYING, StoredAgent, agent_path
from mullzero.spec import EnvSpec

log = logging.getLogger(__name__)

_CHOICES = (
    "As the opponent give random, mcts:N with N simulations, a run's folder or file, or a shipped "
    f"agent: {', '.join(TRAINED)}."
)


class Positions(NamedTuple):
    """Those in some of a pool's instances."""

    pool: EnvPool
    indices: Array
    inputs: Array
    legal: Array
    states: Sequence[bytes | None]
    rngs: Sequence[np.random.Generator]
    """Each episode's own, so that its luck is the same whatever is played beside it."""


class Opponent(Protocol):
    def moves(self, positions: Positions, rng: np.random.Generator) -> Array: ...


class RandomOpponent:
    def moves(self, positions: Positions, rng: np.random.Generator) -> Array:
        each = zip(positions.legal, positions.rngs, strict=True)
        return np.array([own.choice(np.flatnonzero(legal)) for legal, own in each])


@dataclass(frozen=True)
class MctsOpponent:
    simulations: int

    def moves(self, positions: Positions, rng: np.random.Generator) -> Array:
        seeds = dict(zip(positions.indices.tolist(), map(draw_seed, positions.rngs), strict=True))
        return np.array(positions.pool.suggest(seeds, self.simulations))


@dataclass(frozen=True)
class AgentOpponent:
    planner: Planner
    view: Callable[[Array], Array] = np.asarray
    """From the environment's frames to those that it has learned from."""

    def moves(self, positions: Positions, rng: np.random.Generator) -> Array:
        inputs = self.view(positions.inputs)
        states = self.planner.states(positions.states, inputs)
        return self.planner.plan(inputs, positions.legal, rng, states=states, explore=False).action


def needs_states(config: Config, opponent: Opponent) -> bool:
    """Whether either side searches the true rules."""
    has_rules = isinstance(opponent, AgentOpponent) and opponent.planner.simulator is not None
    return has_rules or config.search.uses_rules


def is_random(name: str) -> bool:
    return name.strip().lower() == "random"


def load_opponent(name: str, env: EnvConfig, spec: EnvSpec, *, training: bool = False) -> Opponent:
    """By a name such as `evaluator.opponent` takes. In `training`, it searches as in its own."""
    if is_random(name):
        return RandomOpponent()
    kind, _, simulations = name.strip().lower().partition(":")
    if not spec.is_game:
        raise UsageError(f"{env.id} is no game of two players, so leave out the opponent {name}.")
    if kind == "mcts":
        if not env.id.startswith(openspiel.PREFIX):
            raise UsageError(f"The MCTS bot plays only OpenSpiel's games, and {env.id} is none.")
        # With one simulation the bot has not yet looked at any move.
        if not simulations.isdecimal() or int(simulations) < 2:
            raise UsageError(f"The opponent {name} needs 2 simulations or more, as in mcts:100.")
        return MctsOpponent(int(simulations))
    if not agent_path(name).exists():
        raise UsageError(f"There is no opponent {name}. {_CHOICES}")
    stored = StoredAgent.find(name, to_build=PLAYING)
    if not stored.spec.fits(spec.model_copy(update={"symmetries": ()})):
        raise UsageError(f"The opponent {name} plays {stored.config.env.id}, with other spaces.")
    if stored.config.env.id != env.id:
        log.warning(f"The opponent {name} has learned {stored.config.env.id}, not {env.id}.")
    source, target = env.colour_swap, stored.config.env.colour_swap
    view = partial(openspiel.recoloured, config=env, source=source, target=target)
    count = stored.simulations if training else None
    return AgentOpponent(load_planner(stored, count, "cpu", env), view)
