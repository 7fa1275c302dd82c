"""A trained agent for a user's own program: no services, and no environment."""

import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from mullzero.agent.explanation import Explanation, explain_root
from mullzero.config.trust import allowing
from mullzero.data.records import Array
from mullzero.data.views import Views
from mullzero.envs import Translator
from mullzero.envs.games import openspiel
from mullzero.envs.spaces.factored import stacked
from mullzero.envs.spaces.masks import mask_rows, observed_masks
from mullzero.errors import UsageError
from mullzero.models.placement import choose_device
from mullzero.planner import Planner
from mullzero.runs.stored_agent import PLAYING, StoredAgent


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
    return Agent(stored, load_planner(stored, simulations, device))


def simulations_of(stored: StoredAgent, asked: int | None) -> int:
    """Unless others are asked for: the run's, or none if evaluation chose the policy alone."""
    if asked is None:
        return 0 if stored.policy_alone else stored.config.search.simulations
    if not isinstance(asked, int | np.integer) or asked < 0:
        raise UsageError(f"simulations={asked!r} is no whole number of 0 or more.")
    return int(asked)


def load_planner(stored: StoredAgent, simulations: int | None, device: str) -> Planner:
    """It plays as the run's evaluator did."""
    config = stored.config
    search = config.search.model_copy(update={"simulations": simulations_of(stored, simulations)})
    planner = Planner(
        stored.spec,
        config.model,
        search,
        discount=config.targets.discount,
        device=choose_device(device, stored.spec, config.model, config.evaluator.episodes),
        precision=config.evaluator.precision,
        batch_limit=config.evaluator.batch_limit,
    )
    planner.load(stored.weights)
    return planner


class Agent:
    """Takes an environment's own observations and gives its own actions. `load_agent` makes one.

    It remembers its latest frames and actions, so one thread may use it at a time.
    """

    def __init__(self, stored: StoredAgent, planner: Planner) -> None:
        self.action_repeat = stored.config.env.action_repeat
        """The simulator steps for which each action was held in training."""
        self._spec, self._reward_scale = stored.spec, stored.reward_scale
        self._reward_offset, self._colour_swap = stored.reward_offset, stored.config.env.colour_swap
        self._planner, self._translator = (
            planner,
            Translator(stored.spec, stored.config.env.replace_non_finite),
        )
        self._views = Views(0, self._spec)
        self._underway = np.zeros(0, bool)  # for each environment: whether its episode has begun
        self._actions: Any = None  # the latest of each, as the agent has them

    @property
    def replaced_readings(self) -> int:
        """How many numbers were not finite, and were replaced by `env.replace_non_finite`."""
        return self._translator.replaced

    def act(self, observation: Any, action_mask: Any = None) -> Any:
        """The action for one observation, or for a batch what a vector environment takes.

        A batch is a list, an array or what a vector environment returns, and has a mask a row.
        A mask that the observation holds is obeyed, unless another is given.
        An OpenSpiel state serves as an observation and its mask.
        Raises ValueError if either does not fit the environment, and then remembers nothing.
        """
        observation, action_mask = openspiel.unwrapped(observation, action_mask, self._colour_swap)
        batched = self._translator.is_batch(observation)
        seen = self._observe(observation, action_mask, batched)
        self._actions = self._planner.plan(*seen, explore=False).action
        actions = list(map(self._translator.action, self._actions))
        return stacked(actions) if batched else actions[0]

    def explain(self, observation: Any, action_mask: Any = None) -> Explanation:
        """Decide as `act` does, and in its place, for one observation. Returns the reasons too."""
        given = openspiel.unwrapped(observation, action_mask, self._colour_swap)
        seen = self._observe(*given, batched=False)
        found, values = self._planner.search(*seen, explore=False)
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

    def _observe(
        self, observation: Any, mask: Any, batched: bool
    ) -> tuple[Array, Array | None, np.random.Generator]:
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
