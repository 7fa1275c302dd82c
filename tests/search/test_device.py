"""What only the accelerators' tree has to do. The other tests hold it to the same answers."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from search.toy_models import PlaneModel, TableModel
from torch.utils._python_dispatch import TorchDispatchMode

from mullzero.search import Prediction, SearchConfig, run, search
from mullzero.search.device import upload
from mullzero.search.graph import CheckedGraph

VARIANTS = [{"algorithm": "puct"}, {}, {"batch_rounds": True}]


class UploadedError(Exception):
    """Ends a search once its inputs are on the device."""


class OnlyMetaTensors(TorchDispatchMode):
    """Meta tensors cannot be read, which rules out downloads. This rules out uploads."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        for argument in args:
            parts = argument if isinstance(argument, list | tuple) else [argument]
            assert all(part.is_meta for part in parts if torch.is_tensor(part)), operation
        return operation(*args, **kwargs or {})


@pytest.fixture
def uploaded(monkeypatch):
    def stop(*args):
        raise UploadedError(*upload(*args))

    def growth_and_inputs(model, root, config, **options):
        with pytest.raises(UploadedError) as stopped:
            search(model, root, config, discount=0.9, **options)
        return stopped.value.args

    monkeypatch.setattr(run, "grow_on_host", stop)
    return growth_and_inputs


def any_device_model(state, action):
    x = state[0] + action.reshape(len(action), -1)
    return Prediction(state=(x,), value=x[:, 0], policy=torch.cat([x, x], 1), reward=x[:, 1])


@pytest.mark.parametrize(("continuous", "choices"), [(False, ()), (True, ()), (True, (2,))])
@pytest.mark.parametrize("q_normalization", ["node", "tree"])
@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_simulations_never_involve_the_host(
    uploaded, variant, q_normalization, continuous, choices
):
    config = SearchConfig(simulations=3, candidates=2, q_normalization=q_normalization, **variant)
    growth, inputs = uploaded(
        any_device_model,
        PlaneModel().root(range(3)),
        config,
        continuous=continuous,
        choices=choices,
    )
    inputs = tuple(tensor.to("meta") for tensor in inputs)
    with OnlyMetaTensors():
        outputs = growth(inputs)
    assert all(output.is_meta for output in outputs)


def test_a_recording_is_shared_only_by_the_same_model_and_rules(uploaded):
    model, config = TableModel.random(actions=3), SearchConfig()
    root = model.root([0])
    growth, _ = uploaded(model.__call__, root, config)
    assert growth in {uploaded(model.__call__, model.root([1]), config)[0]}
    assert growth != uploaded(TableModel.random(actions=3).__call__, root, config)[0]
    assert growth != uploaded(model.__call__, root, SearchConfig(c_scale=1))[0]


def test_batches_are_padded_to_a_few_sizes(uploaded):
    model, config = TableModel.random(actions=3), SearchConfig()
    sizes = [len(uploaded(model, model.root([0] * n), config)[1][0]) for n in (3, 5, 8, 9, 1025)]
    assert sizes == [3, 6, 8, 12, 1280]


@pytest.mark.parametrize("size", [8, 128, *range(256, 2049, 256)])
def test_what_a_planner_has_padded_is_not_padded_again(uploaded, size):
    model = TableModel.random(actions=3)
    assert len(uploaded(model, model.root([0] * size), SearchConfig())[1][0]) == size


def doubled(inputs):
    return (2 * inputs[0],)


def test_a_matching_recording_takes_over_and_its_buffers_are_not_handed_out():
    buffer, replays = torch.zeros(1), []

    def replay(inputs):
        replays.append(inputs[0].item())
        return (torch.mul(inputs[0], 2, out=buffer),)

    graph = CheckedGraph(doubled, capture=lambda *_: replay)
    outputs = [graph((torch.tensor([x]),)) for x in (1.0, 2.0, 3.0)]
    assert [output.item() for [output] in outputs] == [2, 4, 6]
    assert replays == [1, 2, 3]


def refuse_capture(*_):
    raise RuntimeError("operation not permitted when stream is capturing")


@pytest.mark.parametrize("capture", [refuse_capture, lambda *_: lambda inputs: inputs])
def test_a_failed_or_wrong_recording_falls_back_with_one_warning(capture):
    graph = CheckedGraph(doubled, capture)
    with pytest.warns(RuntimeWarning, match="without a CUDA graph") as caught:
        outputs = [graph((torch.tensor([x]),)) for x in (1.0, 2.0)]
    assert [output.item() for [output] in outputs] == [2, 4]
    assert len(caught) == 1


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_a_cuda_graph_follows_new_roots_and_weights(variant):
    config, on_cpu, on_gpu = SearchConfig(**variant), TableModel.random(5), TableModel.random(5)
    vars(on_gpu).update({name: table.cuda() for name, table in vars(on_gpu).items()})
    for first in range(3):
        root = on_cpu.root(range(first, first + 7))
        state, value, policy = root.state[0].cuda(), root.value.cuda(), root.policy.cuda()
        moved = replace(root, state=(state,), value=value, policy=policy)
        found = search(on_gpu, moved, config, discount=0.9, explore=False)
        expected = search(on_cpu, root, config, discount=0.9, explore=False)
        np.testing.assert_array_equal(found.visits, expected.visits)
        np.testing.assert_allclose(found.root_value, expected.root_value, atol=1e-4)
        on_cpu.reward += 1
        on_gpu.reward += 1
