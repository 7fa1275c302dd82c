"""Refuses sizes that cannot fit in this machine's memory, at once and without torch.

Every estimate is a lower bound, so that whatever might fit is let through.
"""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from mullzero.base.machine import CACHE_SHARE, available_memory, process_memory
from mullzero.base.section import Section
from mullzero.config import Config
from mullzero.config.model import ModelConfig
from mullzero.data.frame_ids import useful_window
from mullzero.data.frames import frame_bytes
from mullzero.errors import UsageError
from mullzero.spec import EnvSpec

_GPU_FILES = ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd")  # NVIDIA, WSL, AMD
_LARGEST_GPU = 300 * 10**9  # bytes; only torch could tell the true size
_OBJECT = 100  # bytes of Python objects for a simulation or an episode
_LAYER = 2_000  # and for a layer
_USUAL_SIZE = 64

Layers = tuple[int, int, int]
"""How many layers are alike, the weights of each, and its outputs for one position."""


class _Need(NamedTuple):
    """Bytes."""

    on_host: int
    on_device: int


def check_memory(config: Config, spec: EnvSpec) -> None:
    """Raise a UsageError that names what to lower, if the run cannot fit."""
    memory = available_memory()
    has_gpu = config.learner.device != "cpu" and any(Path(name).exists() for name in _GPU_FILES)
    workers = config.learner.replicas + config.reanalyzer.first_replicas

    def on_host(need: _Need, gpus: int) -> int:
        return need.on_host + max(0, need.on_device - has_gpu * gpus * _LARGEST_GPU)

    def of_the_run(config: Config, spec: EnvSpec) -> int:
        needs = _needs(config, spec)
        whole = _Need(*map(sum, zip(*needs, strict=True)))
        caches = spec.has_pictures * workers * useful_window(config) * frame_bytes(spec)
        return on_host(whole, workers) + (0 if has_gpu else min(caches, int(CACHE_SHARE * memory)))

    def of_one_service(config: Config, spec: EnvSpec) -> int:
        return max(on_host(need, 1) for need in _needs(config, spec)[:2])

    for who, need, limit, source in (
        ("the run", of_the_run, memory, "there are"),
        ("one service", of_one_service, process_memory(), "`ulimit` leaves a process"),
    ):
        if (needed := need(config, spec)) > limit:
            cause, remedy, *_ = min(_changes(config, spec), key=lambda each: need(*each[2:]))
            raise UsageError(
                f"With {cause}, {who} needs at least {min(needed, 10**21) / 1e9:,.1f} GB of "
                f"memory, and {source} {limit / 1e9:,.1f} GB. {remedy}"
            )


def _changes(config: Config, spec: EnvSpec) -> Iterator[tuple[str, str, Config, EnvSpec]]:
    """Each size that may be to blame, its remedy, and the run with a usual size there."""
    for key, usual in _with_one_default(config):
        yield key, "Lower it.", usual, spec
    yield (
        f"the environment's {spec.action_size:,} actions",
        "Give it fewer, or split the choice into a MultiDiscrete or a Box.",
        config,
        spec.model_copy(update={"action_size": min(spec.action_size, _USUAL_SIZE)}),
    )
    if not spec.is_record:
        small = tuple(min(side, _USUAL_SIZE) for side in spec.frame_shape)
        yield (
            f"the environment's observations of shape {list(spec.frame_shape)}",
            "Make them smaller.",
            config,
            spec.model_copy(update={"frame_shape": small}),
        )


def _with_one_default(config: Config) -> Iterator[tuple[str, Config]]:
    """Each whole number of the config as `key=value`, and the config with a usual value there."""
    for name, section in config:
        for key, value in section if isinstance(section, Section) else ():
            if type(value) is int:
                default = type(section).model_fields[key].default
                default = default if type(default) is int else _USUAL_SIZE
                usual = section.model_copy(update={key: default})
                yield f"{name}.{key}={value}", config.model_copy(update={name: usual})


def _needs(config: Config, spec: EnvSpec) -> tuple[_Need, _Need, _Need]:
    """Those of the learner, of the service with the largest search, and of the rest together."""
    search, batch, unroll = config.search, config.learner.batch_size, config.targets.unroll_steps
    depth, *grid = spec.frame_shape or (len(spec.arrays),)  # each array has an encoder of its own
    grid = [config.env.image_size or side for side in grid]
    depth *= 1 if spec.is_record else config.env.frame_stack
    state, encoder, unrolled = _network(config.model, spec, depth, grid)
    weights = sum(count * size for count, size, _ in encoder + unrolled)
    outputs = sum(count * size for count, _, size in encoder + unrolled * unroll)

    roots = max(
        min(config.actor.environments, config.actor.batch_limit),
        min(batch * int(100 * config.reanalyzer.ratio) // 100, config.reanalyzer.batch_limit),
    )
    edges = max(search.candidates, search.inner_candidates) if spec.continuous else spec.action_size
    nodes = roots * (search.simulations + 1)
    stack = max(config.env.frame_stack, config.env.history or 1) * frame_bytes(spec)
    if not spec.is_record:
        stack = depth * math.prod(grid) * (1 if spec.is_image else 4)
    confirms = config.budget.target_return is not None
    episodes = max(config.evaluator.episodes, confirms * config.evaluator.confirm_episodes)
    draws = spec.continuous * (config.loss.entropy_weight > 0) * config.loss.entropy_draws

    layers = _LAYER * sum(count for count, _, _ in encoder + unrolled)
    # A weight has its gradient and the optimiser's momentum. All else may be bfloat16.
    training = 8 * weights + 2 * batch * outputs + 8 * draws * batch * unroll * spec.action_size
    trees = _OBJECT * (search.simulations + episodes) + nodes * (40 + 4 * edges)
    others = config.actor.replicas + config.reanalyzer.first_replicas - 1
    return (
        _Need(4 * weights + layers + batch * stack, training),
        _Need(trees, 2 * weights + 2 * nodes * state),
        _Need(config.actor.environments * stack, 2 * others * weights),
    )


def _network(
    model: ModelConfig, spec: EnvSpec, depth: int, grid: list[int]
) -> tuple[int, list[Layers], list[Layers]]:
    """The size of a state, the encoder's layers, and those of each unrolled step."""
    hidden, action = model.hidden_size, model.action_embedding or 1
    encoder: list[Layers]
    auto = ((max(grid, default=1) - 1) // 10).bit_length()
    halvings = auto if model.downsample == "auto" else model.downsample
    cells, width = math.prod(-(-side >> halvings) for side in grid), model.channels
    convolves = bool(grid) and not model.flatten_images
    if model.factory:
        state, features, encoder, step = 1, 1, [], []
    elif convolves and model.image_state == "grid":
        state, features = width * cells, model.head_channels * cells
        stem = -(-width // 2) * math.prod(side // 2 if halvings else side for side in grid)
        blocks = (2 * model.conv_blocks, 9 * (width // 2) ** 2, stem)
        encoder = [(1, 4 * depth * width, stem), blocks]
        step = [
            (1, 9 * (width + action) * width, state + action * cells),
            (2 * (model.conv_blocks + model.head_blocks), 9 * width**2, state),
        ]
    else:
        state = features = model.latent_size
        blocks = (2 * model.blocks, state * hidden, (state + hidden) // 2)
        inputs = width * cells if convolves else depth * math.prod(grid)
        encoder = [*_mlp(inputs, hidden, model.encoder_layers, state), blocks]
        encoder += [(convolves, 9 * depth * width, inputs)]
        step = [*_mlp(state + action, hidden, model.dynamics_layers, state), blocks]
        step += [(6 * model.head_blocks, state**2, state)]

    size, layers = model.head_size or hidden, model.head_layers
    atoms = model.scalar_head != "symlog"
    value = _mlp(features, size, layers, model.value_atoms if atoms else 1)
    step += [(count * model.value_heads, weights, outputs) for count, weights, outputs in value]
    step += _mlp(features, model.policy_head_size or size, layers, spec.action_size)
    if model.value_prefix:
        step += _mlp(features + model.lstm_size, 0, 0, 4 * model.lstm_size)
        features = model.lstm_size
    step += _mlp(features, size, layers, model.reward_atoms if atoms else 1)
    if model.consistency == "projected":
        projection = model.projection_size or hidden
        step += _mlp(state, model.projector_size or hidden, model.projector_layers, projection)
        step += _mlp(projection, model.predictor_size or hidden, 1, projection)
    return state, encoder, step


def _mlp(inputs: int, width: int, layers: int, outputs: int) -> list[Layers]:
    if not layers:
        return [(1, inputs * outputs, outputs)]
    return [
        (1, inputs * width, width),
        (layers - 1, width**2, width),
        (1, width * outputs, outputs),
    ]
