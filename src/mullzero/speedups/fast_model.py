"""The search's model on a lowered network, and where that is faster compiled or interpreted."""

import math
from collections.abc import Mapping
from operator import itemgetter

import numpy as np
import torch
from torch import Tensor

from mullzero.data.frame_cache import Frames
from mullzero.data.records import Array
from mullzero.models.encoders.named import Stacks, each
from mullzero.models.inference import SearchModel, Start
from mullzero.models.network import Network
from mullzero.speedups.compiling import compiled_for_search
from mullzero.speedups.interpreted import InterpretedModel, interpret
from mullzero.speedups.lowering import Lowering

# A CPU encodes images in groups of this many input values, whose activations stay in its cache.
_CACHED_INPUT_VALUES = 2_000_000


class FastModel(SearchModel):
    def __init__(
        self,
        network: Network,
        dtype: torch.dtype,
        device: torch.device,
        *,
        compiles: bool,
        interpreted: bool,
    ) -> None:
        super().__init__(network, device)
        self._lowering = Lowering(network, dtype)
        self.network = self._lowering.network
        can_interpret = interpreted and device.type == "cpu" and dtype == torch.float32
        self.interpreted = interpret(network, self) if can_interpret else None
        if compiles:
            self.network = compiled_for_search(self.network, device)

    def load(self, weights: Mapping[str, Array]) -> None:
        super().load(weights)
        self._lowering.refresh()
        if self.interpreted:
            self.interpreted.refresh()

    def begin(self, inputs: Frames, rng: np.random.Generator, *, valued: bool = True) -> Start:
        if interpreted := self._interpreter(len(inputs)):
            return interpreted.compiled, interpreted.root(inputs, valued=valued)
        return super().begin(inputs, rng)

    def needs_padding(self, roots: int) -> bool:
        return not ((interpreted := self._interpreter(roots)) and interpreted.encodes)

    def latent(self, inputs: Stacks) -> Tensor:
        arrays = [inputs] if isinstance(inputs, Tensor) else list(inputs.values())
        groups = 1 + sum(x.numel() for x in arrays) // _CACHED_INPUT_VALUES
        if groups == 1 or not arrays[0].is_cpu:
            return self.network.encode(inputs)
        size = math.ceil((count := len(arrays[0])) / groups)
        rows = (itemgetter(slice(start, start + size)) for start in range(0, count, size))
        return torch.cat([self.network.encode(each(group, inputs)) for group in rows])

    def _interpreter(self, roots: int) -> InterpretedModel | None:
        model = self.interpreted
        return model if model and roots <= model.most_roots else None
