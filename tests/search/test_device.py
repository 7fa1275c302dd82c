"""What only the search on a GPU has to do. The other tests hold it to the same answers."""

import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from search.toy_models import PlaneModel, TableModel
from torch.utils._python_dispatch import TorchDispatchMode

from mullzero.search import Prediction, SearchConfig, device, run, search
from mullzero.search.comparison import compare_with_host, trusted_kernels
from mullzero.search.device import Kernels, stage
from mullzero.search.draws import draw
from mullzero.search.graph import CheckedGraph
from mullzero.search.options import Options
from mullzero.search.tree import SearchParams

VARIANTS = [{"algorithm": "puct"}, {"uniform_prior": 0.1}, {"batch_rounds": True}]
IDLE = Kernels(advance=lambda *_: None, summarize=lambda *_: None)


def staged(model, root, config, legal=None, temperature=1.0, **options):
    options = Options(config, 0.9, **options)
    draws = draw(root.policy.shape, options, legal, None, temperature, np.random.default_rng(0))
    return stage(model, root, options, draws, IDLE)


class OnlyMetaTensors(TorchDispatchMode):
    """Meta tensors cannot be read, which rules out downloads. This rules out uploads."""

    def __init__(self):
        super().__init__()
        self.allocated = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        for argument in args:
            parts = argument if isinstance(argument, list | tuple) else [argument]
            assert all(part.is_meta for part in parts if torch.is_tensor(part)), operation
        output = operation(*args, **kwargs or {})
        if torch.is_tensor(output) and operation._schema.returns[0].alias_info is None:
            self.allocated += output.nbytes
        return output


def bytes_allocated(whole, inputs):
    inputs = tuple(tensor.to("meta") for tensor in inputs)
    with OnlyMetaTensors() as mode:
        assert all(output.is_meta for output in whole(inputs))
    return mode.allocated


def any_device_model(state, action):
    x = state[0] + action.reshape(len(action), -1)
    return Prediction(state=(x,), value=x[:, 0], policy=torch.cat([x, x], 1), reward=x[:, 1])


@pytest.mark.parametrize(
    ("options", "legal"),
    [
        ({}, np.tri(3, 4, dtype=bool)),
        ({"continuous": True, "explore": False}, None),
        ({"continuous": True, "choices": (2,)}, np.tri(3, 2, dtype=bool)),
    ],
)
@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_nothing_from_the_roots_to_the_result_involves_the_host(variant, options, legal):
    config, root = SearchConfig(simulations=3, **variant), PlaneModel().root(range(3))
    assert bytes_allocated(*staged(any_device_model, root, config, legal, **options)) > 0


@pytest.mark.parametrize("continuous", [False, True])
def test_memory_grows_in_proportion_to_the_simulations(continuous):
    root = PlaneModel().root(range(64))
    few, many = (
        bytes_allocated(
            *staged(any_device_model, root, SearchConfig(simulations=n), continuous=continuous)
        )
        for n in (25, 100)
    )
    assert 3 < many / few <= 4


def test_a_recording_is_shared_only_by_the_same_model_and_params():
    model, config = TableModel.random(actions=3), SearchConfig(algorithm="puct")
    root = model.root([0])
    whole, _ = staged(model.__call__, root, config)
    assert whole in {staged(model.__call__, model.root([1]), config, temperature=0.5)[0]}
    assert whole != staged(TableModel.random(actions=3).__call__, root, config)[0]
    assert whole != staged(model.__call__, root, SearchConfig(algorithm="puct", c_scale=1))[0]


def test_one_recording_serves_every_mix_of_legal_actions(emulation):
    model, config = TableModel.random(actions=5), SearchConfig(batch_rounds=True)
    root = model.root(range(4))
    masks = [np.arange(5) < np.array(counts)[:, None] for counts in ([1, 2, 2, 1], [5, 4, 3, 2])]

    def visits():
        found = (search(model, root, config, discount=0.9, legal=m, explore=False) for m in masks)
        return [result.visits.tolist() for result in found]

    expected = visits()
    with emulation.as_on_a_gpu():
        assert visits() == expected
        assert device._graph.cache_info().currsize == 1


@pytest.mark.parametrize(
    ("size", "padded"),
    [(3, 3), (5, 6), (9, 12), (1025, 1280), *((n, n) for n in (8, 128, 768, 1536))],
)
def test_batches_are_padded_to_a_few_sizes_among_which_are_a_planners(size, padded):
    model = TableModel.random(actions=3)
    _, (_, value, *_) = staged(model, model.root([0] * size), SearchConfig())
    assert len(value) == padded


def test_a_root_that_is_not_finite_is_named(emulation):
    model = TableModel.random(actions=3)
    root = replace(model.root([0, 1]), value=torch.tensor([0, np.inf]))
    with emulation.as_on_a_gpu(), pytest.raises(ValueError, match=r"infinity .* root 1"):
        search(model, root, SearchConfig(), discount=0.9)


def first_use(monkeypatch, kernels):
    module = kernels and SimpleNamespace(KERNELS=kernels, EXACT_KERNELS=None)
    monkeypatch.setitem(sys.modules, "mullzero.search.cuda", module)
    return trusted_kernels.__wrapped__(torch.device("cpu"))


def test_kernels_that_grow_the_hosts_trees_are_trusted(emulation, monkeypatch):
    assert first_use(monkeypatch, emulation.KERNELS) is emulation.KERNELS


def test_no_choice_in_the_trial_is_so_close_that_rounding_could_fail_a_sound_kernel(emulation):
    noise = torch.Generator().manual_seed(0)

    def advance(finite, trees, params, schedule, answer, *rest):
        rounded = tuple(x + 1e-5 * torch.randn(x.shape, generator=noise) for x in answer)
        rounded = *rounded[:4], rounded[4] * (answer[4] > 0)  # impossible outcomes stay so
        emulation.KERNELS.advance(finite, trees, params, schedule, rounded, *rest)

    for _ in range(8):
        compare_with_host(emulation.KERNELS._replace(advance=advance), torch.device("cpu"))


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("absent", "needs the extra `cuda`"), ("raises", "no driver"), ("wrong", "differs from")],
)
def test_without_a_sound_kernel_the_trees_stay_on_the_host(emulation, monkeypatch, fault, cause):
    def advance(finite, trees, params, *rest):
        if fault == "raises":
            raise OSError("no driver")
        wrong = tuple(SearchParams(*params)._replace(discount=0.89))
        emulation.KERNELS.advance(finite, trees, wrong, *rest)

    kernels = None if fault == "absent" else emulation.KERNELS._replace(advance=advance)
    model = TableModel.random(actions=3)
    arguments = model, model.root(range(3)), SearchConfig()
    expected = search(*arguments, discount=0.9, explore=False)
    monkeypatch.setattr(run, "_is_on_one_gpu", lambda _: True)
    monkeypatch.setattr(run, "trusted_kernels", lambda *_: first_use(monkeypatch, kernels))
    with pytest.warns(RuntimeWarning, match=f"trees on the host.*{cause}"):
        found = search(*arguments, discount=0.9, explore=False)
    np.testing.assert_array_equal(found.q_values, expected.q_values)


def test_trees_on_the_host_serve_a_model_on_another_device():
    """Here only its states are, since a meta tensor cannot give an answer."""
    table = TableModel.random(actions=3)

    def model(state, action):
        assert (state[1].device.type, state[1].shape) == ("meta", (2, 7))
        answer = table(state, action)
        return replace(answer, state=(*answer.state, state[1] + 1))

    root = table.root(range(2))
    spread = replace(root, state=(*root.state, torch.zeros(2, 7, device="meta")))
    found, expected = (
        search(*start, SearchConfig(), discount=0.9, explore=False)
        for start in ((model, spread), (table, root))
    )
    np.testing.assert_array_equal(found.q_values, expected.q_values)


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
def test_after_a_failed_or_wrong_recording_the_host_serves(emulation, monkeypatch, capture):
    model = TableModel.random(actions=3)
    arguments = model, model.root(range(3)), SearchConfig()
    expected = search(*arguments, discount=0.9, explore=False)
    with emulation.as_on_a_gpu(), monkeypatch.context() as patch:
        patch.setattr(device, "CheckedGraph", lambda whole: CheckedGraph(whole, capture))
        with pytest.warns(RuntimeWarning, match="trees on the host") as caught:
            found = [search(*arguments, discount=0.9, explore=False) for _ in range(2)]
    assert len(caught) == 1
    assert [torch.is_tensor(result._nodes) for result in found] == [True, False]
    for result in found:
        np.testing.assert_array_equal(result.visits, expected.visits)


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
