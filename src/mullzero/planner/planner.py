"""From observations to decisions: a network and the search, behind NumPy arrays."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
import torch

from mullzero.algorithm.parts import Search, Sections, build_algorithm, improved_value
from mullzero.config import Config
from mullzero.config.model import ModelConfig
from mullzero.config.search import SearchConfig
from mullzero.config.targets import TargetsConfig
from mullzero.data.frame_cache import CachedFrames, Frames
from mullzero.data.records import Array, Record
from mullzero.envs.simulators import USUAL_OUTCOMES, Simulator, State
from mullzero.models.inference import Start
from mullzero.models.precision import Precision, inference_dtype
from mullzero.planner.batches import mini_batches
from mullzero.planner.caution import cautious
from mullzero.planner.evaluations import Evaluations
from mullzero.planner.rules import KeptTree, Rules, RulesModel, root_outcomes
from mullzero.planner.thinking import think
from mullzero.search import SearchResult
from mullzero.search.greedy import follow_policy
from mullzero.search.model import ArrayRoot, CompiledModel, Model, Prediction, as_array
from mullzero.search.subtree import Subtree
from mullzero.spec import EnvSpec

_TREE_BYTES = 512 << 20  # for the nodes of one mini-batch
_NODE_BYTES = 1500  # besides its priors, and a state that is taken to be as large as an input


@dataclass(frozen=True, kw_only=True)
class Plan(Record):
    """What to do at N positions, and what they are worth."""

    action: Array  # int64 [N], or float32 [N, D]
    policy: Array  # [N, P]
    candidates: Array  # [N, P, D]; D is 0 if actions are discrete
    root_value: Array  # [N] the search's estimate
    network_value: Array  # [N] the network's, with no search
    improved_value: Array  # [N] the mean of the search's Q values under `policy`


class Planner:
    """Inputs are stacks of frames [N, *spec.input_shape], or [N, S] cached ones.

    One thread may use it at a time.
    """

    def __init__(
        self,
        spec: EnvSpec,
        model: ModelConfig,
        search: SearchConfig,
        *,
        discount: float,
        device: torch.device,
        precision: Precision = "auto",
        batch_limit: int = 2048,
    ) -> None:
        # Unchecked, since a search also takes a negative discount.
        config = Sections(model, search, TargetsConfig.model_construct(discount=discount))
        self._assemble(config, spec, device, precision, batch_limit, compiles=False)

    def _assemble(
        self,
        config: Config | Sections,
        spec: EnvSpec,
        device: torch.device,
        precision: Precision,
        batch_limit: int,
        *,
        compiles: bool,
    ) -> None:
        self.algorithm = algorithm = build_algorithm(config, spec)
        network = algorithm.network(device=device, seed=0)
        self.dtype = inference_dtype(precision, network, device)
        self._model = algorithm.model(network, self.dtype, device, compiles=compiles)
        self._search, self._discount = algorithm.search, config.targets.discount
        self._caution, self._margin = config.model.caution * network.has_dynamics, 0.0
        self._imagines = False  # whether a network value is that of one step of the policy
        self._spec, self._input_shape = spec, spec.input_shape
        self._frame_dtype = np.dtype(spec.frame_dtype)
        self._config, self._has_dynamics = config.search, network.has_dynamics
        candidates = config.search.candidates
        self._moves = candidates if spec.continuous else min(candidates, spec.action_size)
        self._rules: Rules | None = None
        self._kept: list[KeptTree | None] = []
        input_bytes = math.prod(spec.input_shape) * self._frame_dtype.itemsize
        held = (4 * spec.action_size + input_bytes) * (USUAL_OUTCOMES if spec.has_chance else 1)
        self._most_nodes = _TREE_BYTES // (_NODE_BYTES + held)
        self._batch_limit = batch_limit
        self._is_cuda = device.type == "cuda"

    @property
    def simulator(self) -> Simulator | None:
        return self._rules.simulator if self._rules else None

    def use_rules(self, simulator: Simulator, reward_scale: float = 1.0) -> None:
        """Search the simulator's steps from now on. The scale gives its rewards a value's units."""
        evaluations = (
            self._rules.evaluations
            if self._rules
            else Evaluations(self._model, self._spec, self._batch_limit, self._is_cuda)
        )
        self._rules = Rules(simulator, reward_scale, evaluations, self._spec, self._discount)
        self._kept = []

    def states(self, encoded: Iterable[Any] | None, inputs: Frames) -> list[State] | None:
        """What `plan` needs of the positions that show these inputs. None with a learned model."""
        if self.simulator is None or encoded is None:
            return None
        if not len(inputs):
            return []
        return self.simulator.decode(list(encoded), np.asarray(inputs))

    def load(self, weights: Mapping[str, Array]) -> None:
        """Take a trainer's `weights()`, in place, so that a captured CUDA graph stays valid."""
        self._model.load(weights)
        self._margin = self._caution and self._caution * float(weights["error.mean"])
        self._kept = []
        if self._rules:
            self._rules.evaluations.clear()

    def values(self, inputs: Frames, rng: np.random.Generator) -> Array:
        """The network's value of each input, float32 [N]."""
        values = np.empty(len(inputs), np.float32)
        for rows, padded in self._mini_batches(len(inputs), self._batch_limit):
            frames = self._frames(inputs[padded])
            with torch.inference_mode():
                if self._rules:
                    frames, evaluate = self._array(frames), self._rules.evaluations
                    value = evaluate(frames, evaluate.keys(frames), rng)[:, 0]
                else:
                    value = self._value(*self._model.begin(frames, rng, valued=not self._imagines))
            values[rows] = value[: rows.stop - rows.start]
        return values

    def plan(
        self,
        inputs: Frames,
        legal: Array | None,
        rng: np.random.Generator,
        *,
        states: Sequence[State] | None = None,
        explore: bool = True,
        temperature: float = 1.0,
        seconds: float | None = None,
        keep: bool = False,
    ) -> Plan:
        """Search from each input. `legal` is bool [N, A], or None if every action is.

        states: the simulator's, one for each input. A search with the rules needs them.
        seconds: to think about them all, in place of the configured simulations.
        keep: start from what the last such call found below each row's position, if anything.
        """
        parts = []
        for rows, padded in self.mini_batches(len(inputs), self._config.simulations):
            allowed, count = None if legal is None else legal[padded], rows.stop - rows.start
            found, network_value = self.search(
                inputs[padded],
                allowed,
                rng,
                states=None if states is None else states[rows],
                explore=explore,
                temperature=temperature,
                seconds=seconds and seconds * count / len(inputs),
                keep=keep and count == len(inputs),
            )
            part = Plan(
                action=found.action[:count],
                policy=found.policy[:count],
                candidates=found.candidates[:count],
                root_value=found.root_value[:count],
                network_value=network_value[:count],
                improved_value=improved_value(found)[:count],
            )
            parts.append(part)
        return reduce(Plan.joined, parts) if parts else self._empty_plan()

    def mini_batches(self, count: int, simulations: int) -> Iterator[tuple[slice, slice | Array]]:
        """The rows to give each call of `search`, and the same with their padding."""
        limit = self._batch_limit
        if self._rules:
            limit = min(limit, max(1, self._most_nodes // (1 + simulations)))
        return self._mini_batches(count, limit)

    def search(
        self,
        inputs: Frames,
        legal: Array | None,
        rng: np.random.Generator,
        *,
        states: Sequence[State] | None = None,
        explore: bool = True,
        temperature: float = 1.0,
        seconds: float | None = None,
        keep: bool | list[KeptTree | None] = False,
        simulations: int | None = None,
    ) -> tuple[SearchResult, Array]:
        """All that the search found for one mini-batch, and the network's own values.

        keep: may be a list of each row's earlier tree, in which the new ones replace them.
        simulations: in place of the configured ones, of which there must be some.
        """
        search = self.algorithm.policy_alone if simulations == 0 else self._search
        searches = seconds is not None or search is not self.algorithm.policy_alone
        simulations = simulations if searches else 0
        if keep is True:
            if len(self._kept) != len(inputs):
                self._kept = [None] * len(inputs)
            keep = self._kept
        with torch.inference_mode():
            effort = math.inf if seconds is not None else simulations or self._config.simulations
            outcomes = root_outcomes(effort, self._moves, explore=explore) if searches else 0
            model, root = self._begin(self._frames(inputs), states, rng, outcomes)
            value = self._value(model, root)  # first: a GPU's search may reuse the root's memory
            run = partial(
                search,
                model,
                root,
                legal=legal,
                rng=rng,
                explore=explore,
                temperature=temperature,
            )
            kept = []
            if keep and isinstance(model, RulesModel):
                kept = [model.inherit(tree, row) for row, tree in enumerate(keep)]
            if seconds is None:
                found = self._run(run, explore, simulations, kept)
            else:
                most_nodes = self._most_nodes // max(1, len(inputs))
                found = think(partial(self._run, run, explore), kept, seconds, most_nodes)
            if keep and isinstance(model, RulesModel):
                keep[:] = [model.keep(found, row) for row in range(len(keep))]
        return found, value

    def _begin(
        self,
        frames: Frames,
        states: Sequence[State] | None,
        rng: np.random.Generator,
        outcomes: int,
    ) -> Start:
        """`outcomes` are the most of a root's move, and 0 if there is to be no search."""
        if self._rules and states is not None and len(states) == len(frames):
            model = RulesModel(self._rules, self._array(frames), states, rng, outcomes)
            return model, model.root
        if states is not None or (outcomes and (self._rules or not self._has_dynamics)):
            raise ValueError(
                "A search with the rules needs use_rules(), and a state for each input."
            )
        return self._model.begin(frames, rng)

    def _run(
        self,
        search: Search,
        explore: bool,
        simulations: int | None,
        subtrees: Sequence[Subtree | None],
    ) -> SearchResult:
        """A user's search takes no subtrees, and leaves none."""
        config = self._config
        if simulations not in (None, config.simulations):
            config = config.model_copy(update={"simulations": simulations})
        if self._margin and not explore and config.simulations:
            config = cautious(config, self._margin)
        if config is not self._config:
            search = partial(search, config=config)
        return search(subtrees=subtrees) if any(subtrees) else search()

    def _value(self, model: Model | CompiledModel, root: Prediction | ArrayRoot) -> Array:
        if self._imagines:
            return follow_policy(
                model,
                root,
                self._discount,
                continuous=self._spec.continuous,
                choices=self._spec.choices,
            )
        return as_array(root.value)

    def _frames(self, inputs: Frames) -> Frames:
        if isinstance(inputs, CachedFrames):
            return inputs
        if inputs.shape[1:] != self._input_shape:
            raise ValueError(f"Inputs are {inputs.shape}, not N of {self._input_shape}.")
        return inputs.astype(self._frame_dtype, copy=False)

    def _array(self, frames: Frames) -> Array:
        return np.asarray(frames).reshape(len(frames), *self._input_shape)

    def _mini_batches(self, count: int, limit: int) -> Iterator[tuple[slice, slice | Array]]:
        """With the rules, only what is not in the cache is padded."""
        needs_padding = (lambda _: False) if self._rules else self._model.needs_padding
        return mini_batches(count, limit, needs_padding, coarsely=self._is_cuda)

    def _empty_plan(self) -> Plan:
        continuous, size = self._spec.continuous, self._spec.action_size
        width, dimensions = (self._config.candidates, size) if continuous else (size, 0)
        return Plan(
            action=np.empty((0, size), np.float32) if continuous else np.empty(0, np.int64),
            policy=np.empty((0, width), np.float32),
            candidates=np.empty((0, width, dimensions), np.float32),
            root_value=np.empty(0, np.float32),
            network_value=np.empty(0, np.float32),
            improved_value=np.empty(0, np.float32),
        )
