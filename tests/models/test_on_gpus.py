"""What the networks must do for a GPU's sake, as far as a CPU can show it."""

import pytest
import torch
from models.cases import CAMERA, CPU, VECTOR, plain_model
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

from mullzero.models import build_network
from mullzero.models.cost import measure_cost
from mullzero.models.placement import choose_device, learner_device, service_device
from mullzero.runs.completing import training_config
from mullzero.spec import EnvSpec

GPU = torch.device("cuda", 0)
SCREEN = EnvSpec(frame_shape=(3, 96, 96), frame_stack=4, action_size=6)


class Paddings(TorchDispatchMode):
    """Collects those with which pools are differentiated."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation is torch.ops.aten.avg_pool2d_backward.default:
            self.seen.append(args[4])
        return operation(*args, **kwargs or {})


def test_pools_are_those_of_stored_weights_but_pad_apart():
    encoder = build_network(CAMERA, plain_model(downsample=3), device=CPU, seed=0).encoder
    released = nn.Sequential(*encoder[:6], nn.AvgPool2d(3, 2, 1), *encoder[7:])
    assert encoder.state_dict().keys() == released.state_dict().keys()
    images = torch.rand(2, *CAMERA.input_shape).contiguous(memory_format=torch.channels_last)
    state = encoder(images)
    torch.testing.assert_close(state, released(images))
    assert state.is_contiguous(memory_format=torch.channels_last)
    with Paddings() as paddings:
        state.sum().backward()
    assert paddings.seen == [[0, 0]]


@pytest.fixture
def one_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)


@pytest.mark.usefixtures("one_gpu")
@pytest.mark.parametrize(
    ("name", "model", "batch", "expected"),
    [
        ("auto", {}, 8, CPU),
        ("auto", {}, 4096, GPU),
        ("auto", {"latent_size": 1024, "hidden_size": 1024}, 8, GPU),
        ("cuda", {}, 8, GPU),
        ("cpu", {}, 4096, CPU),
    ],
)
def test_auto_goes_by_size_and_a_name_is_obeyed(name, model, batch, expected):
    assert choose_device(name, VECTOR, plain_model(**model), batch) == expected


@pytest.mark.usefixtures("one_gpu")
@pytest.mark.parametrize(
    ("preset", "spec", "expected"),
    [
        ("cartpole", VECTOR, [CPU, CPU, CPU, GPU]),
        ("dmc", VECTOR, [GPU, GPU, GPU, GPU]),
        ("atari", SCREEN, [GPU, GPU, GPU, GPU]),
    ],
)
def test_each_service_is_placed_by_its_own_batch(preset, spec, expected):
    config = training_config(preset)
    services = (config.actor, config.evaluator, config.reanalyzer, config.learner)
    assert [service_device(config, spec, service) for service in services] == expected


@pytest.mark.usefixtures("one_gpu")
def test_small_ranks_that_outnumber_the_gpus_stay_on_the_cpu():
    assert learner_device(training_config("cartpole", ["learner.replicas=2"]), VECTOR) == CPU


def test_the_counted_cost_is_what_torch_counts():
    config = training_config("atari").model
    network, cost = build_network(SCREEN, config, device=CPU, seed=0), measure_cost(SCREEN, config)
    with FlopCounterMode(display=False) as counter:
        network.encode(torch.zeros(2, *SCREEN.input_shape))
    assert cost.encoder == pytest.approx(counter.get_total_flops() / 4, rel=0.01)
