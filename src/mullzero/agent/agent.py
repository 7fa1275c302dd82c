"""A trained agent for a user's own program, with no services."""

import logging
import math
import zlib
from collections.abc import Iterable
from functools import cache, partial
from numbers import Real
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from mullzero.agent.explanation import Explanation, explain_root
from mullzero.config.env import EnvConfig
from mullzero.config.trust import allowing
from mullzero.data.records import Array
from mullzero.data.views import Views
from mullzero.envs import Translator
from mullzero.envs.games import openspiel
from mullzero.envs.simulators import Simulator, open_simulator
from mullzero.envs.spaces.factored import stacked
from mullzero.envs.spaces.masks import mask_rows, observed_masks
from mullzero.errors import UsageError
from mullzero.models.placement import choose_device
from mullzero.planner import Planner
from mullzero.runs.stored_agent import PLAYING, StoredAgent

log = logging.getLogger(__name__)

_NEEDS_ENV = (
    "This agent searches with the true rules, which an observation does not bring along. "
    "Pass env= beside it, or an OpenSpiel state in its place."
)

_Seen = tuple[Array, Array | None, np.random.Generator]


def load_agent(
    path: str | Path,
    *,
    weights: Literal["best", "latest"] = "best",
    simulations: int | None = None,
    device: str = "cpu",
    allow: str | Iterable[str] = (),
) -> "Agent":
    """Load an exported file, a run's folder, or the run at a `store.url`.

    weights: which of a folder's weights.
    simulations: for each decision, in place of what evaluation chose. With 0 the policy acts alone.
    device: `cpu`, `cuda`, `cuda:N` or `auto`.
    allow: the installed code that its network and search may use: `module:name`, or a package.
    """
    with allowing(allow):
        stored = StoredAgent.find(path, weights, to_build=PLAYING)
    return Agent(stored, simulations, device)


def simulations_of(stored: StoredAgent, asked: int | None) -> int:
    """Unless others are asked for: the run's, or none if evaluation chose the policy alone."""
    if asked is None:
        return 0 if stored.policy_alone else stored.config.search.simulations
    if not isinstance(asked, int | np.integer) or asked < 0:
        raise UsageError(f"simulations={asked!r} is no whole number of 0 or more.")
    return int(asked)


def check_seconds(seconds: float | None) -> None:
    if seconds is not None and not (isinstance(seconds, Real) and 0 < seconds < math.inf):
        raise UsageError(f"seconds={seconds!r} is no time to think. Give a number above 0.")


def load_planner(
    stored: StoredAgent, simulations: int | None, device: str, env: EnvConfig | None = None
) -> Planner:
    """It plays as the run's evaluator did. If that was with the true rules, they are `env`'s."""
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


class Agent:
    """Takes an environment's own observations and gives its own actions. `load_agent` makes one.

    It remembers its latest frames and actions, so one thread may use it at a time.
    """

    def __init__(self, stored: StoredAgent, simulations: int | None, device: str) -> None:
        self.action_repeat = stored.config.env.action_repeat
        """The simulator steps for which each action was held in training."""
        self._spec, self._reward_scale = stored.spec, stored.reward_scale
        self._reward_offset, self._colour_swap = stored.reward_offset, stored.config.env.colour_swap
        self._translator = Translator(stored.spec, stored.config.env.replace_non_finite)
        self._config, self._simulations = stored.config, simulations_of(stored, simulations)
        self._must_search, self._has_warned = bool(simulations), False
        self._planner = cache(partial(load_planner, stored, device=device))  # by its simulations
        self._planner(self._simulations)
        self._rules: tuple[Any, Simulator] | None = None  # the latest, and whose they are
        self._views = Views(0, self._spec)
        self._underway = np.zeros(0, bool)  # for each environment: whether its episode has begun
        self._actions: Any = None  # the latest of each, as the agent has them

    @property
    def replaced_readings(self) -> int:
        """How many numbers were not finite, and were replaced by `env.replace_non_finite`."""
        return self._translator.replaced

    def act(
        self,
        observation: Any,
        action_mask: Any = None,
        *,
        env: Any = None,
        seconds: float | None = None,
    ) -> Any:
        """The action for one observation, or for a batch what a vector environment takes.

        A batch is a list, an array or what a vector environment returns, and has a mask a row.
        A mask that the observation holds is obeyed, unless another is given.
        An OpenSpiel state serves as an observation, its mask and its `env`.
        env: what shows the observation, or a list for a batch. An agent of the true rules searches
            from its present state, and leaves it as it was. Without it, that plays by its policy.
        seconds: a time to think, in place of the count of simulations.
        Raises ValueError if either does not fit the environment, and then remembers nothing.
        """
        given = openspiel.unwrapped(observation, action_mask, self._colour_swap)
        batched = self._translator.is_batch(given[0])
        env = env if given[0] is observation else observation
        planner, seen, options = self._prepare(*given, batched, env, seconds)
        self._actions = planner.plan(*seen, **options).action
        actions = list(map(self._translator.action, self._actions))
        return stacked(actions) if batched else actions[0]

    def explain(
        self,
        observation: Any,
        action_mask: Any = None,
        *,
        env: Any = None,
        seconds: float | None = None,
    ) -> Explanation:
        """Decide as `act` does, and in its place, for one observation. Returns the reasons too."""
        given = openspiel.unwrapped(observation, action_mask, self._colour_swap)
        env = env if given[0] is observation else observation
        planner, seen, options = self._prepare(*given, False, env, seconds)
        found, values = planner.search(*seen, **options)
        self._actions = found.action
        return explain_root(
            found,
            0,
            network_value=float(values[0]),
            reward_scale=self._reward_scale,
            reward_offset=self._reward_offset,
            to_env=self._translator.action,
            has_turns=self._spec.has_turns,
        )

    def reset(self, rows: ArrayLike | None = None) -> None:
        """The next observation begins an episode: in every row, or in those of a mask or list."""
        if rows is None:
            self._underway[:] = False
        elif np.size(rows) and len(self._underway):
            self._underway[np.asarray(rows)] = False

    def _prepare(
        self, observation: Any, mask: Any, batched: bool, env: Any, seconds: float | None
    ) -> tuple[Planner, _Seen, dict[str, Any]]:
        """The planner that is to decide, and its arguments."""
        check_seconds(seconds)
        simulations = self._simulations or (self._config.search.simulations if seconds else 0)
        options: dict[str, Any] = {"explore": False, "seconds": seconds}
        needs_rules = simulations and self._config.search.uses_rules
        if needs_rules and env is None:
            if self._must_search or seconds:
                raise UsageError(_NEEDS_ENV)
            if not self._has_warned:
                self._has_warned = True
                log.warning(f"{_NEEDS_ENV} Without either it plays by its policy alone.")
            simulations = 0
        planner = self._planner(simulations)
        if not (needs_rules and simulations):
            return planner, self._observe(observation, mask, batched), options
        envs = getattr(env, "envs", env) if batched else [env]
        count = len(self._translator.rows(observation)) if batched else 1
        if not isinstance(envs, list | tuple) or len(envs) != count:
            raise ValueError(f"env= must be a list of {count}: one for each observation.")
        states_at = (simulator := self._simulator(envs[0])).take(envs)
        if planner.simulator is not simulator:
            planner.use_rules(simulator, self._reward_scale)
        seen = self._observe(observation, mask, batched)
        options |= {"states": states_at(seen[0]), "keep": count == 1}
        return planner, seen, options

    def _simulator(self, env: Any) -> Simulator:
        """With the rules of the user's environment, which may be set up unlike training's."""
        whose = str(env.get_game()) if openspiel.is_state(env) else env
        if not self._rules or self._rules[0] != whose:
            if self._rules:
                self._rules[1].close()
            simulator = open_simulator(self._config.env, self._spec, training=False, like=env)
            self._rules = whose, simulator
        return self._rules[1]

    def _observe(self, observation: Any, mask: Any, batched: bool) -> _Seen:
        translator = self._translator
        raws = translator.rows(observation) if batched else [observation]
        frames = [
            translator.frame(raw, *self._past(row, len(raws))) for row, raw in enumerate(raws)
        ]
        masks = mask_rows(mask) if batched and mask is not None else [mask] * len(frames)
        if mask is None and self._spec.mask_source == "observation":
            masks = observed_masks(observation if batched else [observation], len(frames))
        if len(masks) != len(frames):
            raise ValueError(f"There are {len(masks)} masks for {len(frames)} observations.")
        legal = [translator.legal(each) for each in masks]
        if not frames:
            raise ValueError("The batch holds no observation.")
        self._resize(len(frames))
        for row, frame in enumerate(frames):
            (self._views.push if self._underway[row] else self._views.start)(row, frame, legal[row])
        self._underway[:] = True
        rows = np.arange(len(frames))
        inputs = self._views.inputs(rows)
        # The search samples continuous actions. Seeded so, the same sight gets the same answer.
        return inputs, self._views.legal(rows), np.random.default_rng(zlib.crc32(inputs.tobytes()))

    def _past(self, row: int, count: int) -> tuple[Any, Array | None]:
        """The action that led to a row's next observation, and the frame before it."""
        if count != len(self._underway):
            return None, None
        return self._actions[row] if self._underway[row] else None, self._views.frames(row)[-1]

    def _resize(self, count: int) -> None:
        if count == len(self._underway):
            return
        if self._spec.frame_stack > 1 and self._underway.any():
            raise ValueError(
                f"The agent is stacking the frames of {len(self._underway)} environments, and got "
                f"{count} observations. Call reset() before changing their number."
            )
        self._views, self._underway = Views(count, self._spec), np.zeros(count, bool)
