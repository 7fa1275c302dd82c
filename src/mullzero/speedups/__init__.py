"""Faster equivalents of a model or a piece of work."""

from typing import Any


def search_model(
    network: Any, dtype: Any, device: Any, *, compiles: bool = False, interpreted: bool = True
) -> Any:
    from mullzero.speedups.fast_model import FastModel

    return FastModel(network, dtype, device, compiles=compiles, interpreted=interpreted)


def repeated(work: Any, written: Any, *, gpu_tolerance: float) -> Any:
    from mullzero.speedups.recorded_call import RecordedCall

    return RecordedCall(work, written, gpu_tolerance)


def repays_compiling(config: Any, spec: Any, device: Any) -> bool:
    from mullzero.speedups import compiling

    return compiling.repays_compiling(config, spec, device)


def preload() -> None:
    from mullzero.speedups.interpreted import load_kernels

    load_kernels()
