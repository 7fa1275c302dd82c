"""From observations to decisions: a network and the search, behind NumPy arrays."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import torch

from mullzero.algorithm.parts import Sections, build_algorithm, improved_value
from mullzero.config import Config
from mullzero.config.model import ModelConfig
from mullzero.config.search import SearchConfig
from mullzero.config.targets import TargetsConfig
from mullzero.data.frame_cache import CachedFrames, Frames
from mullzero.data.records import Array, Record
from mullzero.models.precision import Precision, inference_dtype
from mullzero.search import SearchResult
from mullzero.search.greedy import follow_policy
from mullzero.search.model import ArrayRoot, CompiledModel, Model, Prediction, as_array
from mullzero.spec import EnvSpec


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
        self._imagines = False  # whether a network value is that of one step of the policy
        self._spec, self._input_shape = spec, spec.input_shape
        self._frame_dtype = np.dtype(spec.frame_dtype)
        self._sampled_actions = config.search.candidates
        self._batch_limit = batch_limit
        self._is_cuda = device.type == "cuda"

    def load(self, weights: Mapping[str, Array]) -> None:
        """Take a trainer's `weights()`, in place, so that a captured CUDA graph stays valid."""
        self._model.load(weights)

    def values(self, inputs: Frames, rng: np.random.Generator) -> Array:
        """The network's value of each input, float32 [N]."""
        values = np.empty(len(inputs), np.float32)
        for rows, padded in self._mini_batches(len(inputs)):
            frames = self._frames(inputs[padded])
            with torch.inference_mode():
                value = self._value(*self._model.begin(frames, rng, valued=not self._imagines))
            values[rows] = value[: rows.stop - rows.start]
        return values

    def plan(
        self,
        inputs: Frames,
        legal: Array | None,
        rng: np.random.Generator,
        *,
        explore: bool = True,
        temperature: float = 1.0,
    ) -> Plan:
        """Search from each input. `legal` is bool [N, A], or None if every action is."""
        parts = []
        for rows, padded in self._mini_batches(len(inputs)):
            allowed, count = None if legal is None else legal[padded], rows.stop - rows.start
            found, network_value = self.search(
                inputs[padded], allowed, rng, explore=explore, temperature=temperature
            )
            part = Plan(
                action=found.action[:count],
                policy=found.policy[:count],
                candidates=found.candidates[:count],
                root_value=found.root_value[:count],
                network_value=network_value[:count],
                improved_value=improved_value(found)[:count],
            )
            if count == len(inputs):
                return part
            parts.append((rows, part))
        plan = self._blank_plan(len(inputs))
        for rows, part in parts:
            plan[rows] = part
        return plan

    def search(
        self,
        inputs: Frames,
        legal: Array | None,
        rng: np.random.Generator,
        *,
        explore: bool = True,
        temperature: float = 1.0,
    ) -> tuple[SearchResult, Array]:
        """All that the search found for one mini-batch, and the network's own values."""
        with torch.inference_mode():
            model, root = self._model.begin(self._frames(inputs), rng)
            value = self._value(model, root)  # first: a GPU's search may reuse the root's memory
            found = self._search(
                model, root, legal=legal, rng=rng, explore=explore, temperature=temperature
            )
        return found, value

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

    def _mini_batches(self, count: int) -> Iterator[tuple[slice, slice | Array]]:
        """The rows of each, and the same with the last repeated up to one of torch's few sizes.

        oneDNN compiles and keeps a kernel for every size of batch, and a GPU records a graph.
        """
        for start in range(0, count, self._batch_limit):
            rows = slice(start, min(start + self._batch_limit, count))
            if not self._model.needs_padding(rows.stop - start):
                yield rows, rows
            else:
                size = min(_round_up(rows.stop - start, coarsely=self._is_cuda), self._batch_limit)
                yield rows, np.minimum(start + np.arange(size), rows.stop - 1)

    def _blank_plan(self, count: int) -> Plan:
        continuous, size = self._spec.continuous, self._spec.action_size
        width, dimensions = (self._sampled_actions, size) if continuous else (size, 0)
        return Plan(
            action=np.empty((count, size), np.float32) if continuous else np.empty(count, np.int64),
            policy=np.empty((count, width), np.float32),
            candidates=np.empty((count, width, dimensions), np.float32),
            root_value=np.empty(count, np.float32),
            network_value=np.empty(count, np.float32),
            improved_value=np.empty(count, np.float32),
        )


def _round_up(count: int, *, coarsely: bool) -> int:
    """To one of four sizes an octave. Coarsely: to a power of two, or a multiple of 256."""
    power = 1 << (count - 1).bit_length()
    step = min(256, max(8, power)) if coarsely else max(1, power // 8)
    return math.ceil(count / step) * step
