"""Faster equivalents of a model or a piece of work. The rest of the package imports only this file.

With `MULLZERO_SPEEDUPS=0` each function hands back the plain form, and no other file here loads.
"""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from mullzero.base.switches import speedups_are_on
from mullzero.config import Config
from mullzero.models.inference import SearchModel
from mullzero.models.network import Network
from mullzero.spec import EnvSpec

Work = Callable[[], None]
"""Reads and writes tensors that stay in place."""


class Repeated:
    """Work to be called many times."""

    is_recorded = is_compiled = False

    def __init__(self, work: Work) -> None:
        self._work = work

    def __call__(self) -> None:
        self._work()


def search_model(
    network: Network,
    dtype: torch.dtype,
    device: torch.device,
    *,
    compiles: bool = False,
    interpreted: bool = True,
) -> SearchModel:
    """Only if it may be `interpreted` does `begin` give anything but a model of tensors."""
    if not speedups_are_on():
        return SearchModel(network, device)
    from mullzero.speedups.fast_model import FastModel

    return FastModel(network, dtype, device, compiles=compiles, interpreted=interpreted)


def repeated(work: Work, written: Sequence[Tensor], *, gpu_tolerance: float) -> Repeated:
    """A GPU adds in any order, so what is `written` may differ by that share of its norm."""
    if not speedups_are_on():
        return Repeated(work)
    from mullzero.speedups.recorded_call import RecordedCall

    return RecordedCall(work, written, gpu_tolerance)


def repeated_update(
    work: Callable[[Network], None],
    network: Network,
    written: Sequence[Tensor],
    dtype: torch.dtype,
    *,
    compiles: bool = False,
    is_users: bool = False,
) -> Repeated:
    """`work(network)` is a forward and backward pass. One that `is_users` is not recorded."""
    if not speedups_are_on():
        return Repeated(partial(work, network))
    from mullzero.speedups.update import fast_update

    return fast_update(work, network, written, dtype, compiles=compiles, is_users=is_users)


def repays_compiling(config: Config, spec: EnvSpec, device: torch.device) -> bool:
    """Whether to ask for `compiles`. Never on a CPU, where it has gained nothing."""
    if device.type != "cuda" or not speedups_are_on():
        return False
    from mullzero.speedups.compiling import is_long_run

    return is_long_run(config, spec)


def preload() -> None:
    """Load or compile what every run on a CPU needs, so that processes forked later share it."""
    if speedups_are_on():
        from mullzero.speedups import fast_model, interpreted, update  # noqa: F401

        interpreted.load_kernels()
