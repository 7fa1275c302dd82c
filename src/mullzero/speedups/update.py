"""The learner's forward and backward pass, with sparse layers, recorded and perhaps compiled."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from mullzero.models.network import Network
from mullzero.speedups import Repeated, recorded_call
from mullzero.speedups.compiling import compiled_for_training, warn_of_fallback
from mullzero.speedups.foreign import foreign_modules, python_state
from mullzero.speedups.kernels import use_sparse_pairs
from mullzero.speedups.recorded_call import NOT_RECORDED, RecordedCall

_GPU_TOLERANCE = {torch.float32: 0.01, torch.bfloat16: 0.1}


def fast_update(
    work: Callable[[Network], None],
    network: Network,
    written: Sequence[Tensor],
    dtype: torch.dtype,
    *,
    compiles: bool,
    is_users: bool,
) -> Repeated:
    use_sparse_pairs(network)
    plain, foreign = partial(work, network), foreign_modules(network)
    # No check sees all that a user's class may do, and a CPU gains too little to risk it.
    if is_users or (foreign and not written[0].is_cuda):
        return Repeated(plain)
    device = written[0].device
    compiled = partial(work, compiled_for_training(network, device)) if compiles else None
    arguments = plain, written, _GPU_TOLERANCE[dtype], compiled
    return _Watched(foreign, *arguments) if foreign else RecordedCall(*arguments)


class _Watched(RecordedCall):
    """A user's class may count its calls or act now and then, which a recording would not."""

    def __init__(self, foreign: list[nn.Module], *arguments: Any) -> None:
        super().__init__(*arguments)
        self._foreign, self._has_state = foreign, False

    def __call__(self) -> None:
        if self._has_state:
            return self._work()
        if not 0 < self._calls < recorded_call.PLAIN_CALLS:  # The first call may fill caches.
            return super().__call__()
        before = python_state(self._foreign)
        super().__call__()
        for name, marks in python_state(self._foreign).items():
            if marks != before.get(name):
                self._has_state, cause = True, f"An update changes {name}. Keep state in buffers."
                return warn_of_fallback(NOT_RECORDED, RuntimeError(cause))
        return None
