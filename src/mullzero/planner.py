"""From observations to decisions: a network and the search, behind NumPy arrays."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from mullzero.config.model import ModelConfig
from mullzero.config.search import SearchConfig
from mullzero.models import build_network
from mullzero.models.arrays import to_tensor
from mullzero.models.inference import SearchModel
from mullzero.models.precision import Precision, inference_dtype
from mullzero.records import Array, Record
from mullzero.search import Prediction, SearchResult
from mullzero.search import search as run_search
from mullzero.spec import EnvSpec


@dataclass(frozen=True, kw_only=True)
class Plan(Record):
    """What to do at N positions, and what they are worth."""

    action: Array  # int64 [N], or float32 [N, D]
    policy: Array  # [N, P]
    candidates: Array  # [N, P, D]; D is 0 if actions are discrete
    root_value: Array  # [N] the search's estimate
    network_value: Array  # [N] the value head's alone


class Planner:
    """Inputs are stacks of frames [N, *spec.input_shape]. One thread may use it at a time."""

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
        network = build_network(spec, model, device=device, seed=0)
        self.dtype = inference_dtype(precision, network, device)
        self._model = SearchModel(network, self.dtype, device)
        self._search = partial(
            run_search, self._model, config=search, discount=discount, continuous=spec.continuous
        )
        self._spec = spec
        self._sampled_actions = search.candidates
        self._batch_limit = batch_limit
        # A GPU records a graph for every size of batch, so it is only shown a few sizes.
        self._pads_batches = device.type == "cuda"

    def load(self, weights: Mapping[str, Array]) -> None:
        """Take a trainer's `weights()`, in place, so that a captured CUDA graph stays valid."""
        self._model.load(weights)

    @torch.inference_mode()
    def values(self, inputs: Array, rng: np.random.Generator) -> Array:
        """The network's value of each input, float32 [N]."""
        values = np.empty(len(inputs), np.float32)
        for rows in self._mini_batches(len(inputs)):
            values[rows] = self._root(inputs[rows], rng).value.numpy(force=True)
        return values

    @torch.inference_mode()
    def plan(
        self,
        inputs: Array,
        legal: Array | None,
        rng: np.random.Generator,
        *,
        explore: bool = True,
        temperature: float = 1.0,
    ) -> Plan:
        """Search from each input. `legal` is bool [N, P], or None if every action is."""
        plan = self._blank_plan(len(inputs))
        for rows in self._mini_batches(len(inputs)):
            root, allowed = self._root(inputs[rows], rng), None if legal is None else legal[rows]
            count = len(root.value)
            if self._pads_batches:
                root, allowed = _pad(root, allowed, min(_round_up(count), self._batch_limit))
            found = self._search(
                root, legal=allowed, rng=rng, explore=explore, temperature=temperature
            )
            plan[rows] = Plan(
                action=found.action[:count],
                policy=found.policy[:count],
                candidates=found.candidates[:count],
                root_value=found.root_value[:count],
                network_value=root.value[:count].numpy(force=True),
            )
        return plan

    @torch.inference_mode()
    def search(
        self,
        inputs: Array,
        legal: Array | None,
        rng: np.random.Generator,
        *,
        explore: bool = True,
        temperature: float = 1.0,
    ) -> tuple[SearchResult, Array]:
        """All that the search found for one mini-batch, and the network's own values."""
        root = self._root(inputs, rng)
        found = self._search(root, legal=legal, rng=rng, explore=explore, temperature=temperature)
        return found, root.value.numpy(force=True)

    def _root(self, inputs: Array, rng: np.random.Generator) -> Prediction:
        if inputs.shape[1:] != self._spec.input_shape:
            raise ValueError(f"Inputs are {inputs.shape}, not N of {self._spec.input_shape}.")
        return self._model.root(inputs.astype(self._spec.frame_dtype, copy=False), rng)

    def _mini_batches(self, count: int) -> list[slice]:
        return [slice(i, i + self._batch_limit) for i in range(0, count, self._batch_limit)]

    def _blank_plan(self, count: int) -> Plan:
        continuous, size = self._spec.continuous, self._spec.action_size
        width, dimensions = (self._sampled_actions, size) if continuous else (size, 0)
        return Plan(
            action=np.empty((count, size), np.float32) if continuous else np.empty(count, np.int64),
            policy=np.empty((count, width), np.float32),
            candidates=np.empty((count, width, dimensions), np.float32),
            root_value=np.empty(count, np.float32),
            network_value=np.empty(count, np.float32),
        )


def _round_up(count: int) -> int:
    """To a power of two from 8 to 256, and beyond that to a multiple of 256."""
    step = min(256, max(8, 1 << (count - 1).bit_length()))
    return math.ceil(count / step) * step


def _pad(root: Prediction, legal: Array | None, size: int) -> tuple[Prediction, Array | None]:
    """Repeat the last root until there are `size`."""
    rows = np.minimum(np.arange(size), len(root.value) - 1)
    index = to_tensor(rows, root.value.device)
    value, policy, *state = (part[index] for part in (root.value, root.policy, *root.state))
    padded = Prediction(state=tuple(state), value=value, policy=policy, reward=root.reward[index])
    return padded, None if legal is None else legal[rows]
