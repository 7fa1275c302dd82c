"""Where a network's work is worth doing: on a GPU, or on how many threads."""

import torch

from mullzero.base.devices import resolve_device
from mullzero.config import Config
from mullzero.config.model import ModelConfig
from mullzero.config.services import ActorConfig, EvaluatorConfig, InferenceConfig, LearnerConfig
from mullzero.models.cost import measure_cost
from mullzero.spec import EnvSpec

# In multiplications. A core does so large a step of a search while a GPU runs the step's kernels.
_LEAST_GPU_STEP = 5_000_000
# With less than these each, threads spend their time waiting for each other.
_STEP_OF_A_THREAD, _UPDATE_OF_A_THREAD = 20_000_000, 250_000_000
_POSITIONS_A_SEARCH = 4
"""With reuse, a reanalyzer searches about one position in so many."""


def choose_device(
    name: str, spec: EnvSpec, model: ModelConfig, batch: int, *, dynamics: bool = True
) -> torch.device:
    """The device so named. `auto` takes a GPU only if a search of `batch` roots gains by it."""
    device, cpu = resolve_device(name), torch.device("cpu")
    if name != "auto" or device == cpu:
        return device
    cost = measure_cost(spec, model, dynamics=dynamics)
    return device if cost.of_search_step(batch) >= _LEAST_GPU_STEP else cpu


def learner_device(config: Config, spec: EnvSpec) -> torch.device:
    """An update has so many small operations that a GPU's graph of them wins at any size.

    Only where the GPUs are too few for the ranks does a small network stay on the CPU.
    """
    own = config.learner
    if own.replicas <= torch.cuda.device_count():
        return resolve_device(own.device)
    dynamics = not config.search.uses_rules
    return choose_device(own.device, spec, config.model, own.batch_size, dynamics=dynamics)


def service_device(
    config: Config, spec: EnvSpec, service: InferenceConfig | LearnerConfig
) -> torch.device:
    if isinstance(service, LearnerConfig):
        return learner_device(config, spec)
    roots, dynamics = usual_roots(config, service), not config.search.uses_rules
    return choose_device(service.device, spec, config.model, roots, dynamics=dynamics)


def useful_threads(config: Config, spec: EnvSpec, service: InferenceConfig | LearnerConfig) -> int:
    """The most that make a service on a CPU faster."""
    cost = measure_cost(spec, config.model, dynamics=not config.search.uses_rules)
    if isinstance(service, LearnerConfig):
        update = cost.of_update(service.batch_size, config.targets.unroll_steps)
        return max(1, update // _UPDATE_OF_A_THREAD)
    return max(1, cost.of_search_step(usual_roots(config, service)) // _STEP_OF_A_THREAD)


def usual_roots(config: Config, service: InferenceConfig) -> int:
    """The positions that a service searches at once."""
    match service:
        case ActorConfig():
            wanted = service.environments
        case EvaluatorConfig():
            wanted = service.episodes
        case _:
            wanted = config.learner.batch_size * (config.targets.unroll_steps + 1)
            wanted //= _POSITIONS_A_SEARCH if config.reanalyzer.reuse else 1
    return min(wanted, service.batch_limit)
