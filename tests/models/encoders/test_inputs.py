"""From frames of any kind and scale to what an encoder gets."""

import numpy as np
import pytest
import torch
from awkward_observations import Errand, Rover
from envs.spaces.test_spaces import image, spec_for
from gymnasium.spaces import Box, Dict, Discrete
from models.cases import CPU, plain_model
from torch import nn

from mullzero.config.search import SearchConfig
from mullzero.envs import Translator
from mullzero.errors import UsageError
from mullzero.models import Body, build_network
from mullzero.models.arrays import export_arrays
from mullzero.models.encoders.inputs import ExactStandardizer
from mullzero.models.encoders.named import to_stacks
from mullzero.models.layers import Dynamics
from mullzero.models.transfer import transfer
from mullzero.planner import Planner

SMALL = {"hidden_size": 16, "latent_size": 8, "channels": 4, "image_state": "vector"}


def build(spec, seed=0, **model):
    return build_network(spec, plain_model(**SMALL | model), device=CPU, seed=seed)


def stacks_of(spec, observations):
    frames = Translator(spec).frames(observations)
    return frames[:, None].repeat(spec.frame_stack, 1).reshape(-1, *spec.input_shape)


def fitted(spec, inputs, **model):
    """A network that has seen the inputs, and has no zeros in its heads."""
    network, noise = build(spec, **model).eval(), torch.Generator().manual_seed(0)
    network.inputs.merge(network.inputs.moments(to_stacks(inputs, CPU)) * 1e4)
    for parameter in network.requires_grad_(False).parameters():
        parameter += 0.1 * torch.randn(parameter.shape, generator=noise)
    return network


def test_the_exact_standardizer_holds_the_moments_of_its_data_alone():
    means, deviations = [0, 1.7e9, -3, 5e20], [1e-20, 1e-3, 1e6, 1e19]
    batches = np.random.default_rng(0).normal(means, deviations, (3, 40, 4))
    standardizer = ExactStandardizer(4)
    for batch in batches:
        standardizer.merge(standardizer.moments(torch.tensor(batch)))
    seen = batches.reshape(-1, 4)
    z = (seen - seen.mean(0)) / seen.std(0)
    np.testing.assert_allclose(standardizer(torch.tensor(seen)), z / (1 + abs(z) / 10), atol=2e-3)


def test_a_number_that_never_changed_is_quiet_and_then_bounded():
    standardizer, same = ExactStandardizer(3), torch.tensor([[0, 0.1, 1e9 / 3]] * 7).double()
    standardizer.merge(torch.zeros(4, 3).double())
    standardizer.merge(standardizer.moments(same))
    assert standardizer(same).abs().max() < 0.1
    np.testing.assert_allclose(standardizer(same + 1e30), 10)


@pytest.mark.parametrize(
    ("space", "values"),
    [
        (Box(-1, 1, (1,)), [0, 1e-12, 2e-12]),
        (Box(0, np.inf, (1,), np.float64), [1.7e9, 1.7e9 + 0.01, 1.7e9 + 0.02]),
        (Box(0, 2**62, (1,), np.int64), [10**12, 10**12 + 1, 10**12 + 2]),
        (Box(0, 1, (8, 5)), [0.5, 0.50001, 0.50002]),
        (image(20, 20), [0, 1, 2]),
    ],
    ids=str,
)
def test_small_differences_reach_the_network_and_the_search_at_a_useful_scale(space, values):
    spec = spec_for(space)
    inputs = stacks_of(spec, [np.full(space.shape, value, space.dtype) for value in values])
    network = fitted(spec, inputs)
    scaled = network.inputs(to_stacks(inputs, CPU)).flatten(1)
    np.testing.assert_allclose(scaled[:, 0], [-1.1, 0, 1.1], atol=0.05)
    assert_the_planner_agrees(network, inputs)


def assert_the_planner_agrees(network, inputs, precision="fp32", tolerance=1e-3):
    planner = Planner(
        network.spec, network.config, SearchConfig(), discount=1, device=CPU, precision=precision
    )
    planner.load(export_arrays(network.inference_weights()))
    heads, _ = network.predict(network.encode(to_stacks(inputs, CPU)))
    expected = network.value_scalar.decode(heads)[0].numpy()
    assert len(set(expected.round(3))) == len(inputs)
    found = planner.values(inputs, np.random.default_rng(0))
    np.testing.assert_allclose(found, expected, atol=tolerance * (1 + np.abs(expected).max()))


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-3), ("bf16", 0.3)])
@pytest.mark.parametrize("keys", [{"frame_stack": 2}, {"history": 5}], ids=str)
def test_the_planner_follows_a_network_of_named_arrays(keys, precision, tolerance, monkeypatch):
    monkeypatch.setattr("mullzero.speedups.fast_model._CACHED_INPUT_VALUES", 8_000)
    spec = spec_for(space := Rover.observation_space, **keys)
    space.seed(0)
    inputs = stacks_of(spec, [space.sample() for _ in range(5)])
    assert_the_planner_agrees(fitted(spec, inputs), inputs, precision, tolerance)


@pytest.mark.parametrize(("low", "high", "planes"), [(-1, 1, 3), (0, 22, 23), (0, 255, 16)])
def test_each_code_of_a_grid_gets_a_plane(low, high, planes):
    spec = spec_for(Box(low, high, (5, 5), np.int16))
    inputs = stacks_of(spec, [np.full((5, 5), low + code) for code in range(planes)])
    seen = build(spec, image_state="grid").inputs(to_stacks(inputs, CPU))[:, :, 0, 0]
    np.testing.assert_allclose(seen[:, 0], np.arange(planes) / (high - low), atol=0.002)
    np.testing.assert_array_equal(seen[:, 1:], np.eye(planes)[:, 1:])


class _Flattening(nn.Linear):
    def forward(self, x):
        self.seen = x
        arrays = x.values() if isinstance(x, dict) else [x]
        return super().forward(torch.cat([array.flatten(1) for array in arrays], 1))


def own_body(spec, config, *, named, width=4):
    shapes = spec.input_shapes.values() if named else [spec.input_shape]
    return Body(
        encoder=_Flattening(sum(map(np.prod, shapes)), width),
        dynamics=Dynamics(mix=[nn.Linear(width + spec.action_size, width)], refine=[]),
        named=named,
    )


def own(spec, observations, **kwargs):
    """What a user's encoder gets."""
    inputs = stacks_of(spec, observations)
    factory = {"factory": "models.encoders.test_inputs:own_body", "kwargs": kwargs}
    assert_the_planner_agrees(fitted(spec, inputs, **factory), inputs)
    network = build(spec, **factory, normalize_observations=False)
    assert network.encode(to_stacks(inputs, CPU)).shape[1] == kwargs.get("width", 4)
    return network.encoder.seen


def test_a_named_body_gets_the_arrays_of_a_joined_vector_apart():
    spec = spec_for(Dict(a=Box(0, 9, (2,)), b=Discrete(3)), frame_stack=2)
    seen = own(spec, [{"a": [4, 5], "b": 1}], named=True, width=6)
    assert {name: x.tolist() for name, x in seen.items()} == {
        "a": [[4, 5, 4, 5]],
        "b": [[0, 1, 0, 0, 1, 0]],
    }


@pytest.mark.parametrize("keys", [{}, {"frame_stack": 2}, {"history": 3}], ids=str)
def test_a_body_gets_the_shapes_that_its_spec_promised(keys):
    spec, raw = spec_for(Rover.observation_space, **keys), Rover.observation_space.sample()
    seen = own(spec, [raw], named=True)
    assert {name: x.shape[1:] for name, x in seen.items()} == spec.input_shapes
    assert {x.dtype for x in seen.values()} == {torch.float32}
    assert own(spec, [raw], named=False).ndim == 2


@pytest.mark.parametrize("space", [Dict(a=Box(0, 1, (2,)), b=image(6, 6, 3)), image(7, 7, 3)])
def test_a_body_of_release_0_1_gets_what_it_got_then(space):
    raw = [space.sample()]
    now, then = (
        own(spec_for(space, frame_stack=2, observations=kind), raw, named=False)
        for kind in ("named", "flat")
    )
    torch.testing.assert_close(now, then)


def test_kwargs_that_the_factory_lacks_are_refused():
    with pytest.raises(UsageError, match=r"model\.kwargs.*'depth'"):
        build(
            spec_for(),
            factory="models.encoders.test_inputs:own_body",
            kwargs={"named": 1, "depth": 2},
        )


def test_the_state_depends_on_the_oldest_frame_the_order_and_the_actions():
    spec = spec_for(Errand().observation_space, Errand.action_space, history=64)
    inputs = np.zeros((4, 64), spec.frame_dtype)
    inputs["observation"][1, 0] = inputs["observation"][2, 9] = inputs["previous_action"][3, 5] = 1
    states = build(spec).encode(to_stacks(inputs, CPU))
    assert torch.pdist(states).min() > 1e-3


def test_another_tasks_layers_are_taken_where_they_fit_and_the_rest_are_listed():
    camera = image(16, 16, 3)
    spec = spec_for(Dict(camera=camera, old=Discrete(3)), Discrete(2))
    source = fitted(spec, stacks_of(spec, [{"camera": camera.sample(), "old": 0}]))
    weights = export_arrays(source.inference_weights())
    heir = build(spec_for(Dict(arm=Discrete(5), camera=camera), Box(-1, 1, (1,))), 1, value_limit=9)
    found = transfer(heir, weights, spec, source.config, same_task=False)
    for name, fresh in export_arrays(heir.inference_weights()).items():
        is_taken = name.rpartition(".")[0] in found.taken and not name.endswith("count")
        np.testing.assert_array_equal(found.weights[name], weights[name] if is_taken else fresh)
    assert {"encoder.0.of_camera.0", "dynamics.mix.1", "reward.ending.3"} <= set(found.taken)
    for line in (
        "Starts afresh: encoder.0.of_arm.0 (they have no such layer)",
        "Starts afresh: action_encoder.0 ([4, 2] there, [4, 1] here)",
        "Starts afresh: policy.3 (another kind of action)",
        "Starts afresh: values.0.3 (another model.value_limit)",
        "Has no place: encoder.0.of_old.0",
        "trained with model.value_limit=1000.0.",
    ):
        assert line in found.notice()


def test_a_further_value_head_starts_as_the_one_that_is_known():
    spec = spec_for(Box(-1, 1, (3,)))
    inputs = np.ones((2, 3), np.float32)
    source, wider = fitted(spec, inputs), build(spec, seed=1, value_heads=2)
    weights = export_arrays(source.inference_weights())
    found = transfer(wider, weights, spec, source.config, same_task=True)
    wider.load_state_dict(
        {name: torch.tensor(x) for name, x in found.weights.items()}, strict=False
    )
    known, both = (net.predict(net.encode(torch.tensor(inputs)))[0] for net in (source, wider))
    torch.testing.assert_close(both, known.expand_as(both))
