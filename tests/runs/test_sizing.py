"""Sizes that cannot fit are refused by name, and those that can are not."""

import re
import resource
import sys

import psutil
import pytest
import torch

from mullzero.config import load_config
from mullzero.errors import UsageError
from mullzero.models import Body, build_network, cost
from mullzero.presets import PRESETS
from mullzero.runs import sizing
from mullzero.spec import EnvSpec

VECTOR = EnvSpec(frame_shape=(24,), action_size=6, continuous=True)
IMAGE = EnvSpec(frame_shape=(3, 96, 96), frame_stack=4, action_size=18)
SPECS = {
    "atari": IMAGE,
    "atari-small": EnvSpec(frame_shape=(1, 48, 48), frame_stack=4, action_size=18),
    "dmc-pixels": IMAGE.model_copy(update={"continuous": True, "action_size": 6}),
    "minatar": EnvSpec(frame_shape=(4, 10, 10), action_size=6),
}

SIZES = {
    "pendulum": """search.simulations search.candidates search.inner_candidates loss.entropy_draws
        learner.batch_size env.frame_stack evaluator.episodes evaluator.confirm_episodes
        model.hidden_size model.latent_size model.encoder_layers model.blocks model.head_blocks
        model.head_layers model.head_size model.policy_head_size model.value_heads
        model.action_embedding model.projector_layers model.projector_size model.projection_size
        model.predictor_size model.value_atoms model.reward_atoms model.dynamics_layers""",
    "atari": """model.channels model.conv_blocks model.head_channels model.head_blocks
        model.action_embedding model.lstm_size env.frame_stack""",
}
PROJECTED = "budget.env_steps=1e10", "model.consistency=projected"


def machine(monkeypatch, memory, *, gpu=False):
    for limit in ("available_memory", "process_memory"):
        monkeypatch.setattr(sizing, limit, lambda: int(memory))
    monkeypatch.setattr(sizing, "_GPU_FILES", [__file__] * gpu)


def check(preset, *overrides):
    config, spec = load_config(preset, overrides), SPECS.get(preset, VECTOR)
    sizing.check_memory(config, spec.model_copy(update={"frame_stack": config.env.frame_stack}))


@pytest.mark.parametrize("gpu", [False, True])
@pytest.mark.parametrize("preset", SIZES)
def test_each_size_is_refused_by_its_name(monkeypatch, preset, gpu):
    machine(monkeypatch, 64e9, gpu=gpu)
    monkeypatch.setattr(cost, "_MOST_TENSORS", 300)
    for key in SIZES[preset].split():
        with pytest.raises(
            UsageError, match=f"With {re.escape(key)}=1000000000, .*(64.0 GB|built)"
        ):
            check(preset, "replay.capacity=1e10", *PROJECTED, f"{key}=1e9")


def test_a_picture_is_refused_by_its_side():
    spec = EnvSpec(frame_shape=(3, 10**9, 10**9), action_size=2)
    with pytest.raises(UsageError, match=r"With env\.image_size=1000000000"):
        sizing.check_memory(load_config("atari", ["env.image_size=1e9"]), spec)


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        (EnvSpec(frame_shape=(4,), action_size=10**9), "1,000,000,000 actions"),
        (EnvSpec(frame_shape=(10**9,), action_size=2), r"observations of shape \[1000000000\]"),
    ],
)
def test_an_environment_that_is_too_large_is_blamed_and_no_key(spec, cause):
    with pytest.raises(UsageError, match=f"With the environment's {cause}"):
        sizing.check_memory(load_config("cartpole"), spec)


@pytest.mark.parametrize("kind", [resource.RLIMIT_AS, resource.RLIMIT_DATA])
def test_a_ulimit_counts(monkeypatch, kind):
    used = psutil.Process().memory_info()
    limits = {kind: (used.vms if kind == resource.RLIMIT_AS else used.rss) + 3 * 10**8}
    monkeypatch.setattr(resource, "getrlimit", lambda k: [limits.get(k, resource.RLIM_INFINITY)])
    check("cartpole")
    with pytest.raises(UsageError, match=r"hidden_size=200000, one service .* `ulimit` leaves"):
        check("cartpole", "model.hidden_size=200000")


def test_the_frame_caches_count_as_far_as_they_can_fill(monkeypatch):
    config = load_config("atari", ["learner.batch_size=8192"])
    without = sum(map(sum, sizing._needs(config, IMAGE, cost.measure_size(IMAGE, config.model))))
    machine(monkeypatch, without + 1e9)
    check("atari", "learner.batch_size=8192", "budget.env_steps=10_000")
    with pytest.raises(UsageError, match=r"learner\.batch_size"):
        check("atari", "learner.batch_size=8192")


def test_a_size_beyond_floating_point_is_refused_too():
    with pytest.raises(UsageError, match=r"With model\.hidden_size=1000"):
        check("cartpole", f"model.hidden_size={10**400}")


def test_the_larger_of_two_absurd_sizes_is_blamed(monkeypatch):
    monkeypatch.setattr(cost, "_MOST_TENSORS", 300)
    with pytest.raises(UsageError, match=r"With model\.blocks=10+, the network is too large"):
        check("cartpole", "model.blocks=1e10", "model.head_layers=1e9")


def test_a_size_that_the_run_does_not_use_is_let_through():
    check("minatar", "model.lstm_size=1e9", "loss.entropy_draws=1e9", "search.candidates=1e9")


def test_a_gpu_holds_what_the_host_could_not(monkeypatch):
    machine(monkeypatch, 8e9, gpu=True)
    check("atari", "learner.batch_size=16384")
    with pytest.raises(UsageError, match=r"learner\.batch_size"):
        check("atari", "learner.batch_size=16384", "learner.device=cpu")


@pytest.mark.parametrize("preset", PRESETS)
def test_a_preset_fits_a_small_machine_and_the_allowance(monkeypatch, preset):
    machine(monkeypatch, 2e9)
    check(preset)
    model, spec = load_config(preset).model, SPECS.get(preset, VECTOR)
    network = build_network(spec, model, device=torch.device("cpu"), seed=0)
    size = cost.measure_size(spec, model)
    assert size[0] == sum(weight.numel() for weight in network.parameters())
    assert all(0 < x <= most for x, most in zip(size, sizing._allowance(spec, model), strict=True))
    machine(monkeypatch, 8e9)
    monkeypatch.delattr(cost, "measure_size")  # which would make the start slower
    check(preset)


@pytest.mark.parametrize("preset", ["cartpole", "minatar", "atari"])
def test_chance_adds_its_edges_and_a_second_dynamics(preset):
    spec = SPECS.get(preset, EnvSpec(frame_shape=(4,), action_size=2))
    plain, chance, many = (
        load_config(preset, ["model.value_prefix=false", f"model.outcomes={count}"])
        for count in (0, 16, 1000)
    )
    without, size = (cost.measure_size(spec, each.model) for each in (plain, chance))
    assert without[0] < size[0]
    assert without[3] < size[3]
    assert all(
        x <= most for x, most in zip(size, sizing._allowance(spec, chance.model), strict=True)
    )
    trees, larger = (sizing._needs(each, spec, size)[1].on_host for each in (chance, many))
    nodes = min(many.actor.environments, many.actor.batch_limit) * (many.search.simulations + 1)
    assert larger - trees >= 4 * (1000 - 18) * nodes


def wide(spec, config, width):
    encoder = torch.nn.Sequential(torch.nn.Linear(24, width), torch.nn.Linear(width, 8))
    return Body(encoder=encoder, dynamics=_Still())


class _Still(torch.nn.Module):
    def forward(self, state, action):
        return state


def test_a_users_network_is_measured_too(monkeypatch):
    machine(monkeypatch, 8e9)
    check("pendulum", f"model.factory={__name__}:wide", "model.kwargs.width=100")
    with pytest.raises(UsageError, match=r"With model\.factory=.*:wide, the run needs"):
        check("pendulum", f"model.factory={__name__}:wide", "model.kwargs.width=10000000000")


def test_a_process_without_torch_refuses_and_stays_without(monkeypatch):
    config = load_config("pendulum", ["model.hidden_size=1e7"])
    monkeypatch.delitem(sys.modules, "torch")
    with pytest.raises(UsageError, match=r"With model\.hidden_size=10000000, the run needs"):
        sizing.check_memory(config, VECTOR)
    assert "torch" not in sys.modules
