"""What each service's piece of work takes at a preset's sizes, transfers included."""

import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from networks import random_batch, random_frames
from reanalysis import batches
from rig import filled_run

from gpu.cases import CPU, settings
from gpu.report import Finding
from gpu.updates import make_trainer
from mullzero.base.machine import keep_freed_memory
from mullzero.config import Config
from mullzero.config.services import InferenceConfig
from mullzero.models.cost import measure_cost
from mullzero.planner.service_planner import ServicePlanner
from mullzero.spec import EnvSpec
from mullzero.speedups.recorded_call import PLAIN_CALLS

Work = Callable[[], object]

_WARM_UP, _REPEATS = PLAIN_CALLS + 3, 15
_CLEAR_STEP = 50_000_000
"""Multiplications from which a core has no chance."""


def time_services(case: str, device: torch.device) -> Iterator[Finding]:
    keep_freed_memory()  # as every service does
    torch.set_num_threads(1)
    on_device = (f"reanalyzer.device={device}", "reanalyzer.reuse=false", "pace.scheme=free")
    config, spec = settings(case, device, *on_device)
    size, acting = config.learner.batch_size, config.actor.environments
    roots = size * (config.targets.unroll_steps + 1)
    works: list[tuple[str, int, Callable[[Config, EnvSpec, torch.device], Work]]] = [
        (f"a search of {acting} roots", acting, partial(_searching, config.actor, acting)),
        (f"a search of {roots} roots", roots, partial(_searching, config.reanalyzer, roots)),
        (f"an update of {size} samples", size, _updating),
    ]
    for name, batch, prepare in works:
        yield _time(name, prepare(config, spec, device), device)
        # Both times show whether `auto` chooses well.
        if device != CPU and measure_cost(spec, config.model).of_search_step(batch) < _CLEAR_STEP:
            yield _time(f"{name} on one core", prepare(config, spec, CPU), device)
    with filled_run(config, 200 if device == CPU else 5000) as (_, replay):
        yield _time("a reanalyzed batch, with no reuse", batches(config, replay), device)
    if device != CPU:
        yield Finding("peak GPU memory", f"{torch.cuda.max_memory_reserved() / 2**30:.2f} GiB")


def _searching(
    service: InferenceConfig, roots: int, config: Config, spec: EnvSpec, device: torch.device
) -> Work:
    planner = ServicePlanner(config, spec, service.model_copy(update={"device": str(device)}))
    planner.load(make_trainer(config, spec, CPU).weights())
    inputs = random_frames(spec, (roots, *spec.input_shape))
    return partial(planner.plan, inputs, None, np.random.default_rng(0))


def _updating(config: Config, spec: EnvSpec, device: torch.device) -> Work:
    trainer, batch = make_trainer(config, spec, device), random_batch(config, spec, seed=0)
    return partial(trainer.update, *batch)


def _time(name: str, work: Work, device: torch.device) -> Finding:
    warm_up, repeats = (1, 1) if device == CPU else (_WARM_UP, _REPEATS)
    times = []
    for _ in range(warm_up + repeats):
        start = time.perf_counter()
        work()
        if device != CPU:
            torch.cuda.synchronize()
        times.append(1000 * (time.perf_counter() - start))
    steady = times[warm_up:]
    spread = f"{min(steady):.2f} to {max(steady):.2f}; the first {times[0]:.0f}"
    return Finding(name, f"{statistics.median(steady):.2f} ms ({spread})")
