"""`torch.compile` for a network's large parts, whose norms, biases and ReLUs it fuses."""

import copy
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from mullzero.config import Config
from mullzero.config.pacing import make_pace
from mullzero.models.cost import measure_cost
from mullzero.models.network import Network
from mullzero.spec import EnvSpec
from mullzero.speedups.kernels import PaddedConvolution

Method = Callable[..., Any]

_LEAST_RUN = 5 * 10**15
"""Multiplications in all updates: four minutes of an H200, of which compiling may save one."""
_TOLERANCE = 0.1
"""Of the outputs' norm. Fused kernels round less often than plain ones in bfloat16."""


def is_long_run(config: Config, spec: EnvSpec) -> bool:
    cost = measure_cost(spec, config.model, dynamics=not config.search.uses_rules)
    update = cost.of_update(config.learner.batch_size, config.targets.unroll_steps)
    return make_pace(config.budget, config.pace).total_updates * update >= _LEAST_RUN


def compiled_for_training(network: Network, device: torch.device) -> Network:
    """The same network, with the same tensors. Its first passes compile, and may raise."""
    for layer in network.modules():
        if type(layer) is nn.Conv2d and not network.config.factory:
            layer.__class__ = PaddedConvolution
    compiled = copy.copy(network)
    for name in ("encode", "advance"):
        vars(compiled)[name] = _compile(getattr(network, name), device, dynamic=False)
    return compiled


def compiled_for_search(network: Network, device: torch.device) -> Network:
    """The same network, for batches of any size. A method that fails goes on as plain calls."""
    compiled = copy.copy(network)
    for name in ("encode", "advance", "predict"):
        vars(compiled)[name] = _Checked(getattr(network, name), device)
    return compiled


def are_close(found: Sequence[Tensor], expected: Sequence[Tensor], tolerance: float) -> bool:
    """Whether each differs by at most that share of its norm."""
    pairs = ((y.double(), x.double()) for y, x in zip(found, expected, strict=True))
    return all((y - x).norm() <= tolerance * x.norm() for y, x in pairs)


def warn_of_fallback(what: str, error: Exception) -> None:
    cause = str(error).strip().partition("\n")[0]
    warnings.warn(f"{what} Cause: {cause}", RuntimeWarning, stacklevel=3)


def _compile(method: Method, device: torch.device, *, dynamic: bool | None) -> Method:
    fast = torch.compile(method, fullgraph=True, dynamic=dynamic)

    def call(*inputs: Any) -> Any:
        # A CUDA graph is captured without autocast's cache. Were it on now, that would recompile.
        enabled = torch.is_autocast_enabled(device.type)
        with torch.autocast(device.type, enabled=enabled, cache_enabled=False):
            return fast(*inputs)

    return call


class _Checked:
    """Compares the first call of each shape with a plain one. No graph records a first call."""

    def __init__(self, method: Method, device: torch.device) -> None:
        self._plain = method
        self._fast: Method | None = _compile(method, device, dynamic=None)
        self._checked: set[tuple[torch.Size, ...]] = set()

    def __call__(self, *inputs: Any) -> Any:
        if self._fast:
            try:
                return self._call(self._fast, inputs)
            except Exception as error:  # whatever is wrong with the inputs shows again below
                self._fast = None
                warn_of_fallback("The search's network is not compiled, so it is slower.", error)
        return self._plain(*inputs)

    def _call(self, fast: Method, inputs: tuple[Any, ...]) -> Any:
        for tensor in (tensors := tree_leaves(inputs)):
            torch._dynamo.maybe_mark_dynamic(tensor, 0)
        found = fast(*inputs)
        if (shapes := tuple(tensor.shape for tensor in tensors)) not in self._checked:
            if not are_close(tree_leaves(found), tree_leaves(self._plain(*inputs)), _TOLERANCE):
                raise RuntimeError("The results differ.")
            self._checked.add(shapes)
        return found
