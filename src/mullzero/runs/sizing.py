"""Refuses sizes that cannot fit in this machine's memory.

Every estimate is a lower bound, so that whatever might fit is let through. Measuring a network
takes torch, and so seconds: that is left out where a generous allowance for it fits.
"""

import json
import math
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from mullzero.base.importing import lasting_imports
from mullzero.base.machine import CACHE_SHARE, available_memory, process_memory
from mullzero.base.section import Section
from mullzero.config import Config
from mullzero.config.model import ModelConfig
from mullzero.data.frame_ids import useful_window
from mullzero.data.frames import frame_bytes, is_cached
from mullzero.errors import UsageError
from mullzero.spec import EnvSpec

_GPU_FILES = ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd")  # NVIDIA, WSL, AMD
_LARGEST_GPU = 300 * 10**9  # bytes; only torch could tell the true size
_OBJECT = 100  # bytes of Python objects for a simulation or an episode
_UNBUILDABLE = "the network is too large to be built"
_USUAL_SIZE = 64
_MOST_GROWTH = 16  # of a network's size over its usual one, up to which `_allowance` is trusted

Size = tuple[int, int, int, int]
"""The numbers in a network's weights, a state, the encoder's outputs and those of one step."""
Measure = Callable[[EnvSpec, ModelConfig], Size | None]
"""None for a network that is too large to be built at all."""


class _Machine(NamedTuple):
    memory: int
    process_memory: int
    has_gpu: bool


class _Need(NamedTuple):
    """Bytes."""

    on_host: int
    on_device: int


class _Change(NamedTuple):
    """A size that may be to blame, and the run with a usual size there."""

    growth: int
    cause: str
    remedy: str
    config: Config
    spec: EnvSpec


def check_memory(config: Config, spec: EnvSpec) -> None:
    """Raise a UsageError that names what to lower, if the run cannot fit."""
    has_gpu = config.learner.device != "cpu" and any(Path(name).exists() for name in _GPU_FILES)
    run = config, spec, _Machine(available_memory(), process_memory(), has_gpu)
    refusal = _refusal(*run, lambda *_: (0, 0, 0, 0))
    growth = max((size // usual for _, size, usual in _large_sizes(config.model)), default=1)
    if not refusal and (
        config.model.factory or growth > _MOST_GROWTH or _refusal(*run, _allowance)
    ):
        needs_torch = config.model.factory or "torch" in sys.modules
        refusal = _measured_refusal(*run) if needs_torch else _refusal_from_a_child(*run)
    if refusal:
        raise UsageError(refusal)


def _allowance(spec: EnvSpec, model: ModelConfig) -> Size:
    """More than any preset's network takes. With chance, a step runs two dynamics."""
    inputs = sum(map(math.prod, spec.input_shapes.values())) + spec.action_size
    stepped = (2 if model.outcomes else 1) * 10**5 + 4 * (spec.action_size + model.outcomes)
    return 2 * 10**7 + 256 * inputs, 4096, 10**4 + 16 * inputs, stepped


def _measured_refusal(config: Config, spec: EnvSpec, machine: _Machine) -> str:
    from mullzero.models.cost import measure_size

    measure = partial(measure_size, dynamics=not config.search.uses_rules)
    return _refusal(config, spec, machine, measure)


def _refusal_from_a_child(config: Config, spec: EnvSpec, machine: _Machine) -> str:
    """This process, which may go on to be a parameter server, stays without torch."""
    run = json.dumps([config.model_dump(mode="json"), spec.model_dump(mode="json"), machine])
    command = sys.executable, "-P", "-m", __name__
    return subprocess.run(command, input=run, capture_output=True, text=True).stdout.strip()


def _refusal(config: Config, spec: EnvSpec, machine: _Machine, measure: Measure) -> str:
    """Empty if the run may fit."""
    sizes: dict[str, Size | None] = {}

    def shortage(config: Config, spec: EnvSpec) -> tuple[float, str]:
        if (key := repr((spec, config.model))) not in sizes:
            sizes[key] = measure(spec, config.model)
        size = sizes[key]
        return _shortage(config, spec, machine, size) if size else (math.inf, _UNBUILDABLE)

    least, problem = shortage(config, spec)
    if not problem:
        return ""
    cause, remedy = "these settings", "Use a smaller preset, or give it more memory."
    for change in sorted(_changes(config, spec), key=lambda change: -change.growth):
        left = shortage(change.config, change.spec)[0]
        # Where several sizes are absurd, lowering one alone leaves the network unbuildable.
        if left < least or (least == math.inf and change.config.model != config.model):
            least, cause, remedy = min(left, sys.float_info.max), change.cause, change.remedy
        if not left:
            break
    return f"With {cause}, {problem}. {remedy}"


def _shortage(config: Config, spec: EnvSpec, machine: _Machine, size: Size) -> tuple[int, str]:
    """The bytes that are missing, and that in words."""
    workers = config.learner.replicas + config.reanalyzer.first_replicas

    def on_host(need: _Need, gpus: int) -> int:
        return need.on_host + max(0, need.on_device - machine.has_gpu * gpus * _LARGEST_GPU)

    needs = _needs(config, spec, size)
    caches = is_cached(spec) * workers * useful_window(config) * frame_bytes(spec)
    caches = 0 if machine.has_gpu else min(caches, int(CACHE_SHARE * machine.memory))
    whole = on_host(_Need(*map(sum, zip(*needs, strict=True))), workers) + caches
    largest = max(on_host(need, 1) for need in needs[:2])
    for who, needed, limit, source in (
        ("the run", whole, machine.memory, "there are"),
        ("one service", largest, machine.process_memory, "`ulimit` leaves a process"),
    ):
        if needed > limit:
            return needed - limit, (
                f"{who} needs at least {min(needed, 10**21) / 1e9:,.1f} GB of memory, "
                f"and {source} {limit / 1e9:,.1f} GB"
            )
    return 0, ""


def _changes(config: Config, spec: EnvSpec) -> Iterator[_Change]:
    for name, section in config:
        for key, size, usual in _large_sizes(section) if isinstance(section, Section) else ():
            lowered = config.model_copy(update={name: section.model_copy(update={key: usual})})
            seen = spec
            if key in ("frame_stack", "history"):
                seen = spec.model_copy(update={"frame_stack": usual})
            elif key == "image_size":
                seen = _shrunk(spec)
            yield _Change(size // usual, f"{name}.{key}={size}", "Lower it.", lowered, seen)
    yield _Change(
        spec.action_size // _USUAL_SIZE,
        f"the environment's {spec.action_size:,} actions",
        "Give it fewer, or split the choice into a MultiDiscrete or a Box.",
        config,
        spec.model_copy(update={"action_size": min(spec.action_size, _USUAL_SIZE)}),
    )
    if not spec.is_record:
        cause = f"the environment's observations of shape {list(spec.frame_shape)}"
        growth = max(spec.frame_shape) // _USUAL_SIZE
        yield _Change(growth, cause, "Make them smaller.", config, _shrunk(spec))
    if factory := config.model.factory:
        built_in = config.model.model_copy(update={"factory": None})
        lowered = config.model_copy(update={"model": built_in})
        yield _Change(0, f"model.factory={factory}", "Make its network smaller.", lowered, spec)


def _large_sizes(section: Section) -> Iterator[tuple[str, int, int]]:
    """Each whole number that is above its usual value: the key, the number and that value."""
    for key, size in section:
        default = type(section).model_fields[key].default
        usual = max(1, default) if type(default) is int else _USUAL_SIZE
        if type(size) is int and size > usual:
            yield key, size, usual


def _shrunk(spec: EnvSpec) -> EnvSpec:
    def small(shape: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(min(side, _USUAL_SIZE) for side in shape)

    arrays = tuple(each.model_copy(update={"shape": small(each.shape)}) for each in spec.arrays)
    return spec.model_copy(update={"frame_shape": small(spec.frame_shape), "arrays": arrays})


def _needs(config: Config, spec: EnvSpec, size: Size) -> tuple[_Need, _Need, _Need]:
    """Those of the learner, of the service with the largest search, and of the rest together."""
    search, batch, unroll = config.search, config.learner.batch_size, config.targets.unroll_steps
    weights, state, encoded, stepped = size
    outputs = encoded + unroll * stepped

    roots = max(
        min(config.actor.environments, config.actor.batch_limit),
        min(batch * int(100 * config.reanalyzer.ratio) // 100, config.reanalyzer.batch_limit),
    )
    edges = max(search.candidates, search.inner_candidates) if spec.continuous else spec.action_size
    edges = max(edges, 0 if search.uses_rules else config.model.outcomes)
    edges, nodes = max(edges, config.model.outcomes), roots * (search.simulations + 1)
    stack = spec.frame_stack * frame_bytes(spec)
    confirms = config.budget.target_return is not None
    episodes = max(config.evaluator.episodes, confirms * config.evaluator.confirm_episodes)
    draws = spec.continuous * (config.loss.entropy_weight > 0) * config.loss.entropy_draws

    # A weight has its gradient and the optimiser's momentum. All else may be bfloat16.
    training = 8 * weights + 2 * batch * outputs + 8 * draws * batch * unroll * spec.action_size
    trees = _OBJECT * (search.simulations + episodes) + nodes * (52 + 4 * edges)
    others = config.actor.replicas + config.reanalyzer.first_replicas - 1
    return (
        _Need(4 * weights + batch * stack, training),
        _Need(trees, 2 * weights + 2 * nodes * state),
        _Need(config.actor.environments * stack, 2 * others * weights),
    )


if __name__ == "__main__":
    stored, described, limits = json.load(sys.stdin)
    with lasting_imports():
        print(_measured_refusal(Config(**stored), EnvSpec(**described), _Machine(*limits)))
