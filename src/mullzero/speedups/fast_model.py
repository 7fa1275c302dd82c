"""The search's model on a lowered network, and where that is faster compiled or interpreted."""

from collections.abc import Mapping

import numpy as np
import torch

from mullzero.data.frame_cache import Frames
from mullzero.data.records import Array
from mullzero.models.inference import SearchModel, Start
from mullzero.models.network import Network
from mullzero.speedups.interpreted import InterpretedModel, interpret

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
        super().__init__(network, dtype, device)
        can_interpret = interpreted and device.type == "cpu" and dtype == torch.float32
        self.interpreted = interpret(network, self) if can_interpret else None
        if compiles:
            self.compile()

    def load(self, weights: Mapping[str, Array]) -> None:
        super().load(weights)
        if self.interpreted:
            self.interpreted.refresh()

    def begin(self, inputs: Frames, rng: np.random.Generator, *, valued: bool = True) -> Start:
        if interpreted := self._interpreter(len(inputs)):
            return interpreted.compiled, interpreted.root(inputs, valued=valued)
        return self, self.root(inputs, rng)

    def needs_padding(self, roots: int) -> bool:
        return not ((interpreted := self._interpreter(roots)) and interpreted.encodes)

    def _interpreter(self, roots: int) -> InterpretedModel | None:
        model = self.interpreted
        return model if model and roots <= model.most_roots else None
