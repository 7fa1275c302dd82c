"""Decides positions, of one caller or of many, in one search."""

import weakref
import zlib
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from mullzero.agent.agent import checked_simulations
from mullzero.agent.episodes import Position, Tree
from mullzero.agent.explanation import explain_root
from mullzero.config.env import EnvConfig
from mullzero.data.records import Array
from mullzero.envs import Translator
from mullzero.envs.games import openspiel
from mullzero.envs.simulators import Simulator, open_simulator
from mullzero.models.inference import DICE_MODULUS
from mullzero.models.placement import choose_device
from mullzero.planner import Planner
from mullzero.runs.stored_agent import StoredAgent

_LEAST_UNDER_CHANCE = 100
"""With the rules. Training makes do with so few simulations that they reach no second move."""


def simulations_of(stored: StoredAgent, asked: int | None) -> int:
    """Unless others are asked for: those of its evaluations, or more under chance."""
    if asked is not None:
        return checked_simulations(asked)
    if stored.config.search.uses_rules and stored.spec.has_chance:
        return max(stored.simulations, _LEAST_UNDER_CHANCE)
    return stored.simulations


def load_planner(
    stored: StoredAgent, simulations: int | None, device: str, env: EnvConfig | None = None
) -> Planner:
    """If it searches the true rules, they are `env`'s."""
    config = stored.config
    search = config.search.model_copy(update={"simulations": simulations_of(stored, simulations)})
    roots, dynamics = config.evaluator.episodes, not search.uses_rules
    planner = Planner(
        stored.spec,
        config.model,
        search,
        discount=config.targets.discount,
        device=choose_device(device, stored.spec, config.model, roots, dynamics=dynamics),
        precision=config.evaluator.precision,
        batch_limit=config.evaluator.batch_limit,
    )
    planner.load(stored.weights)
    if env and config.search.uses_rules:
        env = env.model_copy(update={"colour_swap": config.env.colour_swap})
        simulator = open_simulator(env, stored.spec, training=False)
        planner.use_rules(simulator, stored.reward_scale)
    return planner


class Searcher:
    """A position's answer does not depend on the others'. One thread may use it at a time."""

    def __init__(self, stored: StoredAgent, device: str, rules: Simulator | None = None) -> None:
        """Without `rules`, they are those of the positions' own environments."""
        self.stored, self._device = stored, device
        self._planner = load_planner(stored, stored.config.search.simulations, device)
        self._translator = Translator(stored.spec)
        self._rules, self._has_own_rules = rules, rules is not None
        self._whose: object = None

    def load(self, stored: StoredAgent) -> None:
        """Other weights for the same environment."""
        if stored.config == self.stored.config:
            self._planner.load(stored.weights)
            if simulator := self._planner.simulator:
                self._planner.use_rules(simulator, stored.reward_scale)
        else:
            self._planner = load_planner(stored, stored.config.search.simulations, self._device)
        self.stored = stored

    def decide(
        self, positions: Sequence[Position], simulations: int | None, seconds: float | None
    ) -> None:
        """With the true rules, either all have their `env`, or the policy acts alone.

        simulations: None for as many as evaluation chose.
        seconds: to think about them all, in place of those.
        """
        stored, search = self.stored, self.stored.config.search
        count = search.simulations if seconds else simulations_of(stored, simulations)
        if search.uses_rules and positions[0].env is None:
            count = 0
        batches = self._planner.mini_batches(len(positions), count)
        if self._is_users_search:
            batches = ((slice(row, row + 1), slice(0)) for row in range(len(positions)))
        for rows, padded in batches:
            some = positions[rows]
            padding = 0 if isinstance(padded, slice) else len(padded) - len(some)
            share = seconds and seconds * len(some) / len(positions)
            self._search(some, padding, count, share)

    def close(self) -> None:
        if self._rules:
            self._rules.close()

    @property
    def _is_users_search(self) -> bool:
        """It may draw noise in any way, so it gets one position at a time."""
        return ":" in self.stored.config.search.algorithm

    def _search(
        self, positions: Sequence[Position], padding: int, simulations: int, seconds: float | None
    ) -> None:
        stored, spec = self.stored, self.stored.spec
        rows = [*positions, *[positions[-1]] * padding]
        inputs = np.array([each.frames for each in rows]).reshape(-1, *spec.input_shape)
        legal = None
        if any(each.legal is not None for each in rows):
            anything = np.ones(spec.action_size, bool)
            legal = np.array([anything if each.legal is None else each.legal for each in rows])
        uses_rules = stored.config.search.uses_rules and simulations > 0
        earlier = (each.earlier for each in rows)
        trees = [each.kept if each and each.grown_by() is stored else None for each in earlier]
        rng: Any = _RowGenerator(inputs, uses_rules=uses_rules)
        if self._is_users_search:
            rng = _seeded_by(inputs)
        found, values = self._planner.search(
            inputs,
            legal,
            rng,
            states=self._states([each.env for each in rows], inputs) if uses_rules else None,
            explore=False,
            seconds=seconds,
            keep=trees,
            simulations=simulations,
        )
        for row, (position, action) in enumerate(zip(positions, found.action, strict=False)):
            position.action = action.copy()
            position.tree = Tree(tree, weakref.ref(stored)) if (tree := trees[row]) else None
            if position.explains:
                position.explanation = explain_root(
                    found,
                    row,
                    network_value=float(values[row]),
                    reward_scale=stored.reward_scale,
                    reward_offset=stored.reward_offset,
                    to_env=self._translator.action,
                    has_turns=spec.has_turns,
                )

    def _states(self, envs: list[Any], inputs: Array) -> list[Any]:
        """A user's environment may be set up unlike training's, so its own rules are searched."""
        stored, env = self.stored, envs[0]
        whose = str(env.get_game()) if openspiel.is_state(env) else env
        if not self._rules or not (self._has_own_rules or self._whose == whose):
            self.close()
            self._rules = open_simulator(stored.config.env, stored.spec, training=False, like=env)
            self._whose = whose
        if self._planner.simulator is not self._rules:
            self._planner.use_rules(self._rules, stored.reward_scale)
        return self._rules.take(envs)(inputs)


class _RowGenerator:
    """Stands in for a generator. It draws each row of an array from one that is seeded by that
    row's input, so the same sight gets the same noise in any batch."""

    def __init__(self, inputs: Array, *, uses_rules: bool) -> None:
        self._inputs, self._uses_rules = inputs, uses_rules

    @cached_property
    def _rows(self) -> list[np.random.Generator]:
        return list(map(_seeded_by, self._inputs))

    def standard_normal(self, size: tuple[int, ...], dtype: Any) -> Array:
        return np.array([rng.standard_normal(size[1:], dtype) for rng in self._rows])

    def gumbel(self, *, size: tuple[int, ...]) -> Array:
        return np.array([rng.gumbel(size=size[1:]) for rng in self._rows])

    def integers(self, high: int, *, size: int) -> Array:
        """With the rules, the dice that pick value heads are for a cache which all rows share."""
        if self._uses_rules and high == DICE_MODULUS:
            return np.zeros(size, np.int64)
        return np.array([rng.integers(high) for rng in self._rows])


def _seeded_by(inputs: Array) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(inputs.tobytes()))
