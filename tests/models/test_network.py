import numpy as np
import pytest
import torch
from models.cases import (
    ARM,
    CPU,
    GRID,
    VARIANTS,
    VECTOR,
    make_trainer,
    plain_model,
    random_inputs,
    scramble,
)
from torch import nn

from mullzero.base.devices import resolve_device
from mullzero.config import load_config
from mullzero.errors import UsageError
from mullzero.models import Body, build_network, precision
from mullzero.models.encoders.inputs import Standardizer
from mullzero.models.precision import has_bf16, inference_dtype, training_dtype
from mullzero.spec import EnvSpec
from mullzero.speedups.lowering import Lowering


def build(spec, seed=0, **model):
    return build_network(spec, plain_model(**model), device=CPU, seed=seed)


def test_gated_dynamics_heed_the_state_when_every_dimension_is_at_zero():
    network, states = build(ARM, gated_dynamics=True), torch.eye(64)
    change = network.advance(states, network.encode_action(torch.zeros(64, 2))) - states
    assert change.std(0).mean() > 0.01


def test_the_papers_vector_network_has_its_published_size():
    spec = EnvSpec(frame_shape=(24,), action_size=6, continuous=True)
    network = build_network(spec, load_config("dmc").model, device=CPU, seed=0)
    assert round(sum(p.numel() for p in network.parameters()) / 1e6, 1) == 1.3


def test_the_papers_atari_network_has_its_states_and_integer_atoms():
    spec = EnvSpec(frame_shape=(3, 96, 96), frame_stack=4, action_size=6)
    network = build_network(spec, load_config("atari").model, device=CPU, seed=0)
    convolutions = [
        (layer.in_channels, layer.out_channels, layer.stride[0])
        for layer in network.encoder.modules()
        if isinstance(layer, nn.Conv2d)
    ]
    halving_block = [(32, 64, 2), (64, 64, 1), (32, 64, 2)]
    assert convolutions == [(12, 32, 2), *[(32, 32, 1)] * 2, *halving_block, *[(64, 64, 1)] * 6]
    assert network.state_shape == (64, 6, 6)
    assert network.reward.lstm.weight_ih.shape == (4 * 512, 576)
    for scalar in (network.value_scalar, network.reward_scalar):
        torch.testing.assert_close(scalar.atoms, torch.arange(-300.0, 301))


@pytest.mark.parametrize(
    ("image", "downsample", "grid"),
    [
        ((1, 1), "auto", (1, 1)),
        ((10, 10), "auto", (10, 10)),
        ((16, 16), "auto", (8, 8)),
        ((1, 41), "auto", (1, 6)),
        ((84, 84), "auto", (6, 6)),
        ((21, 17), 0, (21, 17)),
        ((3, 5), 4, (1, 1)),
    ],
)
def test_images_of_any_size_are_halved_to_a_small_grid(image, downsample, grid):
    spec = EnvSpec(frame_shape=(1, *image), action_size=2)
    assert build(spec, downsample=downsample).state_shape == (16, *grid)


@pytest.mark.parametrize("spec", [VECTOR, GRID])
def test_state_norm_scales_every_state_to_the_unit_range(spec):
    network = build(spec, state_norm=True)
    state = network.encode(torch.tensor(random_inputs(spec, 2)))
    for x in (state, network.advance(state, network.encode_action(torch.tensor([0, 2])))):
        assert x.flatten(1).amin(1).tolist() == [0, 0]
        assert x.flatten(1).amax(1).tolist() == [1, 1]


def test_the_standardizer_holds_the_moments_of_its_prior_and_all_batches():
    batches = np.random.default_rng(0).normal([5, -300], [0.1, 20], (3, 40, 2))
    standardizer = Standardizer(2)
    for batch in batches:
        standardizer.merge(standardizer.moments(torch.tensor(batch)))
    seen = np.concatenate([np.ones((500, 2)), -np.ones((500, 2)), *batches])
    expected = (batches[0] - seen.mean(0)) / np.sqrt(seen.var(0) + 1e-5)
    np.testing.assert_allclose(standardizer(torch.tensor(batches[0])), expected, rtol=1e-6)


def test_a_cell_that_never_changed_is_magnified_at_most_five_times():
    inputs = build(GRID, flatten_images=True).inputs
    dark = torch.zeros(1, *GRID.input_shape, dtype=torch.uint8)
    inputs.merge(inputs.moments(dark) * 1e7)
    assert inputs(dark + 255).unique().tolist() == [pytest.approx(5, rel=0.01)]


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.06)])
@pytest.mark.parametrize("variant", VARIANTS)
@torch.no_grad()
def test_the_lowered_network_follows_its_source(variant, dtype, tolerance):
    spec, model = VARIANTS[variant]
    trainer = make_trainer(spec, model)
    lowering = Lowering(trainer.network.eval(), dtype)
    scramble(trainer)
    lowering.refresh()
    rows = 20 if spec.is_image else 1100  # enough for the kernels that serve large batches
    inputs = torch.tensor(random_inputs(spec, rows))
    action = torch.arange(rows) % spec.action_size
    if spec.continuous:
        action = torch.linspace(-1, 1, rows * spec.action_size).view(rows, -1)

    def outputs(network):
        state = network.advance(network.encode(inputs), network.encode_action(action))
        features = network.reward.opening(state)
        if network.reward.lstm:
            features, _ = network.reward.lstm(features, (features.new_ones(rows, 8),) * 2)
        return state, *network.predict(state), network.reward.ending(features)

    for fast, exact in zip(outputs(lowering.network), outputs(trainer.network), strict=True):
        assert fast.dtype == dtype
        assert (fast - exact).norm() < tolerance * exact.norm()


def test_bf16_is_chosen_only_for_large_work_on_hardware_that_has_it():
    small, large = build(VECTOR), build(VECTOR, latent_size=256, hidden_size=256)
    fastest = torch.bfloat16 if has_bf16(CPU) else torch.float32
    assert inference_dtype("auto", small, CPU) == torch.float32
    assert inference_dtype("auto", large, CPU) == fastest
    assert inference_dtype("fp32", large, CPU) == torch.float32
    assert training_dtype("auto", small, CPU, batch=64) == torch.float32
    assert training_dtype("auto", small, CPU, batch=1024) == fastest


def shrinking_body(spec, config):
    return Body(encoder=nn.Linear(4, 8), dynamics=nn.Bilinear(8, 3, 7))


def bare_module(spec, config):
    return nn.Linear(4, 8)


@pytest.mark.parametrize(
    ("factory", "message"),
    [
        ("no_such_module:make", "cannot be imported"),
        ("models.test_network:no_such_function", "cannot be imported"),
        ("models.test_network:bare_module", "gave a Linear"),
        ("models.test_network:shrinking_body", r"gave \[2, 8\] and its dynamics \[2, 7\]"),
    ],
)
def test_a_faulty_factory_is_explained(factory, message):
    with pytest.raises(UsageError, match=message):
        build(VECTOR, factory=factory)


def test_devices_resolve_by_name():
    assert resolve_device("cpu") == CPU
    assert resolve_device("auto").type == ("cuda" if torch.cuda.is_available() else "cpu")
    with pytest.raises(UsageError, match="cuda:99 is missing"):
        resolve_device("cuda:99")
    with pytest.raises(UsageError, match="'gpu' is unknown"):
        resolve_device("gpu")


def test_flattened_images_are_standardised_cell_by_cell():
    spec = EnvSpec(frame_shape=(1, 1, 2), action_size=2)
    standardizer = build(spec, flatten_images=True).inputs
    images = torch.tensor([[0, 255], [255, 255]], dtype=torch.uint8).view(2, 1, 1, 2)
    standardizer.merge(standardizer.moments(images) * 1e9)
    half_over_deviation = 0.5 / (0.25 + 0.04) ** 0.5  # the variance, and its floor
    expected = torch.tensor([[-1.0, 0], [1, 0]]).view(2, 1, 1, 2) * half_over_deviation
    torch.testing.assert_close(standardizer(images), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("head", "dtype"), [("categorical", torch.bfloat16), ("symlog", torch.float32)]
)
def test_a_symlog_head_is_spared_the_rounding_of_bf16(monkeypatch, head, dtype):
    monkeypatch.setattr(precision, "has_bf16", lambda _: True)
    model = load_config("dmc", [f"model.scalar_head={head}"]).model
    network = build_network(EnvSpec(frame_shape=(4,), action_size=2), model, device=CPU, seed=0)
    assert precision.inference_dtype("auto", network, CPU) == dtype
    assert precision.training_dtype("auto", network, CPU, 256) == dtype
